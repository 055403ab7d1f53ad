-- ARGV[6] the name, ARGV[7] the grant's id, ARGV[8] its token, or "" for a claim that is abandoned.
-- ARGV[9] is there if the grant is somebody else's, who may not have heard of its end.
local name, grant, token, is_eviction = ARGV[6], ARGV[7], ARGV[8], ARGV[9]

local record = read(name)
local is_there = record and record.grant == grant and not record.freed
-- A holder's own release of a record that is there frees it on any server, and a replica refuses the
-- write. Only a wait, which some script would have noted, asks for more.
local from = is_checked and is_there and not is_eviction and redis.call('HGET', state, 'wait_from_unix_ms')
local wait_left, detour = tonumber(from) and left_of_wait(tonumber(from))
if wait_left ~= 0 then wait_left, detour = settle_in() end
if not wait_left then return detour end

if token == '' or is_eviction then forbid(grant) end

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
