-- KEYS: workers, then the queue's lists. ARGV: worker, state, seconds.
register(KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]))
return redis.call("EXISTS", unpack(KEYS, 2))
