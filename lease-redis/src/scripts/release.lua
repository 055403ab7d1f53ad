-- Frees a grant, or makes a claim fail.
local name = ARGV[5]
local grant = ARGV[6]
local token = ARGV[7] -- "" for a claim that is abandoned
local is_eviction = ARGV[8] -- there if the grant is somebody else's, who may not have heard of its end

local text = redis.call('HGET', leases, name)
if token == '' or is_eviction then forbid(grant) end

local function was_forgotten()
  local record = decode(text)
  return wait_left > 0 and token ~= '' and record ~= false
    and (not record or tonumber(token) > tonumber(record.token))
end
if not (has_grant(text, grant) or was_forgotten()) then return { 'released', '0' } end

if wait_left > 0 and token ~= '' then
  -- It stays as a tombstone, or a late heartbeat, or an evicted holder's, would write the grant back.
  write_despite_maxmemory()
  write(name, { format = 1, grant = grant, token = token, owner = '-', timeout_ms = 1, freed = true })
  raise_last_token(tonumber(token))
else
  redis.call('HDEL', leases, name)
end
announce('-', name)
return { 'released', '1' }
