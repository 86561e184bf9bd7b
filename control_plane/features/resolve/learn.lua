-- Adds one example to a capability's, and drops those that have expired. Repeating it changes nothing but an expiry.
-- KEYS[1]: an agent's examples: for each capability, a JSON list of [intent, verdict, expires], oldest first.
-- ARGV: capability, lifetime in seconds, the most examples to keep, intent, verdict. The last two may be left out.
-- Returns 1 if the examples have changed in a way that affects ranking.
local capability, lifetime, most, intent, verdict = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4], ARGV[5]
local now = tonumber(redis.call('TIME')[1])

local kept, changed, known = {}, false, nil
for _, example in ipairs(cjson.decode(redis.call('HGET', KEYS[1], capability) or '[]')) do
  if example[3] <= now then
    changed = true
  elseif example[1] == intent then
    known = example[2]
  else
    table.insert(kept, example)
  end
end

if intent then
  -- Feedback outranks use, which may be reported after it.
  if verdict == 'used' and known then verdict = known end
  changed = changed or verdict ~= known
  table.insert(kept, {intent, verdict, now + lifetime})
end

if #kept > most then
  local oldest = 1
  for position = #kept, 1, -1 do
    if kept[position][2] == 'used' then oldest = position end
  end
  table.remove(kept, oldest)
end

if #kept == 0 then
  redis.call('HDEL', KEYS[1], capability)
else
  redis.call('HSET', KEYS[1], capability, cjson.encode(kept))
end
if intent then redis.call('EXPIRE', KEYS[1], lifetime) end
return changed and 1 or 0
