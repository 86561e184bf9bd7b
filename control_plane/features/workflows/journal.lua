-- Changes one entry of the journal. Only its holder adds to it, and a lease only says when another may become that.
--
-- KEYS: the entry, its twins, its agent's leases, its agent's holders, all running entries, all flagged ones; and to
--       begin, a run's notes and their order.
-- ARGV: the operation, the entry's id, the lease and the retention in ms, then the operation's own arguments.

local entry, twins, leases, holders, running, flagged = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local id, lease, retention = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local FREE, BEGUN, KEY_HELD, TWIN_HELD, FULL = 0, 1, 2, 3, 4
local MAX_RUNNING, UNTOLD_FOR = 1000, 3600 * 1000

local function whole(number) return string.format('%.0f', number) end
local state = redis.call('HGET', entry, 'state')

local function start(holder, lapses)
  redis.call('HSET', entry, 'state', 'running')
  redis.call('HSET', holders, id, holder)
  redis.call('ZADD', leases, whole(lapses), id)
  redis.call('ZADD', running, whole(lapses), id)
  redis.call('ZADD', twins, 'inf', id)
  redis.call('PERSIST', twins)
end

-- Identical calls find the entry in their way until `blocks_until`.
local function block(blocks_until)
  redis.call('ZADD', twins, 'XX', blocks_until, id)
  redis.call('ZREMRANGEBYSCORE', twins, '-inf', whole(now))
  local latest = redis.call('ZRANGE', twins, -1, -1, 'WITHSCORES')[2]
  if latest and latest ~= 'inf' then redis.call('PEXPIREAT', twins, whole(tonumber(latest))) end
end

local function stop(as)
  redis.call('HSET', entry, 'state', as)
  redis.call('HDEL', holders, id)
  redis.call('ZREM', leases, id)
  redis.call('ZREM', running, id)
  if as == 'flagged' then
    redis.call('ZADD', flagged, whole(now), id)
  else
    redis.call('ZREM', flagged, id)
    redis.call('PEXPIRE', entry, retention)
  end
end

local operations = {}

function operations.begin(holder, nonce, repeats, head, about, same_as, ...)
  local kept = redis.call('HMGET', entry, 'nonce', 'same_as')
  if kept[1] == nonce then return {BEGUN, id} end
  if kept[2] then return {KEY_HELD, kept[2]} end
  if state and state ~= 'failed' then return {KEY_HELD, id} end
  if same_as ~= '' then
    redis.call('HSET', entry, 'same_as', same_as)
    redis.call('PEXPIRE', entry, retention)
    return {KEY_HELD, same_as}
  end
  -- `repeats` is 1 to pass every twin, or else 0 or the id of an untold one to pass. Open twins sort before any such.
  local twin = repeats ~= '1' and redis.call('ZREVRANGEBYSCORE', twins, '+inf', whole(now), 'WITHSCORES', 'LIMIT', 0, 1)
  if twin and twin[1] and (twin[1] ~= repeats or twin[2] == 'inf') then return {TWIN_HELD, twin[1]} end
  if redis.call('ZCARD', leases) >= MAX_RUNNING then return {FULL, ''} end
  if head == '' then return {FREE, ''} end

  redis.call('DEL', entry)
  redis.call('HSET', entry, 'nonce', nonce, 'head', head, 'about', about, 'count', 0)
  start(holder, now + lease)
  for _, note in ipairs({...}) do
    redis.call('HDEL', KEYS[7], note)
    redis.call('ZREM', KEYS[8], note)
  end
  return {BEGUN, id}
end

function operations.write(holder, position, event, ends_as, report, blocks_twins)
  local count = redis.call('HGET', entry, 'count')
  if redis.call('HGET', holders, id) ~= holder then
    return ends_as ~= '' and state == ends_as and 1 or 0
  end
  if tonumber(position) > tonumber(count) then return 0 end -- Redis has lost writes, so the holder must read again
  if event ~= '' and position == count then redis.call('HSET', entry, position, event, 'count', whole(count + 1)) end
  if ends_as ~= '' then
    redis.call('HSET', entry, 'report', report)
    stop(ends_as)
    block(blocks_twins == '1' and 'inf' or ends_as == 'failed' and 0 or whole(now + UNTOLD_FOR))
  end
  return 1
end

function operations.tell()
  if redis.call('ZSCORE', twins, id) ~= 'inf' then redis.call('ZREM', twins, id) end
  return 1
end

-- A person's decision holds only for the entry as it was read, with `count` events.
function operations.retry(count, event)
  if state ~= 'flagged' or redis.call('HGET', entry, 'count') ~= count then return 0 end
  redis.call('HSET', entry, whole(redis.call('HINCRBY', entry, 'count', 1) - 1), event)
  redis.call('ZREM', flagged, id)
  start('', now)
  return 1
end

function operations.close(count, stalled_after)
  if redis.call('HGET', entry, 'count') ~= count then return 0 end
  local lapsed = redis.call('ZSCORE', leases, id)
  if state ~= 'flagged' and not (lapsed and tonumber(lapsed) < now - tonumber(stalled_after)) then return 0 end
  stop('closed')
  block(0)
  return 1
end

return operations[ARGV[1]](unpack(ARGV, 5))
