-- KEYS: ledger, claims. ARGV: epoch, then items.
for i = 2, #ARGV do redis.call("HDEL", KEYS[2], ARGV[i]) end
