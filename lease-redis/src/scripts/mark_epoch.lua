-- Writes the marker of a new epoch, unless another client has changed the marker meanwhile.
-- ARGV[1] to ARGV[3] are its run_id, replid and wait_from_unix_ms as they were read, each "" if absent.
local state = KEYS[1]
local run_id = ARGV[4]
local replid = ARGV[5]
local waited = ARGV[6] -- the milliseconds of the wait that are over already, or "" to keep its start

local marker = redis.call('HMGET', state, 'run_id', 'replid', 'wait_from_unix_ms')
for index = 1, 3 do
  if (marker[index] or '') ~= ARGV[index] then return end
end

local wait_from = marker[3]
if waited ~= '' then
  local time = redis.call('TIME')
  wait_from = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000) - waited)
end
-- The deletion lets the write through at maxmemory.
redis.call('HDEL', state, '')
redis.call('HSET', state, 'format', 1, 'run_id', run_id, 'replid', replid, 'wait_from_unix_ms', wait_from)
