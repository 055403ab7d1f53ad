-- ARGV[5] a name that is never used again.
local record = read(ARGV[5])
if record and not is_live(record) then redis.call('HDEL', leases, ARGV[5]) end
return { 'forgotten' }
