-- One kind of request, from ever new addresses. %d in the path stands for a random number.
-- Arguments: key (unused), method, path, highest number, a header or "", and a body.
require("common")

local form, highest
local random, format = math.random, string.format

function init(args)
  local header, body = args[5] == "" and "" or args[5] .. "\r\n", args[6]
  local path = args[3]:find("%%") and args[3] or args[3] .. "%.0s"
  highest = tonumber(args[4])
  form = args[2] .. " " .. path .. " HTTP/1.1\r\nHost: bench\r\nX-Forwarded-For: 10.%d.%d.1\r\n" .. header:gsub("%%", "%%%%")
    .. "Content-Length: " .. #body .. "\r\n\r\n" .. body
end

function request()
  return format(form, random(highest), random(250), random(250))
end
