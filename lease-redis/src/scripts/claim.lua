-- ARGV[6] the name, ARGV[7] the grant's id, ARGV[8] the occupant's JSON, ARGV[9] the grant that it may
-- replace, or "". ARGV[10] is "1" for an infinite timeout.
local name, grant, occupant, replaces, is_infinite = ARGV[6], ARGV[7], ARGV[8], ARGV[9], ARGV[10] == '1'
local wait_left, detour = settle_in()
if not wait_left then return detour end

-- A wait that is shorter than another client's timeout would not outlast that client's lease.
local counters = redis.call('HMGET', state, 'last_token', 'restart_wait_ms')
if counters[2] and tonumber(counters[2]) ~= wait then
  for _, other in ipairs(redis.call('HKEYS', leases)) do
    local held = read(other)
    if held and is_live(held) then
      local theirs = counters[2] == '0' and 'off' or counters[2] .. 'ms'
      return redis.error_reply('MISMATCH leases are held with restart-wait = ' .. theirs .. '; all clients of a prefix must agree')
    end
  end
end

local record, text = read(name)
if record and record.grant == grant and not record.freed then return { 'granted', record.token } end
if record == false or (record and is_live(record) and record.grant ~= replaces) then
  return { 'taken', text, digits(now) }
end
if redis.call('ZSCORE', abandoned, grant) then
  return redis.error_reply('ABANDONED the claim came after its sender gave up')
end

local memory = is_checked and '' or redis.call('INFO', 'memory')
local policy = field(memory, 'maxmemory_policy') or ''
if string.find(policy, '^allkeys') and field(memory, 'maxmemory') ~= '0' then
  return redis.error_reply('UNSAFE its maxmemory-policy is ' .. policy .. '; use noeviction or a volatile- one')
end
if is_infinite and field(redis.call('INFO', 'persistence'), 'aof_enabled') ~= '1' then
  return redis.error_reply('UNSAFE an infinite heartbeat-timeout needs appendonly yes')
end

if wait_left > 0 then return { 'wait', digits(wait_left) } end

-- The clock keeps tokens growing when the counter has been forgotten.
local token = digits(math.max((tonumber(counters[1]) or 0) + 1, micros))
redis.call('HSET', state, 'last_token', token, 'restart_wait_ms', ARGV[2])
local added = ',"token":"' .. token .. '","heartbeat_unix_ms":' .. digits(now) .. '}'
redis.call('HSET', leases, name, string.sub(occupant, 1, -2) .. added)
announce('+', name)
return { 'granted', token }
