-- One member of a group settles or takes messages. Returns {set free, dead-lettered, stalled, unfinished, deliveries}.
--
-- Each message up to the group's `after` is done with, or `held` by a member, or `ready` to be delivered again.
-- The group's hash also notes, for such a message: `failures:`, `reason:`, `gap:` and, once revived, its `copy:`.
-- Redis's own groups are not used: they count a message that was only fetched ahead as delivered, and cannot filter.
local stream, meta, dead, group, held, ready, members = unpack(KEYS)
local operation, group_name, member = ARGV[1], ARGV[2], ARGV[3]
local lease, max_failures, max_dead = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local max_dead_bytes = tonumber(ARGV[7])
local FIRST = 8 -- of the operation's own arguments
local GROUP_LIFETIME = 90 * 86400
local PAGE, MAX_READ_BYTES, MAX_READ, SIGN_OF_LIFE = 32, 2 ^ 20, 2048, 250

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local freed, dead_lettered, stalled, deliveries, bytes_read = 0, 0, 0, {}, 0

local function number_of(cursor) return tonumber(cursor:match('%d+$')) end
local function moved(cursor, step) return cursor:match('^%d+-') .. string.format('%.0f', number_of(cursor) + step) end
local function data_of(entry) return entry[2][2]:sub(entry[2][2]:find('\n', 1, true) + 1) end
local function failures_of(cursor) return tonumber(redis.call('HGET', group, 'failures:' .. cursor)) or 0 end

local function forget(cursor)
  if redis.call('HDEL', held, cursor) + redis.call('ZREM', ready, cursor) > 0 then
    redis.call('HDEL', group, 'failures:' .. cursor, 'reason:' .. cursor, 'gap:' .. cursor, 'copy:' .. cursor)
  end
end

-- A message that retention has dropped is forgotten, and the next one tells of it.
local function read(cursor)
  local entry = redis.call('XRANGE', stream, cursor, cursor)[1]
  local data = entry and data_of(entry) or redis.call('HGET', group, 'copy:' .. cursor)
  if not data then
    forget(cursor)
    redis.call('HSET', group, 'gap', 1)
  end
  return data
end

