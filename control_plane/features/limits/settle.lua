-- Ends leases and gives back what was not used. Settling a lease again, or one that has lapsed, changes nothing.
-- KEYS: for each lease, its limit's three keys, as in lease.lua.  ARGV: for each lease, its id and its use.

local function whole(number) return string.format('%.0f', number) end

for i = 1, #KEYS / 3 do
  local counter, lapses, shares, id = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i], ARGV[2 * i - 1]
  local size = tonumber(redis.call('HGET', counter, id) or 0)
  if size > 0 and redis.call('HEXISTS', counter, 'settled:' .. id) == 0 then
    local used = math.min(size, tonumber(ARGV[2 * i]))
    if used < size then
      redis.call('HINCRBY', counter, 'taken', whole(used - size))
      local held = 'held/' .. (string.match(id, '^([^/]*)/') or '')
      if redis.call('HEXISTS', shares, held) == 1 then redis.call('HINCRBY', shares, held, whole(used - size)) end
    end
    if not redis.call('ZSCORE', lapses, id) then
      redis.call('HINCRBY', counter, 'spent', whole(used))
      redis.call('HDEL', counter, id)
    elseif used > 0 then
      -- A rate's spent permits go on counting until the lease lapses.
      redis.call('HSET', counter, id, whole(used), 'settled:' .. id, 1)
    else
      redis.call('HDEL', counter, id)
      redis.call('ZREM', lapses, id)
    end
  end
end
return 0
