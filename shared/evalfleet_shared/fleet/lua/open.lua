-- KEYS: manifest, ledger, claims.
-- ARGV: manifest, epoch, budget, spent, least spent, a new ledger's id, rebuilt, then pairs of item and ticket.
if tonumber(redis.call("HGET", KEYS[2], "epoch") or 0) > tonumber(ARGV[2]) then return end
redis.call("SET", KEYS[1], ARGV[1])
local old = redis.call("HMGET", KEYS[2], "spent", "prior_held")
if ARGV[7] == "1" or tonumber(old[1] or -1) < tonumber(ARGV[5]) - 1e-9 then
  redis.call("DEL", KEYS[2])
  redis.call("HSET", KEYS[2], "spent", ARGV[4])
elseif old[2] then -- only the driver that rebuilt this ledger could have settled that
  redis.call("HINCRBYFLOAT", KEYS[2], "held", string.format("%.15f", 0 - old[2]))
end
redis.call("HSETNX", KEYS[2], "id", ARGV[6])
redis.call("HSETNX", KEYS[2], "held", 0)
redis.call("HSET", KEYS[2], "epoch", ARGV[2], "budget", ARGV[3], "closed", ARGV[7])
redis.call("HSET", KEYS[2], "prior", ARGV[7] == "1" and ARGV[4] or 0, "prior_held", 0)
for i = 8, #ARGV, 2 do
  local ticket = string.match(redis.call("HGET", KEYS[3], ARGV[i]) or "", "^%S*")
  if ticket ~= ARGV[i + 1] then redis.call("HSET", KEYS[3], ARGV[i], ARGV[i + 1]) end
end
