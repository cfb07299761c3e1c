#!lua
-- Leaves word for a shard's next round that polls were refused. A witness without a token postpones the sweep anyway.
-- KEYS: the shard's witness.
local beats = require("rooms/beats")

if beats.witnessed(beats.TOKEN) ~= 0 then
  redis.call("HSET", KEYS[1], beats.REFUSED, 1)
end
return "noted"
