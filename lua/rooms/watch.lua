#!lua
-- A round of the sweep: advances a shard's health token, and in some of its rooms enrols new waiters and lists the
-- silent. Removes nobody. It is refused when Redis is full, exactly as heartbeats are.
-- KEYS: the shard's witness, then each room's heartbeats.
-- ARGV: expected token, nonce, and a JSON list with {room, set, absent_seconds, empty, enrol, reached} for each room.
-- Returns whether the token was the expected one, the new token, this run of Redis, whether a process has left word
-- that it refused polls, and for each room {room, absent_seconds, reached, set, ms until somebody may be silent, the silent}.
local beats = require("rooms/beats")

local witness, expected, nonce, looks = KEYS[1], tonumber(ARGV[1]), ARGV[2], cjson.decode(ARGV[3])
local held, now = beats.witnessed(beats.TOKEN), beats.now_ms()
local matched = held == expected and held ~= 0
-- Twice the longest absent_seconds, within which every room with a waiter is looked at.
local KEEP_SECONDS = 2 * 86400

-- A restart or a failover could lose the heartbeats since the last round and keep its token. Either changes the run id.
local server = redis.pcall("INFO", "server")
local run = type(server) == "string" and string.match(server, "run_id:(%x+)") or ""

-- Minted here, so that not even a second delivery of this call repeats a token. Bits 32 to 51 are Redis's clock in
-- seconds, from which weir.record_round tells that it has jumped.
local minted = redis.sha1hex(nonce .. ":" .. table.concat(redis.call("TIME"), ":"))
local token = 2 ^ 52 + math.floor(now / 1000) % 2 ^ 20 * 2 ^ 32
  + tonumber(string.sub(minted, 1, 4), 16) * 2 ^ 16 + tonumber(string.sub(minted, 5, 8), 16)

if not matched then
  redis.call("UNLINK", witness)
end
redis.call("HSET", witness, beats.TOKEN, token)
redis.call("EXPIRE", witness, KEEP_SECONDS)
local refused = redis.call("HDEL", witness, beats.REFUSED)

local found, room_for_silent = {}, 500
for n, look in ipairs(looks) do
  local key, room, absent_ms = KEYS[n + 1], string.format("%d", look.room), look.absent_seconds * 1000
  local set, quiet_ms, silent = look.set, absent_ms, {}
  if look.empty then
    set = 0
    beats.disown(room)
    redis.call("UNLINK", key)
  else
    if set == 0 or beats.set_of(key, room) ~= set then
      set = token
      redis.call("UNLINK", key)
      redis.call("ZADD", key, set, beats.COUNT)
      redis.call("HSET", witness, room, set, room .. ":set", set)
    end
    redis.call("EXPIRE", key, KEEP_SECONDS)
    beats.stamp(key, room, "NX", look.enrol, 1)
    local oldest = tonumber(redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2])
    quiet_ms = math.max(0, math.min(absent_ms, oldest + absent_ms - now))
    if quiet_ms == 0 and room_for_silent > 0 then
      silent = redis.call("ZRANGE", key, "-inf", now - absent_ms, "BYSCORE", "LIMIT", 0, room_for_silent)
      room_for_silent = room_for_silent - #silent
    end
  end
  found[n] = { look.room, look.absent_seconds, look.reached, set, quiet_ms, silent }
end
return { matched and 1 or 0, token, run, refused, found }
