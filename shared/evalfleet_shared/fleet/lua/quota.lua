-- The rate limiter is a pure function of one quota's state (`s`) and the time. Redis and embedded mode both run it.
-- Calls are given evenly spaced start times, since providers enforce a minute's limit by the second.

local MARGIN = 0.99 -- of a known limit
local SLACK = 0.03 -- seconds of unused quota that may be made up for
local HORIZON, URGENT_HORIZON = 0.2, 0.6 -- how far ahead start times are granted; the longer one wins every race
local ENTRY_SECONDS = 10 -- seconds that a silent worker's limits and calls in flight still count
local FIRST_PACE, SLOWEST_PACE, FASTEST_PACE = 10, 0.05, 100000 -- calls a second
local PACE_CUT = 0.85
local STRIKE_FADE = 0.97 -- with each call
local LONGEST_PAUSE = 120
local FAILURES_TO_OPEN = 5
local FIRST_PROBE, LONGEST_PROBE = 0.5, 5

-- The state's own clock starts near 0, as JSON keeps only 14 digits here, and never runs backwards.
local function advance(s, time)
  if not s.origin then
    s.origin, s.now, s.epoch, s.streak, s.recent, s.pace = math.floor(time), 0, 0, 0, 0, FIRST_PACE
    s.next_call, s.next_token, s.hold, s.strikes, s.limits, s.flights = -1, -1, 0, 0, {}, {}
  end
  if time - s.origin < s.now - 0.001 then s.origin = time - s.now end
  local now = math.max(s.now, time - s.origin)
  s.recent = s.recent * math.exp(s.now - now)
  s.now = now
  for _, entries in ipairs({ s.limits, s.flights }) do
    for name, entry in pairs(entries) do
      if entry.expires < now then entries[name] = nil end
    end
  end
  return now
end

local function configured(s, name)
  return s.limits[name] and s.limits[name].value
end

local function limit(s, name)
  local given, learned = configured(s, name), s["learned_" .. name]
  if given and learned then return math.min(given, learned) end
  return given or learned
end

local function per_second(s, name)
  local value = limit(s, name)
  return value and value * MARGIN / 60 or math.huge
end

-- The pace is an estimate of the limit. It applies until a limit is known, and again after any 429.
local function pace(s)
  if s.cut_at or not (limit(s, "rpm") or limit(s, "tpm")) then return s.pace end
  return FASTEST_PACE
end

local function rate(s)
  local by_calls, by_tokens = per_second(s, "rpm"), per_second(s, "tpm") / math.max(1, s.mean_tokens or 1)
  if pace(s) < math.min(by_calls, by_tokens) then return pace(s), s.cut_at and "throttled" or "ramp" end
  if by_tokens < by_calls then return by_tokens, "tpm" end
  return by_calls, "rpm"
end

local function in_flight(s)
  local total = 0
  for _, flight in pairs(s.flights) do total = total + flight.value end
  return total
end

local function apply_feedback(s, now, feedback)
  s.learned_rpm, s.learned_tpm = feedback.learned_rpm or s.learned_rpm, feedback.learned_tpm or s.learned_tpm
  if feedback.succeeded then
    if s.probe_gap == LONGEST_PROBE and not s.cut_at then s.pace = FIRST_PACE end -- no stampede after an outage
    s.streak, s.troubled_at, s.trouble, s.probe_at, s.probe_gap = 0, nil, nil, nil, nil
  end
  if feedback.trouble then s.troubled_at, s.trouble = s.troubled_at or now, feedback.trouble end
  s.streak = s.streak + (feedback.faults or 0)
  if feedback.extra_tokens then s.next_token = s.next_token + feedback.extra_tokens / per_second(s, "tpm") end
  if feedback.throttled_epoch then
    s.streak = 0 -- a provider that throttles is up
    s.hold = math.max(s.hold, now + math.min(feedback.retry_after or 0.1, LONGEST_PAUSE))
    -- Calls sent before the last cut say nothing about the pace since then.
    if feedback.throttled_epoch >= s.epoch then s.strikes = s.strikes + 1 end
    -- Gateways send an occasional 429 at any pace, so only a cluster cuts it. A known limit needs a denser cluster.
    if s.strikes > ((limit(s, "rpm") or limit(s, "tpm")) and 2.5 or 1.6) then
      s.strikes = 0
      s.pace = math.max(SLOWEST_PACE, PACE_CUT * math.min((rate(s)), math.max(s.recent, 1)))
      s.epoch, s.cut_at = s.epoch + 1, now
    end
  end
