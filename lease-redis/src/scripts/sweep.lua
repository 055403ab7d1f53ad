-- Deletes records of names that are never used again. From ARGV[5] on, each name is followed by the
-- text that its record must still have. The tombstones of releases stay through a wait.
if wait_left > 0 then return { 'waiting' } end
for index = 5, #ARGV, 2 do
  local name = ARGV[index]
  if redis.call('HGET', leases, name) == ARGV[index + 1] then redis.call('HDEL', leases, name) end
end
return { 'swept' }
