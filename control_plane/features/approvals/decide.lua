-- Decides a pending request, and journals the decision in the same step.
-- KEYS: the approval, every pending id, the pending slots as in ask.lua, the journal.
-- ARGV: slot, id, the new state, who decided, their note, lifetime in ms, the audit entry.  Returns 1 if it was pending.
local held = redis.call('HMGET', KEYS[1], 'id', 'state')
if held[1] ~= ARGV[2] or held[2] ~= 'pending' then return 0 end

local clock = redis.call('TIME')
local expires = string.format('%.0f', clock[1] * 1000 + math.floor(clock[2] / 1000) + tonumber(ARGV[6]))
redis.call('HSET', KEYS[1], 'state', ARGV[3], 'decided_by', ARGV[4], 'note', ARGV[5], 'expires', expires)
redis.call('PEXPIREAT', KEYS[1], expires)
redis.call('ZADD', KEYS[2], 'XX', 0, ARGV[2]) -- due for tidying, which dismisses its notice
redis.call('ZREM', KEYS[3], ARGV[1])
redis.call('RPUSH', KEYS[4], 'prompt ' .. ARGV[2] .. ' ' .. ARGV[7])
return 1
