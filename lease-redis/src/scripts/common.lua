-- The start of every script that touches a lease. Each is safe to run twice.
--
-- ARGV[1]  the channel for hints
-- ARGV[2]  this client's restart wait in milliseconds; 0 is off
-- ARGV[3]  the server's run_id, and ARGV[4] its master_replid, as this client knows them. Some
--          services allow no INFO in a script, so the client reads them, before and afterwards.
local leases = KEYS[1]
local state = KEYS[2]
local abandoned = KEYS[3]
local channel = ARGV[1]
local wait = tonumber(ARGV[2])

-- A marker from another epoch, or none, means that the server may have forgotten a holder.
local marker = redis.call('HMGET', state, 'run_id', 'replid', 'wait_from_unix_ms', 'last_token', 'restart_wait_ms')
local wait_from = marker[3]
if marker[1] ~= ARGV[3] or marker[2] ~= ARGV[4] or not tonumber(wait_from) then
  return { 'new-epoch', marker[1] or '', marker[2] or '', wait_from or '' }
end

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local wait_left = wait > 0 and math.max(wait_from + wait + 1 - now, 0) or 0

-- Returns all the digits of a number. Lua's own conversion, and cjson's, keep only 14 digits.
local function digits(number)
  return string.format('%d', number)
end

-- Returns the record in a text. It is nil if there is no text, and false if that is unreadable.
local function decode(text)
  if not text then return nil end
  local ok, record = pcall(cjson.decode, text)
  local is_valid = ok and type(record) == 'table' and record.format == 1
    and type(record.grant) == 'string' and type(record.owner) == 'string'
    and type(record.token) == 'string' and tonumber(record.token)
    and type(record.heartbeat_unix_ms) == 'number'
    and (record.timeout_ms == cjson.null or (type(record.timeout_ms) == 'number' and record.timeout_ms > 0))
  return is_valid and record or false
end

local function read(name)
  return decode(redis.call('HGET', leases, name))
end

-- Says whether a text is the record of this grant. Until its first heartbeat, its start shows that.
local function has_grant(text, grant)
  if not text then return false end
  local is_as_claimed = string.sub(text, 1, 53) == '{"format":1,"grant":"' .. grant
  if is_as_claimed and not string.find(text, '"writes"', 54, true) then return true end
  local record = decode(text)
  return record and record.grant == grant and not record.freed
end

local function write(name, record)
  record.heartbeat_unix_ms = now
  -- Contenders watch for a change of the text, and the clock alone may repeat itself.
  record.writes = (tonumber(record.writes) or 0) + 1
  redis.call('HSET', leases, name, cjson.encode(record))
end

-- Tells the waiters of a change. A user who may not publish only loses the hints.
local function announce(sign, name)
  redis.pcall('PUBLISH', channel, sign .. name)
end

-- Lets this script write at maxmemory. There Redis refuses a script's writes only until it has made
-- one, and it allows a deletion.
local function write_despite_maxmemory()
  redis.call('HDEL', state, '')
end

local function raise_last_token(token)
  if token > (tonumber(redis.call('HGET', state, 'last_token')) or 0) then
    redis.call('HSET', state, 'last_token', digits(token))
  end
end

-- Bars an id for a day: no claim with it is granted, and no such grant is written back.
local function forbid(grant)
  local DAY = 86400000
  redis.call('ZREMRANGEBYSCORE', abandoned, '-inf', digits(now - DAY))
  redis.call('ZADD', abandoned, digits(now), grant)
end

-- Returns the error for a client whose restart wait differs from that of the holders.
local function mismatch()
  local theirs = marker[5] == '0' and 'off' or marker[5] .. 'ms'
  return redis.error_reply('MISMATCH leases are held with restart-wait = ' .. theirs .. '; all clients of a prefix must agree')
end
