-- Sets the leases of the tasks that an instance holds. Returns those that it should stop.
-- KEYS: the leases, then the tasks. ARGV: the instance, the lease, the time allowed past a deadline, then the ids.
local instance, lease, overtime = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now, stop = time[1] + time[2] / 1e6, {}

for i = 2, #KEYS do
  local id, held = ARGV[i + 2], redis.call('HMGET', KEYS[i], 'instance', 'cancel', 'started', 'allowed', 'parent')
  if held[1] == instance then
    redis.call('ZADD', KEYS[1], 'XX', math.min(now + lease, held[3] + held[4] + overtime), id)
    if held[5] ~= '' and redis.call('HEXISTS', held[5], 'cancel') == 1 then
      held[2] = redis.call('HSET', KEYS[i], 'cancel', 1) -- which its own children will find in turn
    end
  end
  if held[1] ~= instance or held[2] then stop[#stop + 1] = id end
end
return stop
