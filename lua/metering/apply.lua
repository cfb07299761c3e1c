#!lua
-- Sets each pool's terms, refills included, unless Redis already holds that version or a newer one. The values are
-- absolute, so applying a change twice is harmless. Counters are left alone. Empty terms have a pool forgotten.
-- KEYS: head, entries. ARGV: expected head, nonce, then a pool's id and its terms per change.
-- Returns one of "applied", "stale", "absent", "forgotten" per change.
local head = require("lib/head")
local entries = require("metering/entries")

local key = KEYS[2]

local function version(terms)
  return tonumber(string.match(terms, "^%d+")) or 0
end

local diverged = head.diverged()
if diverged then
  return diverged
end

entries.open()
local tags = {}
for n = 3, #ARGV, 2 do
  local pool, terms, tag = ARGV[n], ARGV[n + 1], "applied"
  local held = redis.call("HGET", key, "t" .. pool)
  if terms == "" then
    redis.call("HDEL", key, "t" .. pool, "c" .. pool)
    tag = "forgotten"
  elseif not held then
    tag = "absent"
  elseif version(held) >= version(terms) then
    tag = "stale"
  else
    redis.call("HSET", key, "t" .. pool, terms)
  end
  tags[#tags + 1] = tag
end
return head.answer(tags)
