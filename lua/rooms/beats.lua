-- A room's heartbeats are one sorted set: each waiter's serial, scored by when it was last heard.
--
-- Its shard's witness, a hash that is always KEYS[1], vouches for it. Each write to the set raises a count that both
-- hold, so a set that was lost or rolled back disagrees with the witness. The witness has a health token that Postgres
-- holds too. So one check a second covers every room of the shard.
local beats = {}

-- In the set, the count is a member's score, which starts beyond any time.
beats.COUNT = "token"
beats.TOKEN = "token"
beats.REFUSED = "refused"

function beats.now_ms()
  local time = redis.call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A reply as a number, or 0 if there was none or the key is of another type.
local function number(reply)
  return type(reply) == "string" and tonumber(reply) or 0
end

function beats.witnessed(field)
  return number(redis.pcall("HGET", KEYS[1], field))
end

-- The number that names a room's set, or 0 if there is none that the witness vouches for.
function beats.set_of(key, room)
  local count = beats.witnessed(room)
  return count ~= 0 and count == number(redis.pcall("ZSCORE", key, beats.COUNT)) and beats.witnessed(room .. ":set") or 0
end

function beats.disown(room)
  redis.pcall("HDEL", KEYS[1], room, room .. ":set")
end

-- Scores the serials in a list, from `first` on, with this moment. `only` is "XX" to update and "NX" to add.
-- A call has at most 500 serials, far below what unpack can take.
function beats.stamp(key, room, only, serials, first)
  local now, pairs_of = string.format("%d", beats.now_ms()), {}
  for n = first, #serials do
    pairs_of[#pairs_of + 1] = now
    pairs_of[#pairs_of + 1] = serials[n]
  end
  if #pairs_of > 0 then
    redis.call("HINCRBY", KEYS[1], room, 1)
    redis.call("ZADD", key, only, unpack(pairs_of))
    redis.call("ZINCRBY", key, 1, beats.COUNT)
  end
end

return beats
