-- KEYS: brief, ledger, claims. ARGV: brief, epoch, budget, spent, then pairs of item and ticket.
if tonumber(redis.call("HGET", KEYS[2], "epoch") or 0) > tonumber(ARGV[2]) then return end
redis.call("SET", KEYS[1], ARGV[1])
local spent = redis.call("HGET", KEYS[2], "spent") or ARGV[4]
redis.call("HSET", KEYS[2], "epoch", ARGV[2], "budget", ARGV[3], "spent", spent)
for i = 5, #ARGV, 2 do redis.call("HSETNX", KEYS[3], ARGV[i], ARGV[i + 1]) end
