-- Returns the live waiters for a lease, the first one first.
local answers = { 'waiters' }
each_entry(ARGV[5], function(_, entry)
  if time_left(entry) > 0 then answers[#answers + 1] = entry.occupant end
end)
return answers
