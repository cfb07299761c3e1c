#!lua
-- Records heartbeats. A waiter without an entry needs none yet: its time starts when a round enrols it.
-- KEYS: the shard's witness, the room's heartbeats. ARGV: room, then serials.
local beats = require("rooms/beats")

local key, room = KEYS[2], ARGV[1]
if beats.set_of(key, room) ~= 0 then
  beats.stamp(key, room, "XX", ARGV, 2)
else
  -- These heartbeats are lost, so the set must not be trusted even if it comes back.
  beats.disown(room)
end
return "heard"
