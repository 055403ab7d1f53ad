-- The start of every script. Each is safe to run twice.
--
-- ARGV[1]  the channel for hints
-- ARGV[2]  this client's restart wait in milliseconds; 0 is off
-- ARGV[3]  "1" if this client has seen the prefix's marker within that time
-- ARGV[4]  "*" on a standalone server; else the reign that a majority was seen to confirm, or ""
-- ARGV[5]  "1" if a claim on this connection has just passed the full checks
local leases, state, abandoned = KEYS[1], KEYS[2], KEYS[3]
local channel, wait, has_seen_marker, confirmed = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1', ARGV[4]
local is_checked = ARGV[5] == '1'

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- Lua's own conversion, and cjson's, keep only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local function field(info, name)
  local _, last = string.find(info, '\n' .. name .. ':', 1, true)
  return last and string.match(info, '^[^\r]*', last + 1)
end

-- A lease's record and its text. The record is nil if there is none, and false if it is unreadable.
local function read(name)
  local text = redis.call('HGET', leases, name)
  if not text then return nil end
  local ok, record = pcall(cjson.decode, text)
  local is_valid = ok and type(record) == 'table' and record.format == 1
    and type(record.grant) == 'string' and type(record.owner) == 'string'
    and type(record.token) == 'string' and tonumber(record.token)
    and type(record.heartbeat_unix_ms) == 'number'
    and (record.timeout_ms == cjson.null or (type(record.timeout_ms) == 'number' and record.timeout_ms > 0))
  return is_valid and record or false, text
end

local function is_live(record)
  return not record.freed
    and (record.timeout_ms == cjson.null or now <= record.heartbeat_unix_ms + record.timeout_ms)
end

local function write(name, record)
  record.heartbeat_unix_ms = now
  redis.call('HSET', leases, name, cjson.encode(record))
end

-- A user who may not publish only loses the hints.
local function announce(sign, name)
  redis.pcall('PUBLISH', channel, sign .. name)
end

-- Whether this server may have been given the primary's role, or been emptied, since it started.
local function has_a_past(replication)
  if string.find(field(replication, 'master_replid2') or '', '[1-9a-f]') then return true end
  local commands = redis.call('INFO', 'commandstats')
  for _, command in ipairs({ 'flushall', 'flushdb', 'swapdb', 'slaveof', 'replicaof' }) do
    if string.find(field(commands, 'cmdstat_' .. command) or '', '^calls=[1-9]') then return true end
  end
  return false
end

local function left_of_wait(from)
  return wait > 0 and math.max(from + wait + 1 - now, 0) or 0
end

-- Compares the marker with this server's identity, and gives the milliseconds left of the wait. If a
-- majority must first confirm the server, it gives nil and the reply that asks for that.
local function settle_in()
  local replication = redis.call('INFO', 'replication')
  if field(replication, 'role') ~= 'master' then
    return nil, redis.error_reply('READONLY it has become a replica')
  end
  local marker = redis.call('HMGET', state, 'run_id', 'replid', 'wait_from_unix_ms')
  local stream, from = field(replication, 'master_replid'), tonumber(marker[3])
  -- A promotion changes the stream's id. So does a restart, which also ends the connection.
  if is_checked and from and marker[2] == stream then return left_of_wait(from) end

  local server = redis.call('INFO', 'server')
  local run = field(server, 'run_id')
  if not (run and stream) then
    return nil, redis.error_reply('UNSAFE INFO shows no run_id and master_replid, by which a restart is noticed')
  end
  if marker[1] ~= run or marker[2] ~= stream or not from then
    -- The stream's id also changes when a first replica attaches, and then has no predecessor.
    local is_same_reign = from and marker[1] == run
      and not string.find(field(replication, 'master_replid2') or '', '[1-9a-f]')
    if not is_same_reign then
      local reign = run .. '/' .. stream
      if confirmed ~= '*' and confirmed ~= reign then return nil, { 'confirm', reign } end
      -- A server that has only ever been the primary can have lost nothing since its start.
      -- In a Cluster it may still have been given the slot of one that died.
      local is_first_reign = (confirmed == '*' or not marker[1]) and not has_seen_marker
        and field(redis.call('INFO', 'cluster'), 'cluster_enabled') ~= '1' and not has_a_past(replication)
      local uptime = math.max((tonumber(field(server, 'uptime_in_seconds')) or 0) - 1, 0) * 1000
      from = is_first_reign and now - uptime or now
    end
    redis.call('HSET', state, 'format', 1, 'run_id', run, 'replid', stream, 'wait_from_unix_ms', digits(from))
  end
  return left_of_wait(from)
end

local function raise_last_token(token)
  if token > (tonumber(redis.call('HGET', state, 'last_token')) or 0) then
    redis.call('HSET', state, 'last_token', digits(token))
  end
end

-- For a day, no claim with this id is granted, and no such grant is written back.
local function forbid(grant)
  local DAY = 86400000
  redis.call('ZREMRANGEBYSCORE', abandoned, '-inf', digits(now - DAY))
  redis.call('ZADD', abandoned, digits(now), grant)
end
