-- KEYS: ledger. ARGV: call, amount, kind of call, replies, the largest output, whether a cap was overrun.
-- It charges nothing the second time, or after the reservation was lost.
if redis.call("EXISTS", KEYS[1]) == 0 then return end
for name, value in pairs({ largest = ARGV[5], overran = ARGV[6] }) do
  local field = name .. ":" .. ARGV[3]
  if tonumber(value) > tonumber(redis.call("HGET", KEYS[1], field) or 0) then redis.call("HSET", KEYS[1], field, value) end
end
local reserved, held = string.match(redis.call("HGET", KEYS[1], "call:" .. ARGV[1]) or "", "(%S+) (%S+)")
if reserved then
  redis.call("HDEL", KEYS[1], "call:" .. ARGV[1])
  redis.call("HINCRBYFLOAT", KEYS[1], "spent", string.format("%.15f", ARGV[2] - reserved))
  redis.call("HINCRBYFLOAT", KEYS[1], "held", string.format("%.15f", 0 - held))
  redis.call("HINCRBY", KEYS[1], "replies:" .. ARGV[3], ARGV[4])
end
