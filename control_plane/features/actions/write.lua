-- Carries out one sender's batch of writes, in order.
--
-- A claim is running, unknown or done, and has no expiry until it is done. It enters the journal in the same step as
-- it leaves `running`, so no crash leaves an effect without its audit record.
--
-- KEYS: the books, the sender's last number, the running ids, the unknown ids, the journal, the agents that reported a
--       loss, the replicas' last checks; then for each write: its claim, its twins, its settlements, and its approvals.
-- ARGV: the position that this replica has seen, the sender's answered number and its position, how long in ms an
--       outcome is kept, how long an untold one holds back its twins, the sender's agent, this replica's name, how
--       long in ms a settlement is kept, and who settles; then for each write: kind, number, id, token, how many
--       approvals, and the kind's own arguments.
-- Returns {position, whether writes were lost, then a verdict and an id for each write}, or {} for "come again".

local books, sender, running, unknown, journal, reporters = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local retention, untold_for, agent = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]
local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local NONE, GRANTED, KEY_HELD, TWIN_HELD, UNAPPROVED, WRITES_LOST, NO_ROOM = 0, 1, 2, 3, 4, 5, 6

local function whole(number) return string.format('%.0f', number) end
local now_text = whole(now)

local kept = redis.call('HMGET', books, 'position', 'lost', 'forgiven', 'server', 'server_since')
local last = tonumber(redis.call('GET', sender) or 0)
local behind_replica = tonumber(kept[1] or 0) < tonumber(ARGV[1])
local behind_sender = last < tonumber(ARGV[2]) and tonumber(ARGV[3]) >= tonumber(kept[3] or 0)
if behind_replica then redis.call('HSETNX', books, 'lost', now_text) end
-- A sidecar's word cannot be checked, so it stops its own agent and no other.
if behind_sender then redis.call('SADD', reporters, agent) end
local lost = behind_replica or kept[2] or redis.call('SISMEMBER', reporters, agent) == 1

-- Writes are lost only in a restart or a failover, and perhaps only another replica saw them. So on a new server no
-- batch runs, and the position stays put, until each replica has checked it or been silent for too long.
local CHECK_WITHIN = 7000 -- a replica checks each second, and can take five to give up on the old server
local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
local server_since, is_check = kept[4] == server and tonumber(kept[5]) or now, not ARGV[10]
if kept[4] ~= server then redis.call('HSET', books, 'server', server, 'server_since', now_text) end
if is_check or now - server_since <= CHECK_WITHIN then
  redis.call('HSET', KEYS[7], ARGV[7], server .. ' ' .. now_text)
  local checks = redis.call('HGETALL', KEYS[7])
  for i = 1, #checks, 2 do
    local checked, at = string.match(checks[i + 1], '(%x*) (%d+)')
    if now - (checked == server and tonumber(at) or server_since) > CHECK_WITHIN then
      redis.call('HDEL', KEYS[7], checks[i])
    elseif checked ~= server and not is_check then
      return {}
    end
  end
end

local function note(event, id, entry)
  redis.call('RPUSH', journal, event .. ' ' .. id .. ' ' .. entry)
end

local function expire_with_last_member(twins)
  local latest = redis.call('ZRANGE', twins, -1, -1, 'WITHSCORES')[2]
  if latest and latest ~= 'inf' then redis.call('PEXPIREAT', twins, whole(tonumber(latest))) end
end

-- `repeats` is 1 to pass every twin, or else 0 or the id of an untold one to pass. Open twins sort before any such.
local function probe(write, _, repeats)
  if redis.call('EXISTS', write.claim) == 1 then return KEY_HELD, write.id end
  if repeats == '1' then return NONE end
  local twin = redis.call('ZREVRANGEBYSCORE', write.twins, '+inf', now_text, 'WITHSCORES', 'LIMIT', 0, 1)
  if twin[1] and (twin[1] ~= repeats or twin[2] == 'inf') then return TWIN_HELD, twin[1] end
  return NONE
end

local function claim(write, due_in, repeats, entry, terms)
  if write.id ~= '' then
    local verdict, holder = probe(write, due_in, repeats)
    if holder then return verdict, holder end
  end
  if lost then return WRITES_LOST end
  if due_in == '' then return NO_ROOM end
  for position, approval in ipairs(write.approvals) do
    if redis.call('HGET', approval, 'state') ~= 'approved' then return UNAPPROVED, tostring(position) end
  end

  for _, approval in ipairs(write.approvals) do
    redis.call('HSET', approval, 'state', 'used', 'token', write.token, 'used_at', now_text)
  end
  if write.id ~= '' then
    local due = whole(now + tonumber(due_in))
    redis.call('HSET', write.claim,
      'token', write.token, 'state', 'running', 'since', now_text, 'due', due, 'entry', entry, 'terms', terms)
    redis.call('ZADD', running, due, write.id)
    redis.call('ZADD', write.twins, 'inf', write.id)
    redis.call('PERSIST', write.twins)
  end
  return GRANTED, write.id
