-- Takes a waiter out of a lease's queue.
local name = ARGV[5]
local id = ARGV[6]

if remove_entry(name, id) then announce('<', id .. name) end
return { 'left' }
