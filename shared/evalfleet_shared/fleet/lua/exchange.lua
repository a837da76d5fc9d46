-- KEYS: the quota. ARGV: the request, as JSON.
local state = cjson.decode(redis.call("GET", KEYS[1]) or "{}")
local grant = exchange(state, time, cjson.decode(ARGV[1]))
local booked = math.max(state.now, state.hold, state.next_call, state.next_token) - state.now
redis.call("SET", KEYS[1], cjson.encode(state), "EX", 60 + math.ceil(booked))
return cjson.encode(grant)
