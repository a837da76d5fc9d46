-- KEYS: ledger. ARGV: name, amount. Does nothing the second time.
if redis.call("EXISTS", KEYS[1]) == 1 and redis.call("HSETNX", KEYS[1], "refund:" .. ARGV[1], 1) == 1 then
  redis.call("HINCRBYFLOAT", KEYS[1], "spent", "-" .. ARGV[2])
end
