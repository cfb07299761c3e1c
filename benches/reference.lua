-- R's one call a request: checks a line's daily limit, and spends its own pool and then its family's.
-- KEYS: the line. ARGV: the day, the amount. Returns what came from each pool, and what the line has left.
local line, day, amount = KEYS[1], ARGV[1], tonumber(ARGV[2])
local left, limit, used, family = unpack(redis.call("HMGET", line, "left", "daily_limit", day, "family"))

local allowed = math.max(0, math.min(amount, limit - (used or 0)))
local own, shared = math.min(allowed, left), 0
if own < allowed then
  shared = math.min(allowed - own, redis.call("GET", family))
  redis.call("DECRBY", family, shared)
end
redis.call("HSET", line, "left", left - own, day, (used or 0) + own + shared)
return { own, shared, left - own }
