-- ARGV[5] the name, ARGV[6] the occupant's JSON, ARGV[7] the grant that it may replace, or "".
local name, claim, replaces = ARGV[5], cjson.decode(ARGV[6]), ARGV[7]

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
if record and record.grant == claim.grant and not record.freed then return { 'granted', record.token } end
if record == false or (record and is_live(record) and record.grant ~= replaces) then
  return { 'taken', text, digits(now) }
end
if redis.call('ZSCORE', abandoned, claim.grant) then
  return redis.error_reply('ABANDONED the claim came after its sender gave up')
end

local memory = redis.call('INFO', 'memory')
local policy = field(memory, 'maxmemory_policy') or ''
if string.find(policy, '^allkeys') and field(memory, 'maxmemory') ~= '0' then
  return redis.error_reply('UNSAFE its maxmemory-policy is ' .. policy .. '; use noeviction or a volatile- one')
end
if claim.timeout_ms == cjson.null and field(redis.call('INFO', 'persistence'), 'aof_enabled') ~= '1' then
  return redis.error_reply('UNSAFE an infinite heartbeat-timeout needs appendonly yes')
end

if wait_left > 0 then return { 'wait', digits(wait_left) } end

-- The clock keeps tokens growing when the counter has been forgotten.
claim.token = digits(math.max((tonumber(counters[1]) or 0) + 1, micros))
redis.call('HSET', state, 'last_token', claim.token, 'restart_wait_ms', ARGV[2])
write(name, claim)
announce('+', name)
return { 'granted', claim.token }
