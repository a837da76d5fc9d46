-- KEYS: ledger. ARGV: its id, the spend under lost ledgers, the part of that still held, closed, then the live workers.
if redis.call("HGET", KEYS[1], "id") ~= ARGV[1] then return false end
local function add(field, amount) redis.call("HINCRBYFLOAT", KEYS[1], field, string.format("%.15f", amount)) end

local before = redis.call("HMGET", KEYS[1], "prior", "prior_held")
add("spent", ARGV[2] - before[1])
add("held", ARGV[3] - before[2])
redis.call("HSET", KEYS[1], "prior", ARGV[2], "prior_held", ARGV[3], "closed", ARGV[4])

-- A dead worker's calls count at their likely cost. Their entries stay, in case it was only frozen.
local live, fields = {}, redis.call("HGETALL", KEYS[1])
for i = 5, #ARGV do live[ARGV[i]] = true end
for i = 1, #fields, 2 do
  local worker = string.match(fields[i], "^call:(%S+) ")
  if worker and not live[worker] then
    local reserved, held, likely = string.match(fields[i + 1], "(%S+) (%S+) (%S+)")
    redis.call("HSET", KEYS[1], fields[i], likely .. " 0 " .. likely)
    add("spent", likely - reserved)
    add("held", 0 - held)
  end
end
return redis.call("HMGET", KEYS[1], "id", "spent", "held", "prior", "prior_held", "closed")
