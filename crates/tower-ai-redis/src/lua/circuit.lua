-- One circuit, in the hash KEYS[1]. Times are microseconds on the server's clock.
--
--   state   "open" or "closed"
--   round   when it opened, which tells one opening from the next
--   until   when probing may start
--   turn    how long a replica probes before one more may
--   next    when the next turn is free, or 0 while nobody has the first
--   barred  a replica whose probe failed, which lets another go first
--
-- ARGV: this replica's id; what happened to its breaker; the open time and a turn's length, if it
-- opened; the round that it follows, or 0; whether it has a turn in that round; whether it is alone.
--
-- Returns the state ("unknown" without a key), the round, the time left, whether to probe, and the
-- round's whole open time, from which a breaker tells how old the outage is.

local KEEP_MS = 600000

local key = KEYS[1]
local replica, event = ARGV[1], ARGV[2] ---@type string, "opened"|"closed"|""
local open_for, turn_length = tonumber(ARGV[3]), tonumber(ARGV[4]) ---@type integer, integer
local known_round = tonumber(ARGV[5]) ---@type integer
local had_turn, is_alone = ARGV[6] == '1', ARGV[7] == '1' ---@type boolean, boolean

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2] ---@type integer

local stored = redis.call('HMGET', key, 'state', 'round', 'until', 'turn', 'next', 'barred')
local state, barred = stored[1] or 'unknown', stored[6] or '' ---@type string, string
local round, ends = tonumber(stored[2]) or 0, tonumber(stored[3]) or 0 ---@type integer, integer
local turn, next_turn = tonumber(stored[4]) or 0, tonumber(stored[5]) or 0 ---@type integer, integer
local changed = false

if event == 'opened' then
  -- A replica's own open time can end a round trip before the server's, hence the second test.
  local probe_failed = state == 'open' and (ends <= now or (had_turn and known_round == round))
  if state ~= 'open' or probe_failed then
    -- If the fault is this replica's own, it must not keep the whole fleet open for ever.
    barred = probe_failed and not is_alone and replica or ''
    state, round, ends, turn, next_turn = 'open', math.max(now, round + 1), 0, turn_length, 0
  end
  ends = math.max(ends, now + open_for)
  if next_turn > 0 then
    next_turn = math.max(next_turn, ends + turn)
  end
  changed = true
elseif event == 'closed' and state == 'open' and known_round == round then
  state, changed = 'closed', true
end

local may_probe = had_turn and known_round == round
if state == 'open' and not may_probe then
  local free_at = math.max(next_turn, replica == barred and ends + turn or 0)
  if now >= free_at then
    may_probe, next_turn, changed = true, math.max(now, ends) + turn, true
  end
end

---@param number integer
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

local left = math.max(ends - now, 0)
if changed then
  redis.call('HSET', key, 'state', state, 'round', digits(round), 'until', digits(ends),
    'turn', digits(turn), 'next', digits(next_turn), 'barred', barred)
  redis.call('PEXPIRE', key, digits(left / 1000 + KEEP_MS))
end
return { state, round, left, may_probe and 1 or 0, math.max(ends - round, 0) }
