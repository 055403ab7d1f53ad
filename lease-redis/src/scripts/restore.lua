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
-- A holder that knew of no other may have freed this very marker.
local is_ours = record and record.token == ours.token
local is_older = record and tonumber(record.token) < tonumber(ours.token)
if record == nil or is_older or (is_ours and record.freed) then
  write(name, ours)
  redis.call('HSET', state, 'restart_wait_ms', ARGV[2])
  announce('+', name)
  is_restored = true
end
-- Another holder may have just written the marker back.
return { 'restored', (is_restored or is_ours) and '1' or '0' }
