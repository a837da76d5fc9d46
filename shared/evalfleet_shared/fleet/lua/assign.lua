-- KEYS: ledger, claims. ARGV: epoch, then pairs of item and ticket.
for i = 2, #ARGV, 2 do redis.call("HSET", KEYS[2], ARGV[i], ARGV[i + 1]) end
