#!lua flags=no-writes
-- Asks the ACL about one command of each kind that weir uses. It runs only TIME, which some hosts refuse in scripts
-- whatever the ACL says.
-- KEYS: a key under weir's prefix.
-- Returns the names of the commands that are forbidden.
local key = KEYS[1]
local commands = {
  { "SET", key, "" },
  { "DEL", key },
  { "PEXPIRE", key, "1" },
  { "HSET", key, "field", "" },
  { "HGETALL", key },
  { "ZADD", key, "0", "member" },
  { "XGROUP", "CREATE", key, "group", "0" },
  { "XREADGROUP", "GROUP", "group", "consumer", "STREAMS", key, ">" },
  { "XINFO", "STREAM", key },
}

local forbidden = {}
for _, command in ipairs(commands) do
  if not redis.acl_check_cmd(unpack(command)) then
    forbidden[#forbidden + 1] = command[1]
  end
end
if redis.pcall("TIME").err then
  forbidden[#forbidden + 1] = "TIME"
end
return forbidden
