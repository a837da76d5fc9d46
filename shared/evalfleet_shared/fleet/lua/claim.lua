-- KEYS: claims, permit. ARGV: worker, then pairs of item and ticket.
-- A claim is "ticket" on the queue and "ticket worker" once taken. It lasts as long as the worker's heartbeat.
local claimed = {}
for i = 2, #ARGV, 2 do
  local claim, taken = redis.call("HGET", KEYS[1], ARGV[i]), ARGV[i + 1] .. " " .. ARGV[1]
  if claim == ARGV[i + 1] then redis.call("HSET", KEYS[1], ARGV[i], taken) end
  if claim == ARGV[i + 1] or claim == taken then claimed[#claimed + 1] = ARGV[i] end
end
return { redis.call("EXISTS", KEYS[2]), claimed }
