-- Removes the entries that have expired from the queues of the leases from ARGV[5] on.
for index = 5, #ARGV do
  local name = ARGV[index]
  each_entry(name, function(id, entry)
    if time_left(entry) <= 0 and remove_entry(name, id) then announce('<', id .. name) end
  end)
end
return { 'swept' }
