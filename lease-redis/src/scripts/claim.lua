-- Grants a lease that is free, or whose record the client may replace.
local name = ARGV[5]
local grant = ARGV[6]
local occupant = ARGV[7] -- as JSON
local replaces = ARGV[8] -- the id of a live grant, or ""
local expired_text = ARGV[9] -- a record that the client has seen unchanged for its TTL, or ""
local is_client_waiting = ARGV[10] == '1' -- by its own clock, the restart wait is not over

-- Says whether a record is live by the wall clock. That will do, since it only tells whether another
-- setting is still in use.
local function seems_live(record)
  return not record.freed
    and (record.timeout_ms == cjson.null or now <= record.heartbeat_unix_ms + record.timeout_ms)
end

-- A wait that is shorter than another client's TTL would not outlast that client's lease.
local counters = redis.call('HMGET', state, 'last_token', 'restart_wait_ms')
if counters[2] and tonumber(counters[2]) ~= wait then
  for _, other in ipairs(redis.call('HKEYS', leases)) do
    local held = read(other)
    if held and seems_live(held) then
      local theirs = counters[2] == '0' and 'off' or counters[2] .. 'ms'
      return redis.error_reply('MISMATCH leases are held with restart-wait = ' .. theirs .. '; all clients of a prefix must agree')
    end
  end
end

local record, text = read(name)
if record and record.grant == grant and not record.freed then
  return { 'granted', wait_from, record.token }
end
local is_held = record and not record.freed and record.grant ~= replaces and text ~= expired_text
if record == false or is_held then return { 'taken', wait_from, text, digits(now) } end
if redis.call('ZSCORE', abandoned, grant) then
  return redis.error_reply('ABANDONED the claim came after its sender gave up')
end
if wait_left > 0 or is_client_waiting then return { 'wait', wait_from, digits(wait_left) } end

-- The clock keeps tokens growing when the counter has been forgotten.
local token = digits(math.max((tonumber(counters[1]) or 0) + 1, micros))
redis.call('HSET', state, 'last_token', token, 'restart_wait_ms', ARGV[2])
local added = ',"token":"' .. token .. '","heartbeat_unix_ms":' .. digits(now) .. '}'
redis.call('HSET', leases, name, string.sub(occupant, 1, -2) .. added)
announce('+', name)
return { 'granted', wait_from, token }
