-- Renews grants. From ARGV[5] on, three for each grant: its name, its id, and either "" or its whole record.
-- Each answer is "+" for renewed, "?" for "send the whole record", or "-" and a successor's name.
write_despite_maxmemory()
local answers = { 'renewed' }
for index = 5, #ARGV, 3 do
  local name = ARGV[index]
  local grant = ARGV[index + 1]
  local whole = ARGV[index + 2]
  local record = read(name)
  local answer = '-' .. (record and not record.freed and record.owner or '')
  if record and record.grant == grant then
    if not record.freed then
      write(name, record)
      answer = '+'
    end
  elseif wait_left > 0 and record ~= false and not redis.call('ZSCORE', abandoned, grant) then
    -- Nothing has been granted since the server forgot, so the latest grant it hears of stands.
    local ours = whole ~= '' and cjson.decode(whole)
    if not ours then
      answer = '?'
    elseif not record or tonumber(ours.token) > tonumber(record.token) then
      write(name, ours)
      raise_last_token(tonumber(ours.token))
      redis.call('HSET', state, 'restart_wait_ms', ARGV[2])
      announce('+', name)
      answer = '+'
    end
  end
  answers[#answers + 1] = answer
end
return answers
