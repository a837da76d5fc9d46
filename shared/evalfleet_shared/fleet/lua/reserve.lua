-- KEYS: ledger, permit. ARGV: call, amount, likely cost, share of the unspent budget to leave free, kind of call.
if redis.call("EXISTS", KEYS[1], KEYS[2]) < 2 then return false end
local call, amount, kind = "call:" .. ARGV[1], tonumber(ARGV[2]), ARGV[5]
local ledger = redis.call(
  "HMGET", KEYS[1], "id", "budget", "spent", "held", "closed", "replies:" .. kind, "largest:" .. kind, "overran:" .. kind
)
local room, held = (tonumber(ledger[2]) or 1e15) - ledger[3], tonumber(ledger[4]) or 0
local unspent, spare = room + held, held > 1e-9 and ARGV[4] * (room + held) or 0
if ledger[5] == "1" then room = -1 end
local granted = redis.call("HEXISTS", KEYS[1], call) == 1
if not granted and (amount == 0 or amount + spare <= room) then
  redis.call("HSET", KEYS[1], call, ARGV[2] .. " " .. ARGV[2] .. " " .. ARGV[3]) -- in `spent`, in `held`, likely
  redis.call("HINCRBYFLOAT", KEYS[1], "spent", ARGV[2])
  redis.call("HINCRBYFLOAT", KEYS[1], "held", ARGV[2])
  granted, room = true, room - amount
end
local amounts = { string.format("%.15f", unspent), string.format("%.15f", room) }
return { granted and 1 or 0, ledger[1] or "", amounts, { ledger[6] or 0, ledger[7] or 0, ledger[8] or 0 } }
