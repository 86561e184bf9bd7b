-- Creates a task's record and its lease, unless the id is taken. Returns 1 if it did.
-- The receiver joins the run's participants, and the task its twins.
local task, leases, participants = unpack(KEYS)
local id, lease, lifetime, receiver = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]

if redis.call('EXISTS', task) == 1 then return 0 end
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
redis.call('HSET', task, 'started', string.format('%.6f', now), unpack(ARGV, 5))
redis.call('EXPIRE', task, lifetime)
if receiver == '' then return 1 end -- the record only keeps its id from being used

redis.call('ZADD', leases, now + lease, id)

local function join(set, member)
  redis.call('SADD', set, member)
  if redis.call('TTL', set) < lifetime then redis.call('EXPIRE', set, lifetime) end
end
join(participants, receiver)
local twins = redis.call('HGET', task, 'twins')
if twins ~= '' then join(twins, id) end
return 1
