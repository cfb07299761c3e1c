-- A lane's head: the proof that Redis holds exactly what Postgres last committed.
-- Every script of a turn takes the head's key as KEYS[1], the expected head as ARGV[1] and a nonce as ARGV[2],
-- and answers {"diverged", head found} or {"ok", head now held, result}.
-- A head is a 16-character generation followed by a 24-character token.
local head = {}

-- The head that Redis holds, or "" if it is missing or of the wrong type.
function head.read()
  return redis.call("MGET", KEYS[1])[1] or ""
end

-- The answer to give if Redis doesn't hold the expected head, else nil.
function head.diverged()
  local found = head.read()
  if found ~= ARGV[1] then
    return { "diverged", found }
  end
end

head.generation = string.sub(ARGV[1], 1, 16)

-- 40 characters that no other run of any script produces, not even a second delivery of this call.
function head.mint()
  local time = redis.call("TIME")
  return redis.sha1hex(ARGV[2] .. ":" .. time[1] .. ":" .. time[2])
end

local held = ARGV[1]

-- Swaps in a fresh head. Call it before any other write, so that a script that fails midway leaves the lane diverged.
function head.advance()
  held = head.generation .. string.sub(head.mint(), 1, 24)
  redis.call("SET", KEYS[1], held)
end

function head.held()
  return held
end

function head.answer(result)
  return { "ok", held, result }
end

return head
