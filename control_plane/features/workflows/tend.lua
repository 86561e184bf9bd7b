-- Renews a sidecar's leases, and makes it the holder of some entries whose lease has lapsed.
--
-- KEYS: the agent's leases, the agent's holders, all running entries.
-- ARGV: the holder, the lease in ms, then the ids that it is running.
-- Returns {id, its last holder} for each entry that it has adopted.

local leases, holders, running, holder = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local lapses = string.format('%.0f', now + tonumber(ARGV[2]))
local AT_A_TIME = 50

local function renew(id)
  redis.call('ZADD', leases, lapses, id)
  redis.call('ZADD', running, lapses, id)
end

for at = 3, #ARGV do
  if redis.call('HGET', holders, ARGV[at]) == holder then renew(ARGV[at]) end
end
local adopted = redis.call('ZRANGEBYSCORE', leases, '-inf', string.format('%.0f', now), 'LIMIT', 0, AT_A_TIME)
for at, id in ipairs(adopted) do
  adopted[at] = {id, redis.call('HGET', holders, id) or holder}
  redis.call('HSET', holders, id, holder)
  renew(id)
end
return adopted
