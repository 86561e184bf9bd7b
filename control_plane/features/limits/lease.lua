-- Serves requests in turn. Each gets a lease on every limit that it names, or on none. A script cannot roll back, so
-- everything is checked before it is taken.
--
-- KEYS: for each limit of each request, three keys.
--       A hash of `taken`, `spent`, and each open lease's size by its id.
--       For a rate, a sorted set of each lease's id by the time at which it stops counting.
--       For a rate that has lately refused someone, a hash of what each agent holds and wants. See `room_for`.
-- ARGV: for each request: lease id ("agent/..."), waiting calls, the lease's life in ms and the number of limits. Then
--       for each limit: kind, size, amount a call, demand, and the window in ms (rate), the period's end in ms (period)
--       or how long an idle counter is kept in ms (run).
-- Returns for each request {0, granted...}, or {the refusing limit's position, ms until it has room, 1 if the next
-- permits are kept for this agent}.

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)

-- Redis would read a large Lua number as 1e+15.
local function whole(number) return string.format('%.0f', number) end

local function agent_of(id) return string.match(id, '^([^/]*)/') or '' end

local function release_lapsed(limit)
  local freed = 0
  for _, lease in ipairs(redis.call('ZRANGEBYSCORE', limit.lapses, '-inf', whole(now - 1))) do
    local size = tonumber(redis.call('HGET', limit.counter, lease) or 0)
    freed = freed + size
    if limit.contended and size > 0 then
      redis.call('HINCRBY', limit.shares, 'held/' .. agent_of(lease), whole(-size))
    end
    redis.call('HDEL', limit.counter, lease, 'settled:' .. lease)
    redis.call('ZREM', limit.lapses, lease)
  end
  if freed > 0 then redis.call('HINCRBY', limit.counter, 'taken', whole(-freed)) end
end