end

-- Each call that the pace delayed raises it: fast at first, slowly after a 429, faster as that recedes.
local function growth(s, now)
  if not s.cut_at then return 2 end
  return math.min(0.5, 0.012 * (1 + ((now - s.cut_at) / 15) ^ 3))
end

local function next_start(next_free, start, gap)
  -- A call that takes most of a second's quota leaves the provider's bucket no room for jitter.
  if gap > 0.5 then return start + gap + 0.02 end
  return math.max(next_free, start - SLACK) + gap
end

local function exchange(s, time, request)
  local now = advance(s, time)
  for name, value in pairs(request.limits) do -- where experiments differ, the strictest applies
    if not s.limits[name] or value <= s.limits[name].value then
      s.limits[name] = { value = value, expires = now + ENTRY_SECONDS }
    end
  end
  apply_feedback(s, now, request.news)
  s.flights[request.worker] = nil
  local room = (limit(s, "max_in_flight") or math.huge) - in_flight(s) - request.in_flight
  local down, horizon = s.streak >= FAILURES_TO_OPEN, request.urgent and URGENT_HORIZON or HORIZON
  if down and not s.probe_at then s.probe_gap, s.probe_at = FIRST_PROBE, now + FIRST_PROBE end

  local delays, retry_in = {}, 0
  for _, tokens in ipairs(request.wants) do
    if #delays >= room then
      retry_in = request.urgent and 0.01 or 0.05
      break
    end
    local start = math.max(now, s.hold, s.next_call, s.next_token, down and s.probe_at or 0)
    if start - now > horizon then
      retry_in = start - now - horizon / 2
      break
    end
    if s.next_call > now and pace(s) < per_second(s, "rpm") then
      s.pace = math.min(FASTEST_PACE, s.pace + growth(s, now))
    end
    s.next_call = next_start(s.next_call, start, 1 / math.min(pace(s), per_second(s, "rpm")))
    s.next_token = next_start(s.next_token, start, tokens / per_second(s, "tpm"))
    s.mean_tokens = 0.9 * (s.mean_tokens or tokens) + 0.1 * tokens
    s.recent, s.strikes = s.recent + 1, s.strikes * STRIKE_FADE
    if down then
      s.probe_gap = math.min(LONGEST_PROBE, s.probe_gap * 2)
      s.probe_at = start + s.probe_gap
    end
    delays[#delays + 1] = start - now
  end
  if request.in_flight + #delays > 0 then
    s.flights[request.worker] = { value = request.in_flight + #delays, expires = now + ENTRY_SECONDS }
  end
  local _, bound = rate(s)
  return {
    delays = delays, retry_in = retry_in, epoch = s.epoch, down = down, tpm = limit(s, "tpm"),
    throttled = bound == "throttled" or nil,
  }
end

local function describe(s, time)
  local now = advance(s, time)
  local calls_per_second, bound = rate(s)
  return {
    rate = calls_per_second, bound = bound, recent = s.recent, in_flight = in_flight(s),
    rpm = limit(s, "rpm"), tpm = limit(s, "tpm"), max_in_flight = limit(s, "max_in_flight"),
    configured_rpm = configured(s, "rpm"), configured_tpm = configured(s, "tpm"),
    learned_rpm = s.learned_rpm, learned_tpm = s.learned_tpm,
    down = s.streak >= FAILURES_TO_OPEN, troubled_for = now - (s.troubled_at or now), trouble = s.trouble,
  }
end
