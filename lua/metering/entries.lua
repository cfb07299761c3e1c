-- A lane's entries are one hash, KEYS[2]. It has each pool's terms under "t" and its id, its counters under "c" and its
-- id, and a copy of the head, so that one HMGET reads entries together with the proof that they are current.
-- Redis interprets nothing but the version that terms start with. src/metering/cache.rs has the rest.
local head = require("lib/head")

local entries = {}

local DAY_SECONDS = 86400

-- Advances the head. Entries that were not written under the expected one are dropped. So are all of them once a day,
-- which is what rids Redis of pools that are no longer used. UNLINK frees them in the background, as expiry would not.
function entries.open()
  local key = KEYS[2]
  local current = redis.pcall("HGET", key, "head") == ARGV[1] and redis.call("TTL", key) > DAY_SECONDS
  head.advance()
  if not current then
    redis.call("UNLINK", key)
  end
  -- This comes before any entry, so that a script that fails midway leaves none that the old head vouches for.
  redis.call("HSET", key, "head", head.held())
  if not current then
    redis.call("EXPIRE", key, 2 * DAY_SECONDS)
  end
end

return entries
