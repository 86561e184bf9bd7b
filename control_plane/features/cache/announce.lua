-- Logs a write, and opens or closes it. Repeating it only drops the same results again.
-- KEYS: the log, a stream; the open writes, a sorted set by the time at which each lapses.
-- ARGV: the write, how long it stays open in ms (0 closes it), and about how many entries the log keeps.

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)

redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[3], '*', 'write', ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
if ARGV[2] == '0' then return redis.call('ZREM', KEYS[2], ARGV[1]) end
return redis.call('ZADD', KEYS[2], now + tonumber(ARGV[2]), ARGV[1])
