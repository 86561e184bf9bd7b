-- Changes a task that is still with the given instance. Returns 1 if it did.
-- An answer is final, except that a late one from the instance replaces "unknown".
local task, leases = unpack(KEYS)
local id, instance, state = ARGV[1], ARGV[2], ARGV[3]
local margin, short_lifetime = tonumber(ARGV[4]), ARGV[5]

local held = redis.call('HMGET', task, 'instance', 'state', 'started', 'awaited', 'twins')
if held[1] ~= instance or not (held[2] == 'running' or (held[2] == 'unknown' and state == 'ended')) then return 0 end
redis.call('HSET', task, 'state', state, unpack(ARGV, 6))
if state == 'ended' and held[5] ~= '' then redis.call('SREM', held[5], id) end
if state ~= 'running' then
  redis.call('ZREM', leases, id)
  redis.call('HDEL', task, 'invocation')
  local time = redis.call('TIME')
  local took = time[1] + time[2] / 1e6 - held[3]
  redis.call('HSET', task, 'took', string.format('%.6f', took))
  -- Its sender is still waiting, and will keep the outcome with its claim.
  local in_time = took + margin < tonumber(held[4])
  if state == 'ended' and held[2] == 'running' and in_time then redis.call('EXPIRE', task, short_lifetime) end
end
return 1
