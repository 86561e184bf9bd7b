-- Sets the sizes of some of an account's entries. Repeating it changes nothing.
-- KEYS: every account's total, every account by when its first entry is due, and this account's sizes and due times.
-- ARGV: the account, then for each entry: its name, its bytes (0 removes it), and in how many ms it is due.
local totals, accounts, sizes, due = unpack(KEYS)
local account, change = ARGV[1], 0
local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local function whole(number) return string.format('%.0f', number) end

for at = 2, #ARGV, 3 do
  local name, bytes = ARGV[at], ARGV[at + 1]
  change = change + tonumber(bytes) - tonumber(redis.call('HGET', sizes, name) or 0)
  if bytes == '0' then
    redis.call('HDEL', sizes, name)
    redis.call('ZREM', due, name)
  else
    redis.call('HSET', sizes, name, bytes)
    redis.call('ZADD', due, whole(now + tonumber(ARGV[at + 2])), name)
  end
end

local first = redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
if first then
  redis.call('HINCRBY', totals, account, whole(change))
  redis.call('ZADD', accounts, first, account)
else
  redis.call('HDEL', totals, account)
  redis.call('ZREM', accounts, account)
end
