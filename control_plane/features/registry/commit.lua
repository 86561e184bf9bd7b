-- Makes a version current, unless another has become current since it was prepared.
-- KEYS: head, versions, parts.
-- ARGV: the head that it was prepared on ('' for none), the new head, its number, the number of the version to forget,
--       then pairs of a part's digest and its document ('' for a part that no kept version uses).
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
for i = 5, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[3], ARGV[i]) else redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1]) end
end
redis.call('HSET', KEYS[2], ARGV[3], ARGV[2])
redis.call('SET', KEYS[1], ARGV[2])
redis.call('HDEL', KEYS[2], ARGV[4])
return 1
