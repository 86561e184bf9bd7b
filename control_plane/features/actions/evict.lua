-- Replaces the outcomes of done claims with shorter ones. A claim that has been taken again since is left alone.
-- KEYS: the claims.  ARGV: for each, its token and its new outcome.
for i, claim in ipairs(KEYS) do
  local held = redis.call('HMGET', claim, 'token', 'state')
  if held[1] == ARGV[2 * i - 1] and held[2] == 'done' then redis.call('HSET', claim, 'outcome', ARGV[2 * i]) end
end
