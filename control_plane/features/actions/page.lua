-- Drops the journal's page that has been stored, and gives the next. Until it is dropped, a page keeps its name and its
-- entries, so that storing it a second time can be recognised.
-- KEYS: the journal, the current page.  ARGV: the stored page's name, a name for a new page, the most entries in one.
-- Returns {name, entries}, or {} if the journal is empty.
local page = redis.call('HMGET', KEYS[2], 'name', 'length')
local name, length = page[1], tonumber(page[2] or 0)
if name == ARGV[1] then
  redis.call('LTRIM', KEYS[1], length, -1)
  redis.call('DEL', KEYS[2])
  return {}
end
if not name then
  name, length = ARGV[2], math.min(redis.call('LLEN', KEYS[1]), tonumber(ARGV[3]))
  if length == 0 then return {} end
  redis.call('HSET', KEYS[2], 'name', name, 'length', length)
end
return {name, redis.call('LRANGE', KEYS[1], 0, length - 1)}
