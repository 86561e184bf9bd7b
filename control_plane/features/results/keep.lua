-- Keeps one result in an agent's store, and drops those that have expired or must make room.
-- KEYS: the contents (a hash), the expiries (a sorted set), the bytes in use (a counter)
-- ARGV: key (or '' only to make room), content, lifetime in seconds, the store's size in bytes, the overhead of one result
local contents, expiries, in_use = KEYS[1], KEYS[2], KEYS[3]
local key, content = ARGV[1], ARGV[2]
local lifetime, capacity, overhead = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])

if key ~= '' and redis.call('HEXISTS', contents, key) == 1 then
  return 0
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local used = tonumber(redis.call('GET', in_use) or 0) + (key == '' and 0 or #content + overhead)
while true do
  local oldest = redis.call('ZRANGE', expiries, 0, 0, 'WITHSCORES')
  if #oldest == 0 or (used <= capacity and tonumber(oldest[2]) > now) then
    break
  end
  used = used - redis.call('HSTRLEN', contents, oldest[1]) - overhead
  redis.call('HDEL', contents, oldest[1])
  redis.call('ZREM', expiries, oldest[1])
end

if key == '' then
  if redis.call('EXISTS', contents) == 0 then return redis.call('DEL', in_use) end
  return redis.call('SET', in_use, string.format('%.0f', used), 'KEEPTTL')
end

redis.call('HSET', contents, key, content)
redis.call('ZADD', expiries, string.format('%.0f', now + lifetime * 1000000), key)
redis.call('SET', in_use, string.format('%.0f', used))
for _, name in ipairs(KEYS) do
  redis.call('EXPIRE', name, lifetime)
end
return 1
