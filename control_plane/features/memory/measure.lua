-- Measures keys that share a tag.
-- ARGV: the length past which a claim's outcome is large.
-- Returns for each key: its bytes (0 if it does not exist), its time to live in ms, and 1 if it has a large outcome.
local SAMPLES = 1000
local reply = {}
for i, key in ipairs(KEYS) do
  local life, bytes, large = redis.call('PTTL', key), 0, 0
  if life ~= -2 then
    -- A server with no MEMORY command still has its keys counted.
    bytes = tonumber(redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', SAMPLES)) or 1024
    if redis.call('TYPE', key).ok == 'hash' and redis.call('HSTRLEN', key, 'outcome') > tonumber(ARGV[1]) then large = 1 end
  end
  reply[3 * i - 2], reply[3 * i - 1], reply[3 * i] = bytes, life, large
end
return reply
