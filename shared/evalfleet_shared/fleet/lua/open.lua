-- KEYS: manifest, ledger, claims. ARGV: manifest, epoch, budget, spent, least spent, then pairs of item and ticket.
if tonumber(redis.call("HGET", KEYS[2], "epoch") or 0) > tonumber(ARGV[2]) then return end
redis.call("SET", KEYS[1], ARGV[1])
if tonumber(redis.call("HGET", KEYS[2], "spent") or -1) < tonumber(ARGV[5]) - 1e-9 then
  redis.call("DEL", KEYS[2])
  redis.call("HSET", KEYS[2], "spent", ARGV[4])
end
redis.call("HSET", KEYS[2], "epoch", ARGV[2], "budget", ARGV[3])
for i = 6, #ARGV, 2 do
  local ticket = string.match(redis.call("HGET", KEYS[3], ARGV[i]) or "", "^%S*")
  if ticket ~= ARGV[i + 1] then redis.call("HSET", KEYS[3], ARGV[i], ARGV[i + 1]) end
end
