-- Replaces a grant by another record, which has its token.
local name = ARGV[5]
local grant = ARGV[6]
local successor = ARGV[7]

if not has_grant(redis.call('HGET', leases, name), grant) then return { 'replaced', '0' } end
write_despite_maxmemory()
write(name, cjson.decode(successor))
announce('+', name)
return { 'replaced', '1' }
