#!lua
-- Finds the waiters who have no entry, and gives them one.
-- KEYS: the shard's witness, the room's heartbeats. ARGV: room, then serials.
-- Returns the number that names the set, and those serials. A set that is not trusted is left for a round to replace.
local beats = require("rooms/beats")

local key, room = KEYS[2], ARGV[1]
local set, missing = beats.set_of(key, room), {}
if set ~= 0 and #ARGV > 1 then
  for n, score in ipairs(redis.call("ZMSCORE", key, unpack(ARGV, 2))) do
    if not score then
      missing[#missing + 1] = ARGV[n + 1]
    end
  end
  beats.stamp(key, room, "NX", missing, 1)
end
return { set, missing }
