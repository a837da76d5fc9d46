-- KEYS: workers, demands, then quotas.
local quotas = {}
for i = 3, #KEYS do
  local state = redis.call("GET", KEYS[i])
  quotas[i - 2] = state and cjson.encode(describe(cjson.decode(state), time)) or ""
end
return { live_entries(KEYS[1]), live_entries(KEYS[2]), quotas }
