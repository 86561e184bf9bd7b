-- Opens or updates a notice. A new one also joins the webhook's queue, if there is a webhook.
-- KEYS: the notices, the queue, the ids of the notices that are limited together with this one.
-- ARGV: id, notice, its time or '' for no webhook, and how many of those may be open, or 0 for no limit.
-- Returns 1 if it is new, 0 if it was updated, and -1 if too many are open.
local notices, queue, theirs, id, most = KEYS[1], KEYS[2], KEYS[3], ARGV[1], tonumber(ARGV[4])
if most > 0 and redis.call('HEXISTS', notices, id) == 0 then
  for _, opened in ipairs(redis.call('SMEMBERS', theirs)) do
    if redis.call('HEXISTS', notices, opened) == 0 then redis.call('SREM', theirs, opened) end
  end
  if redis.call('SCARD', theirs) >= most then return -1 end
  redis.call('SADD', theirs, id)
end
local is_new = redis.call('HSET', notices, id, ARGV[2])
if is_new == 1 and ARGV[3] ~= '' then redis.call('ZADD', queue, ARGV[3], id) end
return is_new
