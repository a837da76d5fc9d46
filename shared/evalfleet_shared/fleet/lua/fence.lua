-- KEYS[1]: ledger. ARGV[1]: epoch. A driver that wakes after a takeover must not touch its successor's claims.
if tonumber(redis.call("HGET", KEYS[1], "epoch") or 0) > tonumber(ARGV[1]) then return end
