-- From ARGV[6] on, names that are never used again. The markers of releases stay through a wait.
local wait_left, detour = settle_in()
if not wait_left then return detour end
if wait_left > 0 then return { 'waiting' } end
for index = 6, #ARGV do
  local record = read(ARGV[index])
  if record and not is_live(record) then redis.call('HDEL', leases, ARGV[index]) end
end
return { 'swept' }