end

local function make_unknown(write, since, entry)
  redis.call('HSET', write.claim, 'state', 'unknown', 'since', since, 'entry', entry)
  redis.call('ZREM', running, write.id)
  redis.call('ZADD', unknown, since, write.id)
  note('unknown', write.id, entry)
end

local function free_approvals(write)
  for _, approval in ipairs(write.approvals) do
    local use = redis.call('HMGET', approval, 'state', 'token')
    if use[1] == 'used' and use[2] == write.token then redis.call('HSET', approval, 'state', 'approved') end
  end
end

-- `timing` is prompt, late (the caller has heard "unknown") or concluded (by someone other than the holder).
-- The verdict has an id if an unknown outcome was settled.
local function settle(write, effect, timing, entry, outcome)
  local held = redis.call('HMGET', write.claim, 'token', 'state', 'due')
  local state = held[1] == write.token and held[2]
  if state ~= 'running' and state ~= 'unknown' then
    if write.id == '' and effect == 'none' then free_approvals(write) end
    if entry ~= '' and timing ~= 'concluded' then
      note(effect == 'applied' and state ~= 'done' and 'unclaimed' or 'stray', write.id, entry)
    end
    return NONE
  end

  if state == 'running' and timing ~= 'prompt' then
    make_unknown(write, held[3], redis.call('HGET', write.claim, 'entry'))
    state = 'unknown'
  end
  if effect == 'unknown' then
    if state == 'running' then make_unknown(write, now_text, entry) end
    return GRANTED
  end

  redis.call('ZREM', state == 'running' and running or unknown, write.id)
  if state == 'unknown' then
    note('settled', write.id, entry)
    redis.call('HSET', write.settlements, write.token, effect .. ' ' .. now_text .. ' ' .. ARGV[9])
    redis.call('PEXPIRE', write.settlements, ARGV[8])
  elseif entry ~= '' then
    note('prompt', write.id, entry)
  end
  if effect == 'applied' then
    redis.call('HSET', write.claim, 'state', 'done', 'since', now_text, 'outcome', outcome, 'entry', '')
    redis.call('PEXPIRE', write.claim, retention)
    redis.call('ZADD', write.twins, whole(now + untold_for), write.id)
  else
    redis.call('DEL', write.claim)
    redis.call('ZREM', write.twins, write.id)
    free_approvals(write)
  end
  expire_with_last_member(write.twins)
  return GRANTED, state == 'unknown' and write.id or nil
end

local function told(write)
  local held = redis.call('HMGET', write.claim, 'token', 'state', 'terms')
  if held[1] == write.token and held[2] == 'done' then
    redis.call('ZREM', write.twins, write.id)
    if string.sub(held[3], 1, 5) == '[true' then redis.call('DEL', write.claim) end -- keyless
  end
  return NONE
end

local kinds = {probe = probe, claim = claim, settle = settle, told = told}
local reply, key, at = {0, lost and 1 or 0}, 8, 10
while ARGV[at] do
  local number, count = tonumber(ARGV[at + 1]), tonumber(ARGV[at + 4])
  local write = {id = ARGV[at + 2], token = ARGV[at + 3], claim = KEYS[key], twins = KEYS[key + 1], approvals = {}}
  write.settlements = KEYS[key + 2]
  for i = 1, count do write.approvals[i] = KEYS[key + 2 + i] end
  local verdict, id = NONE, nil
  -- A batch whose reply was lost comes again, and one that timed out can arrive after its successor.
  if number == 0 or number > last then
    verdict, id = kinds[ARGV[at]](write, ARGV[at + 5], ARGV[at + 6], ARGV[at + 7], ARGV[at + 8])
    last = math.max(last, number)
  end
  reply[#reply + 1] = verdict
  reply[#reply + 1] = id or ''
  key, at = key + 3 + count, at + 9
end

if #reply > 2 then
  if last > 0 then redis.call('SET', sender, whole(last), 'PX', 2 * retention) end
  reply[1] = redis.call('HINCRBY', books, 'position', 1)
else
  reply[1] = tonumber(kept[1] or 0)
end
return reply
