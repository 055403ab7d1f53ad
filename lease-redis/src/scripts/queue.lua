-- The queues. Each is a doubly linked list in one hash, so it needs no command that leases do not.
--
-- An entry expires by the server's wall clock. A step of that costs waiters their places, and no more.
local queues = KEYS[4]
local ENDS = 'ends:' -- and a name: the ids of the first and the last entry
local ENTRY = 'entry:' -- and an id

local function read_ends(name)
  local ends = redis.call('HGET', queues, ENDS .. name)
  if ends then return string.sub(ends, 1, 32), string.sub(ends, 33) end
end

local function read_entry(id)
  local text = id and redis.call('HGET', queues, ENTRY .. id)
  return text and cjson.decode(text) or nil
end

local function write_entry(id, entry)
  redis.call('HSET', queues, ENTRY .. id, cjson.encode(entry))
end

local function link(id, side, other)
  local entry = read_entry(id)
  if not entry then return end
  entry[side] = other
  write_entry(id, entry)
end

-- Returns the milliseconds until an entry expires. One from the future does not stay for ever.
local function time_left(entry)
  return entry.timeout_ms - math.abs(now - entry.renewed_unix_ms)
end

-- Removes an entry, and says whether it was there.
local function remove_entry(name, id)
  local entry = read_entry(id)
  if not entry then return false end
  redis.call('HDEL', queues, ENTRY .. id)
  link(entry.ahead, 'behind', entry.behind)
  link(entry.behind, 'ahead', entry.ahead)
  local first, last = read_ends(name)
  if not entry.ahead then first = entry.behind end
  if not entry.behind then last = entry.ahead end
  if first and last then
    redis.call('HSET', queues, ENDS .. name, first .. last)
  else
    redis.call('HDEL', queues, ENDS .. name)
  end
  return true
end

-- Returns the nearest live entry ahead of a waiter, and its time left. It removes the dead between.
local function nearest_alive(name, id)
  local own = read_entry(id)
  local _, ahead = read_ends(name)
  if own then ahead = own.ahead end
  local entry = read_entry(ahead)
  while entry and time_left(entry) <= 0 do
    remove_entry(name, ahead)
    ahead = entry.ahead
    entry = read_entry(ahead)
  end
  if entry then return ahead, time_left(entry) end
end

-- Renews a waiter's entry, or makes it at the end of the queue.
local function keep_entry(name, id, occupant, timeout_ms)
  local entry = read_entry(id)
  if not entry then
    local first, last = read_ends(name)
    redis.call('HSET', queues, ENDS .. name, (first or id) .. id)
    link(last, 'behind', id)
    entry = { ahead = last, timeout_ms = timeout_ms, occupant = occupant }
  end
  entry.renewed_unix_ms = now
  write_entry(id, entry)
end

-- Calls `visit` with the id and the entry of each waiter for a lease, the first one first.
local function each_entry(name, visit)
  local id = read_ends(name)
  local entry = read_entry(id)
  while entry do
    visit(id, entry)
    id = entry.behind
    entry = read_entry(id)
  end
end
