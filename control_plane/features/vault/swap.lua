-- Replaces a value unless it has changed. Returns 1 if it did.
-- KEYS: a string or a hash.  ARGV: the old value and the new one ('' for none), a string's new expiry in milliseconds
-- since 1970 ('' keeps the one that it has), and a hash's field.
local key, old, new, expires, field = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
if field then
  if (redis.call('HGET', key, field) or '') ~= old then return 0 end
  if new == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, new) end
else
  if (redis.call('GET', key) or '') ~= old then return 0 end
  if expires == '' then redis.call('SET', key, new, 'KEEPTTL') else redis.call('SET', key, new, 'PXAT', expires) end
end
return 1
