-- ARGV[5] the name, ARGV[6] the grant's id, ARGV[7] its token, or "" for a claim that is abandoned.
-- ARGV[8] is there if the grant is somebody else's, who may not have heard of its end.
local name, grant, token = ARGV[5], ARGV[6], ARGV[7]
local DAY = 86400000

if token == '' or ARGV[8] then
  redis.call('ZREMRANGEBYSCORE', abandoned, '-inf', digits(now - DAY))
  redis.call('ZADD', abandoned, digits(now), grant)
end

local record = read(name)
local is_there = record and record.grant == grant and not record.freed
local was_forgotten = wait_left > 0 and token ~= '' and record ~= false
  and (not record or tonumber(token) > tonumber(record.token))
if not (is_there or was_forgotten) then return { 'released', '0' } end

if wait_left > 0 and token ~= '' then
  -- It stays as a marker, or a late heartbeat, or an evicted holder's, would write the grant back.
  write(name, { format = 1, grant = grant, token = token, owner = '-', timeout_ms = 1, freed = true })
  raise_last_token(tonumber(token))
else
  redis.call('HDEL', leases, name)
end
announce('-', name)
return { 'released', '1' }
