-- Notes a pod's token, and forgets pods that have been silent for long. One that a revocation may cover is kept, since
-- it could come back.
-- KEYS: when each pod's first known token was issued; the pods, by when each may be forgotten.
-- ARGV: the pod, when this token was issued, when to forget the pod, and the time of the latest revocation of an agent.
-- Returns when the pod's first known token was issued. All times are in seconds.
local first_tokens, silent_after, pod, revoked = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[4])

for _, silent in ipairs(redis.call('ZRANGEBYSCORE', silent_after, '-inf', redis.call('TIME')[1], 'LIMIT', 0, 100)) do
  redis.call('ZREM', silent_after, silent)
  if tonumber(redis.call('HGET', first_tokens, silent) or 0) > revoked then redis.call('HDEL', first_tokens, silent) end
end

local first = math.min(tonumber(redis.call('HGET', first_tokens, pod) or ARGV[2]), tonumber(ARGV[2]))
redis.call('HSET', first_tokens, pod, first)
redis.call('ZADD', silent_after, ARGV[3], pod)
return first
