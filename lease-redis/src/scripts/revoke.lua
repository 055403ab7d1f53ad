-- Replaces a grant by its placeholder.
local name = ARGV[5]
local grant = ARGV[6]
local placeholder = ARGV[7]
local owner = ARGV[8] -- the placeholder's

local record = read(name)
if not record or record.freed or record.grant ~= grant then return { 'revoked', '0' } end
-- The placeholder may be gone again before the holder's next heartbeat.
forbid(grant)
record.grant = placeholder
record.owner = owner
write(name, record)
announce('+', name)
return { 'revoked', '1' }
