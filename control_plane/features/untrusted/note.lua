-- Notes a run's new marks and the values that it sent and received, and says which of some others it trusts.
-- What must never be forgotten is in the run's own sets. The rest is in two generations that the agent's runs share.
-- KEYS: the run's marks, its own values, the agent's newer values, its older ones.
-- ARGV: the seconds that values last, and that marks do; the size of a run's set, and of a generation; whether the run
--   overflows; stored, sent, trusted, approved and asked, each as names joined together; then each new mark.
--   A trusted value has two names.  Returns 1 or 0 for each of asked.
local marks, own, newer, older = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local lifetime, own_size, generation = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4])
local NAME, CLOSED = 12, 'closed'

local function each(names, step, visit)
  for start = 1, #names, step do visit(names:sub(start, start + NAME - 1), names:sub(start + NAME, start + step - 1)) end
end

local function has(name)
  return redis.call('SISMEMBER', newer, name) == 1 or redis.call('SISMEMBER', own, name) == 1
    or redis.call('SISMEMBER', older, name) == 1
end

local function keep(name)
  return redis.call('SCARD', own) < own_size and redis.call('SADD', own, name)
end

if redis.call('SCARD', newer) >= generation then
  redis.call('UNLINK', older)
  redis.call('RENAME', newer, older)
end

if ARGV[5] == '1' then redis.call('SADD', own, CLOSED) end
each(ARGV[6], NAME, function(name) if not keep(name) then redis.call('SADD', own, CLOSED) end end)
each(ARGV[7], NAME, function(name) redis.call('SADD', newer, name) end)
if redis.call('SISMEMBER', own, CLOSED) == 0 then
  each(ARGV[8], 2 * NAME, function(name, as_sent) if not has(as_sent) then redis.call('SADD', newer, name) end end)
end
each(ARGV[9], NAME, function(name) if not keep(name) then redis.call('SADD', newer, name) end end)

local answers = {}
each(ARGV[10], NAME, function(name) answers[#answers + 1] = has(name) and 1 or 0 end)
for position = 11, #ARGV do redis.call('SADD', marks, ARGV[position]) end
redis.call('EXPIRE', marks, ARGV[2])
redis.call('EXPIRE', own, lifetime)
redis.call('EXPIRE', newer, lifetime)
return answers
