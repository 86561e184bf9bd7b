-- Replaces a value unless it has changed, and keeps its expiry.
-- KEYS: a string or a hash.  ARGV: the old value ('' for none), the new one, and a hash's field.  Returns 1 if it did.
if ARGV[3] then
  if (redis.call('HGET', KEYS[1], ARGV[3]) or '') ~= ARGV[1] then return 0 end
  redis.call('HSET', KEYS[1], ARGV[3], ARGV[2])
else
  if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
  redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
end
return 1
