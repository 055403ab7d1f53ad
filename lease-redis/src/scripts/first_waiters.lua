-- Returns the ids of up to ARGV[6] entries in a lease's queue, from the first on.
local answers = { 'waiters' }
local id = read_ends(ARGV[5])
while id and #answers <= tonumber(ARGV[6]) do
  answers[#answers + 1] = id
  id = (read_entry(id) or {}).behind
end
return answers
