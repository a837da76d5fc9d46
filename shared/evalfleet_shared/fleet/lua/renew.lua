-- KEYS: ledger, permit, demands, unfinished, manifest, claims, stream.
-- ARGV: epoch, experiment key, demand ("" withdraws the permit), permit seconds, keep seconds.
local MAX_UNFINISHED = 10000
local epoch, seconds = tonumber(redis.call("HGET", KEYS[1], "epoch") or 0), tonumber(ARGV[4])
if epoch < tonumber(ARGV[1]) or redis.call("EXISTS", KEYS[5]) == 0 then return false end
if epoch == tonumber(ARGV[1]) then -- else a newer driver has taken over
  if ARGV[3] == "" then
    redis.call("DEL", KEYS[2])
    redis.call("HDEL", KEYS[3], ARGV[2])
  else
    redis.call("SET", KEYS[2], ARGV[1], "EX", seconds)
    register(KEYS[3], ARGV[2], ARGV[3], seconds)
  end
  for _, i in ipairs({ 1, 5, 6 }) do redis.call("EXPIRE", KEYS[i], ARGV[5]) end
end

local wanted = 0
for _, demand in ipairs(live_entries(KEYS[3])) do wanted = wanted + cjson.decode(demand).slots end
wanted = math.min(wanted, MAX_UNFINISHED)
for _ = redis.call("LLEN", KEYS[4]) + 1, wanted do redis.call("RPUSH", KEYS[4], 1) end
if wanted == 0 then redis.call("DEL", KEYS[4]) else redis.call("LTRIM", KEYS[4], 0, wanted - 1) end
redis.call("EXPIRE", KEYS[4], 4 * seconds)
local ledger = redis.call("HMGET", KEYS[1], "id", "spent", "held", "prior", "prior_held", "closed")
return { ledger, redis.call("HINCRBY", KEYS[1], "renewals", 1), redis.call("HGETALL", KEYS[6]), redis.call("XLEN", KEYS[7]) }
