-- Usage with random ids, lines, apps and amounts.
-- Arguments: key, requests a call or "check", number of lines, and optionally either "zipf", for lines chosen with weight 1 / rank,
-- or the milliseconds that a connection waits between calls.
local common = require("common")

local key, size, lines, zipf
local random = math.random

local function item()
  local line = zipf and math.floor((lines + 1) ^ random()) - 1 or random(0, lines - 1)
  return string.format('{"id":"%s","line":"line-%d","app":"app%d","amount":%d}', common.uuid(), line, random(5), random(100000))
end

function init(args)
  key, size, lines, zipf = args[1], tonumber(args[2]), tonumber(args[3]), args[4] == "zipf"
  local pause_ms = tonumber(args[4] or "")
  if pause_ms then
    delay = function()
      return random(2 * pause_ms)
    end
  end
end

function request()
  if not size then
    return common.http("POST", "/v1/usage/check", key, item())
  elseif size == 1 then
    return common.http("POST", "/v1/usage", key, item())
  end
  return common.http("POST", "/v1/usage/batch", key, common.batch(size, item))
end
