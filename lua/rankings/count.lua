#!lua flags=no-writes
-- Counts the items of a live day, apart from some.
-- KEYS: day. ARGV: build, oldest version, newest version, then the items to leave out.
-- Returns nil unless the day holds one of those versions of the build.
local day = require("rankings/day")

local key = KEYS[1]
local version = day.version(key, ARGV[1])
if not version or version < tonumber(ARGV[2]) or version > tonumber(ARGV[3]) then
  return nil
end

local total = redis.call("ZCARD", key) - 1
for n = 4, #ARGV do
  total = total - (redis.call("ZSCORE", key, ARGV[n]) and 1 or 0)
end
return total
