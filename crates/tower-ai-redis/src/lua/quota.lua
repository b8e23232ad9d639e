-- One limiter's quotas, in the hash KEYS[1]. Times are microseconds on the server's clock, and each
-- value is a list of numbers with spaces between.
--
--   epoch               when the key was made, or was found to be an older copy
--   writes              a number that grows with each change, so that an older copy shows
--   pause               when the pause ends
--   scout               when a call may next be let through the pause, once one has asked
--   UNIT:window:LENGTH  a pair for each 200th of the window: when it closes, and what was spent
--   UNIT:bucket:LENGTH  when it was updated, how much is used, the refill a microsecond; then pairs
--                       of a recent charge's time and the least that was in use before it
--
-- ARGV[1] is the epoch and the writes that the caller last saw, or "". If the key has another epoch or
-- fewer writes, the caller is told to put back what it saw. Steps of five arguments follow:
--
--   restore FIELD VALUE - -                what the caller last saw of a key that was lost
--   pause   -     LENGTH - -
--   resume  -     - - -                    a scout has disproved the pause
--   spend   FIELD AMOUNT AGE RATE          a charge that was made without asking
--   refund  FIELD AMOUNT CHARGED_AT RATE   the rate is the one that it was charged under
--   call    KIND  DUE_IN EVERY -           starts a call, whose takes are all granted or none
--   take    FIELD AMOUNT CAPACITY RATE
--
-- A call of the kind "apart" ignores the pause. One of the kind "scout" passes it if no other has
-- within EVERY, and the first to ask sets the first turn DUE_IN from now.
--
-- Returns "ok" or "lost"; for each call 0, the wait for quota, or minus the wait for the pause; the
-- time; and the whole hash.

local STEPS, LOWS, SLACK, FOREVER = 200, 32, 1e-6, 1e15

local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2] ---@type integer

local epoch = redis.call('HGET', key, 'epoch') ---@type string|false
local writes = tonumber(redis.call('HGET', key, 'writes')) ---@type integer?
local seen_epoch, seen_writes = string.match(ARGV[1], '(%S+) (%S+)') ---@type string?, string?
if seen_epoch and seen_epoch ~= epoch then
  return { 'lost', {}, now, {} }
end
if seen_writes and writes and writes < tonumber(seen_writes) then
  -- A snapshot, or a replica that lagged. With a new epoch every other caller learns of it too.
  redis.call('HSET', key, 'epoch', string.format('%.16g', now))
  return { 'lost', {}, now, {} }
end

