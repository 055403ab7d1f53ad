-- From ARGV[5] on, names that are never used again. The markers of releases stay through a wait.
if wait_left > 0 then return { 'waiting' } end
for index = 5, #ARGV do
  local record = read(ARGV[index])
  if record and not is_live(record) then redis.call('HDEL', leases, ARGV[index]) end
end
return { 'swept' }