-- With no room among the dead letters, the message stays where it is, and its group waits.
local function dead_letter(cursor)
  local data = read(cursor)
  if not data then return end
  if redis.call('HLEN', dead) >= max_dead or (tonumber(redis.call('HGET', meta, 'dead')) or 0) > max_dead_bytes then
    stalled = 1
    return
  end
  local notes = redis.call('HMGET', group, 'about', 'reason:' .. cursor, 'gap:' .. cursor)
  local letter = string.format('%.0f\n', now) .. notes[1] .. '\n' .. notes[2] .. '\n' .. data
  redis.call('HSET', dead, group_name .. ' ' .. cursor, letter)
  redis.call('HINCRBY', meta, 'dead', #letter)
  if notes[3] then redis.call('HSET', group, 'gap', 1) end
  forget(cursor)
  dead_lettered = dead_lettered + 1
end

local function free(cursor)
  redis.call('HDEL', held, cursor)
  redis.call('ZADD', ready, number_of(cursor), cursor)
  freed = freed + 1
end

local function fail(cursor, reason, weight)
  free(cursor)
  redis.call('HSET', group, 'reason:' .. cursor, reason)
  if redis.call('HINCRBY', group, 'failures:' .. cursor, weight) >= max_failures then dead_letter(cursor) end
end

local function held_by(name)
  local all, own = redis.call('HGETALL', held), {}
  for i = 1, #all, 2 do
    if all[i + 1] == name then own[#own + 1] = all[i] end
  end
  table.sort(own, function(a, b) return number_of(a) < number_of(b) end)
  return own
end

-- Only the oldest is blamed: the others were waiting behind it.
local function remove(name, reason)
  for i, cursor in ipairs(held_by(name)) do
    if i == 1 and reason then fail(cursor, reason, 1) else free(cursor) end
  end
  redis.call('HDEL', members, name)
  redis.call('HDEL', group, 'turn:' .. name)
end

local function live_members()
  local all, live = redis.call('HGETALL', members), {}
  for i = 1, #all, 2 do
    local joined, heard = all[i + 1]:match('(%d+) (%d+)')
    if all[i] ~= member and tonumber(heard) + lease < now then
      remove(all[i], 'The consumer vanished before it acknowledged.')
    else
      live[all[i]] = {joined = tonumber(joined), heard = tonumber(heard)}
    end
  end
  return live
end

local function create_group(about, start)
  local oldest = start ~= 'now' and redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  local newest = redis.call('HMGET', meta, 'time', 'number')
  local after = oldest and moved(oldest[1], -1) or (newest[1] or '0') .. '-' .. (newest[2] or '0')
  redis.call('HSET', group, 'after', after, 'about', about)
  if start == 'resume' then redis.call('HSET', group, 'gap', 1) end -- Redis has lost the group
end

local function settle(about, start, leaving, acks)
  if redis.call('HEXISTS', group, 'after') == 0 then create_group(about, start) end
  for cursor in acks:gmatch('%S+') do forget(cursor) end
  for i = FIRST + 4, #ARGV, 3 do
    if redis.call('HGET', held, ARGV[i]) == member then fail(ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
  end
  local own = live_members()[member]
  if leaving == '1' then
    remove(member)
  else
    redis.call('HSET', members, member, string.format('%.0f %.0f', own and own.joined or now, now))
  end
end

local function deliver(cursor, data, failures, gap)
  redis.call('HSET', held, cursor, member)
  if gap then redis.call('HSET', group, 'gap:' .. cursor, 1) end
  deliveries[#deliveries + 1] = {cursor, data, failures, gap and 1 or 0}
end

local function deliver_again(cursor)
  local data = read(cursor)
  if not data then return end
  bytes_read = bytes_read + #data
  redis.call('ZREM', ready, cursor)
  local gap = redis.call('HDEL', group, 'gap') + redis.call('HEXISTS', group, 'gap:' .. cursor) > 0
  deliver(cursor, data, failures_of(cursor), gap)
end

-- The message must have one label of each set.
local function matches(entry, wanted)
  local labels = #wanted > 0 and entry[2][2]:match('^[^\n]*')
  for _, choices in ipairs(wanted) do
    local found = false
    for label in labels:gmatch('%S+') do found = found or choices[label] end
    if not found then return false end
  end
  return true
end

-- True if it stopped only so as not to hold Redis up.
local function deliver_new(count, wanted)
  local state = redis.call('HMGET', group, 'after', 'gap')
  local after, gap, entries_read, page = state[1], state[2], 0, nil
  local function may_go_on() return #deliveries < count and bytes_read < MAX_READ_BYTES and entries_read < MAX_READ end
  while may_go_on() do
    page = redis.call('XRANGE', stream, moved(after, 1), '+', 'COUNT', math.min(PAGE, count + entries_read))
    if #page == 0 then break end
    for _, entry in ipairs(page) do
      if not may_go_on() then break end
      gap = gap or number_of(entry[1]) ~= number_of(after) + 1
      after, entries_read, bytes_read = entry[1], entries_read + 1, bytes_read + #entry[2][2]
      if matches(entry, wanted) then
        deliver(after, data_of(entry), 0, gap)
        gap = false
      end
    end
  end
  if entries_read > 0 then
    redis.call('HSET', group, 'after', after)
    if gap then redis.call('HSET', group, 'gap', 1) else redis.call('HDEL', group, 'gap') end
  end
  return not may_go_on()
end

local function take(turn, count)
  local live, sharers = live_members(), 0
  if not live[member] then return end
  for name, other in pairs(live) do
    sharers = sharers + 1
    -- The other may be this member's dead forerunner, whose messages must come first.
    if name ~= member and other.heard < live[member].joined + SIGN_OF_LIFE and #held_by(name) > 0 then return end
  end

  -- A turn that is asked for again gets the same messages, because the reply may have been lost.
  local last_turn, last_cursors = (redis.call('HGET', group, 'turn:' .. member) or '-1 '):match('(%S+) (.*)')
  if turn < tonumber(last_turn) then return end
  for cursor in (turn == tonumber(last_turn) and last_cursors or ''):gmatch('%S+') do
    if redis.call('HGET', held, cursor) == member then deliver_again(cursor) end
  end
  if #deliveries > 0 then return end

  for _, cursor in ipairs(redis.call('ZRANGE', ready, 0, count - 1)) do
    if stalled == 1 or bytes_read >= MAX_READ_BYTES then break end
    if failures_of(cursor) >= max_failures then dead_letter(cursor) else deliver_again(cursor) end
  end
  local unfinished = stalled == 0
  if redis.call('ZCARD', ready) == 0 then
    local wanted = {}
    for i = FIRST + 2, #ARGV do
      wanted[#wanted + 1] = {}
      for label in ARGV[i]:gmatch('%S+') do wanted[#wanted][label] = true end
    end
    local backlog = (tonumber(redis.call('HGET', meta, 'number')) or 0) - number_of(redis.call('HGET', group, 'after'))
    unfinished = deliver_new(math.min(count, #deliveries + math.max(1, math.ceil(backlog / sharers))), wanted)
  end

  local cursors = {}
  for i, delivery in ipairs(deliveries) do cursors[i] = delivery[1] end
  if #cursors > 0 then redis.call('HSET', group, 'turn:' .. member, turn .. ' ' .. table.concat(cursors, ' ')) end
  return unfinished
end

local unfinished
if operation == 'settle' then
  settle(unpack(ARGV, FIRST, FIRST + 3))
  for _, key in ipairs({group, held, ready, members}) do redis.call('EXPIRE', key, GROUP_LIFETIME) end
else
  unfinished = take(tonumber(ARGV[FIRST]), tonumber(ARGV[FIRST + 1]))
end
return {freed, dead_lettered, stalled, unfinished and 1 or 0, deliveries}