---@param text string|false
---@return number[]
local function parse(text)
  local numbers = {}
  for word in string.gmatch(text or '', '%S+') do
    numbers[#numbers + 1] = tonumber(word)
  end
  return numbers
end

---@param numbers number[]
---@return string
local function format(numbers)
  local words = {}
  for i, number in ipairs(numbers) do
    words[i] = string.format('%.16g', number)
  end
  return table.concat(words, ' ')
end

---@class Meter
---@field restore fun(numbers: number[]) Raises what is spent to what these stored numbers say.
---@field spend fun(amount: number, at: integer, rate: number)
---@field refund fun(amount: number, at: integer, rate: number)
---@field wait fun(amount: number, capacity: number, rate: number): number
---@field save fun(): number[], number What to store, and how long it matters.

---@param length integer
---@return Meter
local function new_window(length)
  local step = math.max(math.ceil(length / STEPS), 1)
  local hold = length + step
  local spent, meter = {}, {} ---@type table<integer, number>, Meter

  -- Kept between the calls of a batch, which would otherwise each sort the window.
  local sorted, used = nil, 0 ---@type integer[]?, number

  ---@param at integer
  ---@return integer
  local function closing(at)
    return at - math.fmod(at, step) + step
  end

  ---@return integer[]
  local function live()
    if not sorted then
      sorted, used = {}, 0
      for closes, amount in pairs(spent) do
        if amount > 0 and closes + hold > now then
          sorted[#sorted + 1], used = closes, used + amount
        end
      end
      table.sort(sorted)
    end
    return sorted
  end

  function meter.restore(numbers)
    sorted = nil
    for i = 1, #numbers - 1, 2 do
      spent[numbers[i]] = math.max(spent[numbers[i]] or 0, numbers[i + 1])
    end
  end

  function meter.spend(amount, at)
    if at == now and (spent[closing(at)] or 0) > 0 then
      used = used + amount
    else
      sorted = nil
    end
    spent[closing(at)] = (spent[closing(at)] or 0) + amount
  end

  function meter.refund(amount, at)
    sorted = nil
    spent[closing(at)] = math.max((spent[closing(at)] or 0) - amount, 0)
  end

  function meter.wait(amount, capacity)
    local closings = live()
    local room = capacity - amount
    if used <= room then
      return 0
    end
    for i = #closings, 1, -1 do
      room = room - spent[closings[i]]
      if room < 0 then
        return closings[i] + hold - now
      end
    end
    return 0
  end

  function meter.save()
    local numbers, lasts = {}, 0
    for i, closes in ipairs(live()) do
      numbers[2 * i - 1], numbers[2 * i], lasts = closes, spent[closes], closes + hold - now
    end
    return numbers, lasts
  end

  return meter
end

---@return Meter
local function new_bucket()
  local used, refill = 0, 0
  -- Whatever part of a charge time has already refilled must not be refunded as well.
  local lows, meter = {}, {} ---@type number[], Meter

  function meter.restore(numbers)
    if #numbers >= 3 then
      local left = numbers[2] - math.max(now - numbers[1], 0) * numbers[3]
      if left > used then
        used, refill, lows = left, numbers[3], { unpack(numbers, 4) }
      end
    end
  end

  function meter.spend(amount, _, rate)
    while #lows > 0 and lows[#lows] >= used do
      lows[#lows] = nil
      lows[#lows] = nil
    end
    if #lows == 2 * LOWS then
      table.remove(lows, 1)
      table.remove(lows, 3)
      lows[1], lows[2] = lows[2], lows[1]
    end
    lows[#lows + 1] = now
    lows[#lows + 1] = used
    used, refill = used + amount, rate
  end

  function meter.refund(amount, at, rate)
    local lowest = used
    for i = 1, #lows - 1, 2 do
      if lows[i] > at then
        lowest = math.min(lowest, lows[i + 1])
      end
    end
    local most_refilled = (now - at) * math.max(rate, refill)
    amount = math.min(math.max(lowest, amount - most_refilled), amount, used)
    used = used - amount
    for i = 1, #lows - 1, 2 do
      if lows[i] > at then
        lows[i + 1] = math.max(lows[i + 1] - amount, 0)
      end
    end
  end

  function meter.wait(amount, capacity, rate)
    local short = used + amount - capacity
    return short > SLACK and short / rate or 0
  end

  function meter.save()
    if used <= 0 then
      return {}, 0
    end
    return { now, used, refill, unpack(lows) }, used / refill
  end

  return meter
end

local meters, changed = {}, {} ---@type table<string, Meter>, table<string, true>

---@param field string
---@return Meter
local function meter(field)
  if not meters[field] then
    local length = string.match(field, ':window:(%d+)')
    meters[field] = length and new_window(tonumber(length)) or new_bucket()
    meters[field].restore(parse(redis.call('HGET', key, field)))
  end
  return meters[field]
end

local stored_pause = tonumber(redis.call('HGET', key, 'pause')) or 0
local pause = stored_pause

---@class Call
---@field kind string
---@field due_in number
---@field every number
---@field takes { field: string, amount: number, capacity: number, rate: number }[]

local calls = {} ---@type Call[]

for i = 2, #ARGV, 5 do
  local action, field = ARGV[i], ARGV[i + 1]
  local amount, detail, rate = tonumber(ARGV[i + 2]), tonumber(ARGV[i + 3]), tonumber(ARGV[i + 4])
  if action == 'pause' then
    pause = math.max(pause, now + amount)
  elseif action == 'resume' then
    pause, stored_pause = 0, 0
    redis.call('HDEL', key, 'pause', 'scout')
  elseif action == 'call' then
    calls[#calls + 1] = { kind = field, due_in = amount, every = detail, takes = {} }
  elseif field == 'pause' then
    pause = math.max(pause, amount)
  elseif action == 'take' then
    local take = { field = field, amount = amount, capacity = detail, rate = rate }
    table.insert(calls[#calls].takes, take)
  else
    changed[field] = true
    if action == 'restore' then
      meter(field).restore(parse(ARGV[i + 2]))
    elseif action == 'spend' then
      meter(field).spend(amount, now - detail, rate)
    else
      meter(field).refund(amount, detail, rate)
    end
  end
end

local scout_turn ---@type number?

---@param call Call
---@return number
local function answer(call)
  local is_scout = call.kind == 'scout' and pause > now
  local passes_at = call.kind == 'apart' and now or pause
  if is_scout then
    scout_turn = scout_turn or tonumber(redis.call('HGET', key, 'scout')) or now + call.due_in
    passes_at = math.min(pause, scout_turn)
  end
  if passes_at > now then
    return -math.ceil(math.min(passes_at - now, FOREVER))
  end
  local wait = 0
  for _, take in ipairs(call.takes) do
    wait = math.max(wait, meter(take.field).wait(take.amount, take.capacity, take.rate))
  end
  if wait > 0 then
    return math.ceil(math.min(wait, FOREVER))
  end
  for _, take in ipairs(call.takes) do
    meter(take.field).spend(take.amount, now, take.rate)
    changed[take.field] = true
  end
  if is_scout then
    scout_turn = now + call.every
  end
  return 0
end

local answers = {} ---@type number[]
for i, call in ipairs(calls) do
  answers[i] = answer(call)
end

local longest = 0
for field in pairs(changed) do
  local numbers, lasts = meter(field).save()
  if #numbers > 0 then
    redis.call('HSET', key, field, format(numbers))
    longest = math.max(longest, lasts)
  else
    redis.call('HDEL', key, field)
  end
end
if pause > math.max(stored_pause, now) then
  redis.call('HSET', key, 'pause', format({ pause }))
  if stored_pause <= now then
    redis.call('HDEL', key, 'scout')
  end
  longest = math.max(longest, pause - now)
end
if scout_turn then
  redis.call('HSET', key, 'scout', format({ scout_turn }))
end
if longest > 0 then
  if not epoch then
    redis.call('HSET', key, 'epoch', format({ now }))
  end
  -- It starts from the time, so that it still grows if an earlier release has deleted it.
  redis.call('HSET', key, 'writes', format({ (writes or now) + 1 }))
  local keep_ms = math.ceil(math.min(longest, FOREVER) / 1000) + 1000
  redis.call('PEXPIRE', key, format({ math.max(keep_ms, redis.call('PTTL', key)) }))
end

return { 'ok', answers, now, redis.call('HGETALL', key) }
