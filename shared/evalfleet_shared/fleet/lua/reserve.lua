-- KEYS: ledger, permit. ARGV: call, amount.
if redis.call("EXISTS", KEYS[1], KEYS[2]) < 2 then return "no_permit" end
if redis.call("HEXISTS", KEYS[1], ARGV[1]) == 1 then return "reserved" end
local ledger = redis.call("HMGET", KEYS[1], "budget", "spent")
if ledger[1] ~= "" and tonumber(ARGV[2]) > 0 and ledger[2] + ARGV[2] > tonumber(ledger[1]) then return "over_budget" end
redis.call("HSET", KEYS[1], ARGV[1], ARGV[2])
redis.call("HINCRBYFLOAT", KEYS[1], "spent", ARGV[2])
return "reserved"
