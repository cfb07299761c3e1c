#!lua flags=no-writes
-- Compares a page of a live day with Postgres's. A day that is absent has no differences.
-- KEYS: head, day. ARGV: expected head, nonce, then the JSON of weir.audit_day.
-- Returns up to 100 differences, each an item, Redis's value and Postgres's.
local head = require("lib/head")
local day = require("rankings/day")

local diverged = head.diverged()
if diverged then
  return diverged
end

local key, page, differences = KEYS[2], cjson.decode(ARGV[3]), {}
if day.version(key, head.generation .. page.build) ~= page.version then
  return head.answer(differences)
end

for n, item in ipairs(page.items) do
  local held, expected = redis.call("ZSCORE", key, item), page.scores[n]
  local right = held and -held == tonumber(expected) and expected ~= "0" or not held and expected == "0"
  if not right and #differences < 100 then
    differences[#differences + 1] = { item, held and string.format("%.17g", -held) or "absent", expected }
  end
end
return head.answer(differences)
