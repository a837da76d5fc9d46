-- KEYS: ledger. ARGV: call, amount. Does nothing the second time, or after the reservation was lost.
local reserved = redis.call("HGET", KEYS[1], ARGV[1])
if reserved then
  redis.call("HDEL", KEYS[1], ARGV[1])
  redis.call("HINCRBYFLOAT", KEYS[1], "spent", string.format("%.15f", ARGV[2] - reserved))
end