local function wait_for_room(limit)
  if limit.kind == 'run' then return 0 end
  if limit.kind == 'period' then return math.max(1, limit.time - now) end
  local first = redis.call('ZRANGEBYSCORE', limit.lapses, '-inf', '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  return first[2] and tonumber(first[2]) - now + 1 or limit.time
end

-- Fair shares of a rate. They only ever lower what is left, so they cannot let a limit be exceeded.
--
-- The fields are NAME/AGENT. `held` is what the agent's leases count for. An agent that was refused also has `lapses`,
-- when its claim to a share lapses unless it asks again; `refused`, its calls in this window; and `peak` and `earlier`,
-- the most that it held and was refused together, in this window and the last.

local function read_agents(limit)
  local agents, stored = {}, redis.call('HGETALL', limit.shares)
  for i = 1, #stored, 2 do
    local field, name = string.match(stored[i], '^(%a+)/(.*)$')
    if field then
      agents[name] = agents[name] or {held = 0, lapses = 0, refused = 0, peak = 0, earlier = 0}
      agents[name][field] = tonumber(stored[i + 1])
    end
  end
  return agents
end

-- Counts `held` afresh from the leases, so that a limit with room keeps no such count and a wrong one does not last.
local function start_window(limit)
  for name, agent in pairs(read_agents(limit)) do
    redis.call('HDEL', limit.shares, 'held/' .. name, 'refused/' .. name, 'peak/' .. name)
    if agent.lapses < now then
      redis.call('HDEL', limit.shares, 'lapses/' .. name, 'earlier/' .. name)
    else
      redis.call('HSET', limit.shares, 'earlier/' .. name, whole(agent.peak))
    end
  end
  local held = {}
  for _, lease in ipairs(redis.call('ZRANGE', limit.lapses, 0, -1)) do
    local name = agent_of(lease)
    held[name] = (held[name] or 0) + tonumber(redis.call('HGET', limit.counter, lease) or 0)
  end
  for name, size in pairs(held) do redis.call('HSET', limit.shares, 'held/' .. name, whole(size)) end
  redis.call('HSET', limit.shares, 'ends', whole(now + limit.time))
end

-- What `name` may take, and what it lacks of its share. Shares are max-min fair: each agent has what it wants, up to
-- an equal part of what the more modest ones leave. An agent goes past its share only with what no other lacks.
local function room_for(name, limit)
  local agents, by_want = read_agents(limit), {}
  for _, agent in pairs(agents) do
    local claimed = agent.lapses >= now and math.ceil(1.25 * math.max(agent.peak, agent.earlier)) or 0
    agent.wants = math.max(agent.held, claimed)
    by_want[#by_want + 1] = agent
  end
  table.sort(by_want, function(a, b) return a.wants < b.wants end)
  local unshared, lacking, level = limit.size, 0, nil
  for i, agent in ipairs(by_want) do
    local equal = math.floor(unshared / (#by_want - i + 1))
    if not level and agent.wants > equal then level = equal end
    local share = level or agent.wants
    unshared, agent.lacks = unshared - share, math.max(0, share - agent.held)
    lacking = lacking + agent.lacks
  end
  local own = agents[name] and agents[name].lacks or 0
  return math.max(math.min(limit.left, own), limit.left - (lacking - own)), own
end

local function note_asking(name, limit, life, granted, refused)
  local lapses = now + life + 1.1 * limit.time -- so that a caller who waits as long as it was told finds its share
  local held = redis.call('HINCRBY', limit.shares, 'held/' .. name, whole(granted))
  local claim = redis.call('HMGET', limit.shares, 'lapses/' .. name, 'peak/' .. name)
  if refused == 0 and tonumber(claim[1] or 0) < now then return end
  local wanted = held + redis.call('HINCRBY', limit.shares, 'refused/' .. name, whole(refused))
  local peak = math.max(wanted, tonumber(claim[2] or 0))
  redis.call('HSET', limit.shares, 'lapses/' .. name, whole(lapses), 'peak/' .. name, whole(peak))
  if refused > 0 then redis.call('PEXPIREAT', limit.shares, whole(lapses)) end
end

local function lease(id, waiting, life, limits)
  local name, calls, refusal = agent_of(id), waiting, nil
  for _, limit in ipairs(limits) do
    -- The period ended on the way here, or this request has been served already: the sidecar asks anew.
    if limit.kind == 'period' and limit.time <= now then return {0} end
    if redis.call('HEXISTS', limit.counter, id) == 1 then return {0} end
  end
  for i, limit in ipairs(limits) do
    if limit.kind == 'rate' then
      local ends = redis.call('HGET', limit.shares, 'ends')
      limit.contended = ends and true
      release_lapsed(limit)
      if ends and tonumber(ends) <= now then start_window(limit) end
    end
    limit.left = limit.size - tonumber(redis.call('HGET', limit.counter, 'taken') or 0)
    limit.room = limit.contended and room_for(name, limit) or limit.left
    if limit.room < limit.amount then
      local is_next = 0
      if limit.kind == 'rate' then
        if not limit.contended then start_window(limit) end
        note_asking(name, limit, life, 0, waiting * limit.amount)
        local _, lacks = room_for(name, limit)
        is_next = lacks >= limit.amount and 1 or 0
      end
      -- Of several, name the one that takes longest to have room.
      local wait = wait_for_room(limit)
      if not refusal or wait == 0 or (refusal[2] ~= 0 and wait > refusal[2]) then refusal = {i, wait, is_next} end
    end
    calls = math.min(calls, math.floor(limit.room / limit.amount))
  end
  if refusal then return refusal end

  local reply = {0}
  for i, limit in ipairs(limits) do
    -- Beyond the calls that wait, a lease holds a small share of what is left, and so shrinks as the limit nears.
    local ahead = math.min(limit.demand, limit.room / (limit.kind == 'rate' and 20 or 100))
    if limit.kind == 'period' and limit.time - now < life then ahead = 0 end
    local granted = math.max(calls, math.floor(ahead / limit.amount)) * limit.amount
    redis.call('HSET', limit.counter, id, whole(granted))
    redis.call('HINCRBY', limit.counter, 'taken', whole(granted))
    if limit.kind == 'rate' then
      -- A permit may be spent at the very end of its lease, and so counts until a whole window after that.
      redis.call('ZADD', limit.lapses, whole(now + life + limit.time), id)
      redis.call('PEXPIRE', limit.counter, whole(limit.time + 60000))
      redis.call('PEXPIRE', limit.lapses, whole(limit.time + 60000))
      if limit.contended then note_asking(name, limit, life, granted, 0) end
    else
      redis.call(limit.kind == 'period' and 'PEXPIREAT' or 'PEXPIRE', limit.counter, whole(limit.time))
    end
    reply[i + 1] = granted
  end
  return reply
end

local replies, at, key = {}, 0, 0
while at < #ARGV do
  local id, waiting, life, limits = ARGV[at + 1], tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3]), {}
  local count = tonumber(ARGV[at + 4])
  at = at + 4
  for i = 1, count do
    limits[i] = {
      counter = KEYS[key + 1], lapses = KEYS[key + 2], shares = KEYS[key + 3], kind = ARGV[at + 1],
      size = tonumber(ARGV[at + 2]), amount = tonumber(ARGV[at + 3]), demand = tonumber(ARGV[at + 4]),
      time = tonumber(ARGV[at + 5]),
    }
    at, key = at + 5, key + 3
  end
  replies[#replies + 1] = lease(id, waiting, life, limits)
end
return replies
