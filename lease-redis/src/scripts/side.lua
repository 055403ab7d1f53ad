-- The side records of one lease, ARGV[5]. They are a hash from the label to an occupant's JSON.
local side = KEYS[5]
local names_with_side = KEYS[6]
local name = ARGV[5]
local label = ARGV[6]

-- Returns the grant id that a record's JSON starts with, or "" if there is no record.
local function side_version()
  return string.sub(redis.call('HGET', side, label) or '', 22, 53)
end

local function write_side(json)
  redis.call('HSET', side, label, json)
  redis.call('HSET', names_with_side, name, '')
end
