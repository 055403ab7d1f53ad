-- Writes back a holder's side record and its lease's marker, where the server has forgotten them.
-- Nothing has been granted since, so the latest marker or grant that it hears of stands.
local holder = ARGV[7]
local ours = cjson.decode(ARGV[8])

if wait_left == 0 or redis.call('ZSCORE', abandoned, label) then return { 'restored', '0' } end
write_despite_maxmemory()
local is_restored = false
if side_version() == '' then
  write_side(holder)
  raise_last_token(tonumber(cjson.decode(holder).token))
  is_restored = true
end
local record = read(name)
if record == nil or (record and tonumber(ours.token) > tonumber(record.token)) then
  write(name, ours)
  redis.call('HSET', state, 'restart_wait_ms', ARGV[2])
  announce('+', name)
  is_restored = true
end
-- Another holder may have just written the marker back.
is_restored = is_restored or (record and record.token == ours.token and not record.freed)
return { 'restored', is_restored and '1' or '0' }
