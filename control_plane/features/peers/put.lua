-- Writes an entry if it has the expected version. Returns {verdict, version}.
local state, receipt = unpack(KEYS)
local key, expected, value, max_keys, lifetime = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]

local earlier = redis.call('GET', receipt)
if earlier then return {'written', tonumber(earlier)} end
local version = redis.call('HGET', state, 'version:' .. key) or '0'
if version ~= expected then return {'conflict', tonumber(version)} end
if version == '0' and redis.call('HLEN', state) >= 2 * max_keys then return {'full', 0} end

version = redis.call('HINCRBY', state, 'version:' .. key, 1)
redis.call('HSET', state, 'value:' .. key, value)
redis.call('EXPIRE', state, lifetime)
redis.call('SET', receipt, version, 'EX', 60)
return {'written', version}
