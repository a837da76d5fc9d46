-- KEYS: stream. ARGV: seconds.
redis.call("SET", KEYS[1], "deleted", "EX", ARGV[1])
