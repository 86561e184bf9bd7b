-- Sets a mark, unless it has a value other than the one that is to be replaced.
-- KEYS: the mark.  ARGV: its value, the value to replace, its lifetime in seconds.  Returns the value that stood, or ''.
local standing = redis.call('GET', KEYS[1])
if standing and standing ~= ARGV[2] then return standing end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[3])
return ''
