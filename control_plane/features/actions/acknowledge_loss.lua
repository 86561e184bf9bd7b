-- Acknowledges a loss of writes. The position jumps to the time in microseconds, and so past any that was ever seen.
-- KEYS: the positions, the agents that reported a loss.  Returns 1 if a loss was waiting.
if redis.call('HDEL', KEYS[1], 'lost') + redis.call('DEL', KEYS[2]) == 0 then return 0 end
local clock = redis.call('TIME')
local position = math.max(clock[1] * 1000000 + clock[2], tonumber(redis.call('HGET', KEYS[1], 'position') or 0) + 1)
position = string.format('%.0f', position)
redis.call('HSET', KEYS[1], 'position', position, 'forgiven', position)
return 1
