-- Makes claims, and then releases, each for another lease.
--
-- ARGV[5]  "1" if by the client's own clock the restart wait is not over
-- ARGV[6]  the number of claims
-- Then five for each claim, as `claim` takes them, and a name and a grant id for each release.
local is_waiting = wait_left > 0 or ARGV[5] == '1'
local first_release = 7 + 5 * ARGV[6]

-- Says whether a record is live by the wall clock. That will do, since it only tells whether another
-- setting is still in use.
local function seems_live(record)
  return not record.freed
    and (record.timeout_ms == cjson.null or now <= record.heartbeat_unix_ms + record.timeout_ms)
end

-- A wait that is shorter than another client's TTL would not outlast that client's lease.
local their_wait = marker[5]
if first_release > 7 and their_wait and tonumber(their_wait) ~= wait then
  for _, other in ipairs(redis.call('HKEYS', leases)) do
    local held = read(other)
    if held and seems_live(held) then return mismatch() end
  end
end

local now_digits = digits(now)
local answers = { 'applied', wait_from, now_digits }
local function answer(...)
  for _, part in ipairs({ ... }) do answers[#answers + 1] = part end
end

-- One read serves them all, and so does one write.
local names = {}
local ends_fields = {}
for index = 7, first_release - 1, 5 do
  names[#names + 1] = ARGV[index]
  ends_fields[#names] = ENDS .. ARGV[index]
end
for index = first_release, #ARGV, 2 do names[#names + 1] = ARGV[index] end
local texts = redis.call('HMGET', leases, unpack(names))
local has_queue = ends_fields[1] and redis.call('HMGET', queues, unpack(ends_fields))
local granted = {}
local served = {}
local last_token = tonumber(marker[4]) or 0
local heartbeat = '","heartbeat_unix_ms":' .. now_digits .. '}'

-- Grants a lease that is free, or whose record the client may replace.
--   occupant      as JSON, which starts with the grant id
--   replaces      the id of a live grant, or ""
--   expired_text  a record that the client has seen unchanged for its TTL, or ""
--   entry_ms      the timeout of a waiter's entry, or ""
local function claim(number, name, occupant, replaces, expired_text, entry_ms)
  local grant = string.sub(occupant, 22, 53)
  local text = texts[number]
  local record = decode(text)
  if record and record.grant == grant and not record.freed then
    write(name, record)
    return answer('granted', record.token)
  end
  local is_held = record == false
    or (record and not record.freed and record.grant ~= replaces and text ~= expired_text)
  if is_held and (entry_ms == '' or not record) then return answer('taken', text) end
  if redis.call('ZSCORE', abandoned, grant) then return answer('abandoned') end
  if is_waiting and not is_held then return answer('wait', digits(wait_left)) end

  if entry_ms ~= '' and (is_held or has_queue[number]) then
    local ahead, expires_in = nearest_alive(name, grant)
    if is_held or ahead then
      keep_entry(name, grant, occupant, tonumber(entry_ms))
      return answer('queued', text or '', ahead or '', digits(expires_in or 0))
    end
    if remove_entry(name, grant) then served[#served + 1] = grant .. name end
  end

  -- The clock keeps tokens growing when the counter has been forgotten.
  last_token = math.max(last_token + 1, micros)
  local token = digits(last_token)
  granted[#granted + 1] = name
  granted[#granted + 1] = string.sub(occupant, 1, -2) .. ',"token":"' .. token .. heartbeat
  answers[#answers + 1] = 'granted'
  answers[#answers + 1] = token
end

local number = 0
for index = 7, first_release - 1, 5 do
  number = number + 1
  claim(number, unpack(ARGV, index, index + 4))
end
if granted[1] then
  redis.call('HSET', state, 'last_token', digits(last_token), 'restart_wait_ms', ARGV[2])
  redis.call('HSET', leases, unpack(granted))
  for _, id_and_name in ipairs(served) do announce('>', id_and_name) end
  for index = 1, #granted, 2 do announce('+', granted[index]) end
end

-- A release that is not simply a deletion is answered with "0", and left to its own script.
local freed = {}
for index = first_release, #ARGV, 2 do
  number = number + 1
  local is_simple = wait_left == 0 and has_grant(texts[number], ARGV[index + 1])
  if is_simple then freed[#freed + 1] = ARGV[index] end
  answers[#answers + 1] = is_simple and '1' or '0'
end
if freed[1] then
  redis.call('HDEL', leases, unpack(freed))
  for _, name in ipairs(freed) do announce('-', name) end
end
return answers
