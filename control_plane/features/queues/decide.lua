-- Removes a dead letter, and may give it back to its group with a clean record. Returns 0 if there is no such letter.
local meta, dead, group, ready = unpack(KEYS)
local field, cursor, retry = ARGV[1], ARGV[2], ARGV[3] == '1'

local letter = redis.call('HGET', dead, field)
if not letter then return 0 end
if retry then
  local _, header_end = letter:find('^[^\n]*\n[^\n]*\n[^\n]*\n')
  redis.call('HSET', group, 'copy:' .. cursor, letter:sub(header_end + 1))
  redis.call('ZADD', ready, cursor:match('%d+$'), cursor)
end
redis.call('HDEL', dead, field)
redis.call('HINCRBY', meta, 'dead', -#letter)
return 1
