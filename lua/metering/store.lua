#!lua
-- Sets the entries that a turn has loaded or changed. The values are absolute.
-- KEYS: head, entries. ARGV: expected head, nonce, "add" or, when Redis is full, "replace", then fields and their values.
-- Returns "stored".
local head = require("lib/head")
local entries = require("metering/entries")

local key, adding = KEYS[2], ARGV[3] == "add"
-- An even number, and well below what unpack can take.
local AT_ONCE = 4000

local diverged = head.diverged()
if diverged then
  return diverged
end

entries.open()
if adding then
  for first = 4, #ARGV, AT_ONCE do
    redis.call("HSET", key, unpack(ARGV, first, math.min(first + AT_ONCE - 1, #ARGV)))
  end
else
  for n = 4, #ARGV, 2 do
    if redis.call("HEXISTS", key, ARGV[n]) == 1 then
      redis.call("HSET", key, ARGV[n], ARGV[n + 1])
    end
  end
end
return head.answer("stored")
