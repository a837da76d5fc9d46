-- A full Redis lets a script write if its first write needs no memory. Heartbeats, claims, permits and quotas are
-- small, and without them nothing would drain the results that fill it.
redis.call("DEL", "evalfleet:nothing")
