-- Deletes unused records, and counts them. From ARGV[5] on, each name is followed by the text that its
-- record must still have. The tombstones of releases stay through a wait.
if wait_left > 0 then return { 'waiting' } end
local removed = 0
for index = 5, #ARGV, 2 do
  local name = ARGV[index]
  if redis.call('HGET', leases, name) == ARGV[index + 1] then
    removed = removed + redis.call('HDEL', leases, name)
    announce('-', name)
  end
end
return { 'swept', digits(removed) }
