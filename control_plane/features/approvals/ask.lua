-- Opens a request for approval, unless one is pending, approved or denied. One that has been used is replaced.
-- KEYS: the approval, every pending id, the pending slots of the agent or of the end user's conversation.
-- ARGV: slot, id, request, lifetime in ms, the most pending slots, 1 if an operator decides.
-- Returns 0 if there are too many.
local state = redis.call('HGET', KEYS[1], 'state')
if state and state ~= 'used' then return 1 end

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[3], '-inf', string.format('%.0f', now))
if redis.call('ZCARD', KEYS[3]) >= tonumber(ARGV[5]) then return 0 end

local expires = string.format('%.0f', now + tonumber(ARGV[4]))
local used = redis.call('HMGET', KEYS[1], 'decided_by', 'used_at')
redis.call('DEL', KEYS[1])
if used[2] then redis.call('HSET', KEYS[1], 'last_approver', used[1], 'last_used_at', used[2]) end
redis.call('HSET', KEYS[1], 'id', ARGV[2], 'state', 'pending', 'request', ARGV[3], 'expires', expires)
redis.call('PEXPIREAT', KEYS[1], expires)
if ARGV[6] == '1' then redis.call('ZADD', KEYS[2], expires, ARGV[2]) end
redis.call('ZADD', KEYS[3], expires, ARGV[1])
redis.call('PEXPIREAT', KEYS[3], string.format('%.0f', redis.call('ZRANGE', KEYS[3], -1, -1, 'WITHSCORES')[2]))
return 1
