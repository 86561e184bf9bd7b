-- Appends the messages whose ids are new, and drops the oldest past the retention. Returns how many were new.
-- A cursor is <milliseconds>-<number>. Numbers rise by one, so any other step shows a reader that it missed something.
local stream, meta, seen = KEYS[1], KEYS[2], KEYS[3]
local max_count, max_bytes, max_age, max_ids = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local position, gap = ARGV[5], tonumber(ARGV[6])

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local state = redis.call('HMGET', meta, 'time', 'number', 'bytes')
local stamp, number = math.max(now, tonumber(state[1]) or 0), (tonumber(state[2]) or 0) + gap
local count = redis.call('XLEN', stream)
local bytes = count > 0 and tonumber(state[3]) or 0

redis.call('ZREMRANGEBYSCORE', seen, '-inf', now - max_age)
local added = 0
for i = 7, #ARGV, 3 do
  local id, labels, data = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  if id == '' or redis.call('ZADD', seen, 'NX', now, id) == 1 then
    number, added, bytes = number + 1, added + 1, bytes + #labels + #data
    redis.call('XADD', stream, string.format('%.0f-%.0f', stamp, number), 'm', labels .. '\n' .. data)
  end
end
count = count + added
local surplus_ids = redis.call('ZCARD', seen) - max_ids
if surplus_ids > 0 then redis.call('ZREMRANGEBYRANK', seen, 0, surplus_ids - 1) end

-- A little at a time, so that lowering a retention does not hold Redis up.
for _ = 1, math.min(count - 1, added + 1000) do
  local oldest = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  if count <= max_count and bytes <= max_bytes and tonumber(oldest[1]:match('^%d+')) > now - max_age then break end
  count, bytes = count - 1, bytes - (#oldest[2][2] - 1)
  redis.call('XTRIM', stream, 'MAXLEN', count)
end

redis.call('HSET', meta, 'time', string.format('%.0f', stamp), 'number', string.format('%.0f', number), 'bytes', bytes)
if position ~= '' then redis.call('HSET', meta, 'position', position) end
if added > 0 then
  redis.call('PEXPIRE', stream, max_age)
  redis.call('PEXPIRE', seen, max_age)
end
return added
