-- Sets the sizes of some of an account's entries. Repeating it changes nothing.
-- KEYS: every account's total, every account by when its first entry is due, and this account's sizes and due times.
-- ARGV: the account, how many entries to remove, their names; then for each other: its name, its bytes, and in how many
--       ms it is due.
local totals, accounts, sizes, due = unpack(KEYS)
local account, removed, change = ARGV[1], tonumber(ARGV[2]), 0
local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local function whole(number) return string.format('%.0f', number) end

for at = 3, 2 + removed do
  local bytes = redis.call('HGET', sizes, ARGV[at])
  if bytes then
    change = change - tonumber(bytes)
    redis.call('HDEL', sizes, ARGV[at])
    redis.call('ZREM', due, ARGV[at])
  end
end
for at = 3 + removed, #ARGV, 3 do
  local name, bytes = ARGV[at], ARGV[at + 1]
  change = change + tonumber(bytes) - tonumber(redis.call('HGET', sizes, name) or 0)
  redis.call('HSET', sizes, name, bytes)
  redis.call('ZADD', due, whole(now + tonumber(ARGV[at + 2])), name)
end

local first = redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
if first then
  redis.call('HINCRBY', totals, account, whole(change))
  redis.call('ZADD', accounts, first, account)
else
  redis.call('HDEL', totals, account)
  redis.call('ZREM', accounts, account)
end
