-- Writes a side record, if it has the expected version.
local expected = ARGV[7] -- "" for no record
local json = ARGV[8]
local token = ARGV[9] -- "" if the record has none yet
local is_waiting = wait_left > 0 or ARGV[10] == '1'

if side_version() ~= expected then return { 'conflict' } end
if expected ~= '' then
  write_despite_maxmemory()
elseif is_waiting then
  -- A new holder's record is a grant, and the server may have forgotten other holders.
  return { 'wait', digits(wait_left) }
elseif marker[5] and tonumber(marker[5]) ~= wait then
  -- The lease is held, or no side record would be made.
  return mismatch()
end

if token == '' then
  token = digits(math.max((tonumber(marker[4]) or 0) + 1, micros))
  redis.call('HSET', state, 'last_token', token)
  json = string.sub(json, 1, -2) .. ',"token":"' .. token .. '"}'
end
write_side(json)
return { 'written', token }
