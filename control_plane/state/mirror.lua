-- Sets or removes one field of a mirrored hash, and stamps the change.
-- KEYS: the hash; the stamp of each field's last change, which outlives the field's removal.
-- ARGV: the field; its value ('' removes it); the stamp of a lost change that is being put back ('' for a new change);
--       and optionally the value that the field must have ('' for none).
-- Returns 1 if it set or removed the field.
local values, stamps, field, value = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local held = redis.call('HGET', values, field)
local last, stamp = tonumber(redis.call('HGET', stamps, field) or (held and 1 or 0)), tonumber(ARGV[3])
if (stamp and stamp <= last) or (ARGV[4] and ARGV[4] ~= (held or '')) then return 0 end
if not stamp then
  if value == '' and not held then return 0 end
  local clock = redis.call('TIME')
  stamp = math.max(clock[1] * 1000000 + clock[2], last + 1)
end

redis.call('HSET', stamps, field, string.format('%.0f', stamp))
redis.call('HSET', values, '', '') -- never removed, which tells a hash that was emptied from one that was lost
if value == '' then redis.call('HDEL', values, field) else redis.call('HSET', values, field, value) end
return 1
