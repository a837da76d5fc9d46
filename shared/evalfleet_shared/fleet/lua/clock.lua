local clock = redis.call("TIME")
local time = clock[1] + clock[2] / 1e6

-- The hash's values are "expiry json". Returns the JSON of the live ones, and deletes the others.
local function live_entries(key)
  local live, fields = {}, redis.call("HGETALL", key)
  for i = 1, #fields, 2 do
    local expiry, entry = string.match(fields[i + 1], "^(%S+) (.*)$")
    if tonumber(expiry) >= time then live[#live + 1] = entry else redis.call("HDEL", key, fields[i]) end
  end
  return live
end

local function register(key, field, entry, seconds)
  redis.call("HSET", key, field, string.format("%.3f ", time + seconds) .. entry)
  redis.call("EXPIRE", key, 4 * seconds)
end
