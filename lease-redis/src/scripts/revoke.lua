-- Replaces a grant by its placeholder.
-- ARGV[6] the name, ARGV[7] the grant's id, ARGV[8] the placeholder's id, ARGV[9] its owner.
local name, grant, placeholder, owner = ARGV[6], ARGV[7], ARGV[8], ARGV[9]
local wait_left, detour = settle_in()
if not wait_left then return detour end

local record = read(name)
if not record or record.freed or record.grant ~= grant then return { 'revoked', '0' } end
-- The placeholder may be gone again before the holder's next heartbeat.
forbid(grant)
record.grant = placeholder
record.owner = owner
write(name, record)
announce('+', name)
return { 'revoked', '1' }
