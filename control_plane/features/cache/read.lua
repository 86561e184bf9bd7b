-- Reads the writes logged after a cursor, and those that are open, at one instant.
-- KEYS: as in announce.lua.  ARGV: the cursor, which is the id of the last entry read, and the most entries to read.
-- Returns {1 if entries were missed, the new cursor, logged writes, open writes}.

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local open = redis.call('ZRANGEBYSCORE', KEYS[2], now, '+inf')

-- Redis trims a stream, or comes back without it, silently. The cursor's own entry is the proof that nothing is gone.
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])
if #entries == 0 or entries[1][1] ~= ARGV[1] or #entries == tonumber(ARGV[2]) then
  local newest = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
  return {1, newest and newest[1] or redis.call('XADD', KEYS[1], '*', 'write', ''), {}, open}
end

local logged = {}
for i = 2, #entries do logged[i - 1] = entries[i][2][2] end
return {0, entries[#entries][1], logged, open}
