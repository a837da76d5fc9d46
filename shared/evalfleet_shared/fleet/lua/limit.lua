-- KEYS: ledger. ARGV: epoch, budget. It returns the budget that it set, which is never below what is spent and held.
local ledger = redis.call("HMGET", KEYS[1], "epoch", "spent")
if tonumber(ledger[1]) ~= tonumber(ARGV[1]) then return false end
local budget = string.format("%.15f", math.max(ARGV[2], ledger[2]))
redis.call("HSET", KEYS[1], "budget", budget)
return budget
