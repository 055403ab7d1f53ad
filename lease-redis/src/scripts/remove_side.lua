-- Deletes a side record, and says whether it is gone.
local expected = ARGV[7] -- a version, "=" and the whole record, or "" for any

local stored = redis.call('HGET', side, label)
if stored and expected ~= '' and expected ~= side_version() and expected ~= '=' .. stored then
  return { 'removed', '0' }
end
redis.call('HDEL', side, label)
-- Only a holder's own release names no version. Any other holder may not have heard of its end.
if expected ~= '' or wait_left > 0 then forbid(label) end

local scan = redis.call('HSCAN', side, 0, 'COUNT', 1)
if scan[1] == '0' and not scan[2][1] then redis.call('HDEL', names_with_side, name) end
return { 'removed', '1' }
