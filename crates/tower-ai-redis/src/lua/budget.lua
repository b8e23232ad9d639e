-- One budget, in the hash KEYS[1]. Money is billionths of a dollar, and times are milliseconds on
-- the server's clock.
--
--   spent       for each 200th of the period that was used: when it closes, and what was paid
--   replica:ID  when that replica was last heard, what it has set aside, and all it has ever paid
--
-- A replica states totals and never differences, so running this twice counts nothing twice. It
-- also brings the last `spent` that it saw, which puts back whatever the server has lost.
--
-- ARGV: the replica's id; that `spent`; the limit; the period; all that it has paid; how much of that
-- is counted already; what it has set aside; the time before which no cost counts, which is the
-- start of a calendar month or 0; then the worst case of each waiting call.
--
-- Returns how many of the waiting calls may go, the time, and `spent`.

local SLOTS = 200
local LEASE_MS = 30000 -- What a silent replica has set aside is free again after this long.
local KEEP_MS = 600000

local key = KEYS[1]
local own_field, seen = 'replica:' .. ARGV[1], ARGV[2] ---@type string, string
local limit, period = tonumber(ARGV[3]), tonumber(ARGV[4]) ---@type integer, integer
local paid, counted = tonumber(ARGV[5]), tonumber(ARGV[6]) ---@type integer, integer
local held, since = tonumber(ARGV[7]), tonumber(ARGV[8]) ---@type integer, integer
local FIRST_WANTED = 9

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000) ---@type integer

---@param number integer
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

local stored, held_by_others = '', 0 ---@type string, integer
local fields = redis.call('HGETALL', key) ---@type string[]
for at = 1, #fields, 2 do
  local field, value = fields[at], fields[at + 1]
  if field == 'spent' then
    stored = value
  elseif string.sub(field, 1, 8) == 'replica:' then
    local heard, its_held, its_paid = string.match(value, '(%d+) (%d+) (%d+)') ---@type string?, string?, string?
    local silence = now - (tonumber(heard) or 0)
    if field == own_field then
      counted = math.max(counted, tonumber(its_paid) or 0)
    elseif silence < LEASE_MS then
      held_by_others = held_by_others + tonumber(its_held)
    elseif silence > KEEP_MS then
      redis.call('HDEL', key, field)
    end
  end
end

local slot_length = math.ceil(period / SLOTS)
local this_close = math.ceil(now / slot_length) * slot_length
local expired_until = math.max(now - period, since)
local unreported = math.max(paid - counted, 0)

-- Takes the larger amount of each slot that still counts, and adds what is unreported.
---@return string
local function rebuild()
  local slots = {} ---@type table<integer, integer>
  for close_text, amount in string.gmatch(stored .. ' ' .. seen, '(%d+) (%d+)') do
    local close = tonumber(close_text) ---@type integer
    if close > expired_until then
      slots[close] = math.max(slots[close] or 0, tonumber(amount))
    end
  end
  if unreported > 0 then
    slots[this_close] = (slots[this_close] or 0) + unreported
  end
  local closes, words = {}, {} ---@type integer[], string[]
  for close in pairs(slots) do
    closes[#closes + 1] = close
  end
  table.sort(closes)
  for at, close in ipairs(closes) do
    words[at] = digits(close) .. ' ' .. digits(slots[close])
  end
  return table.concat(words, ' ')
end

-- The same, if only the last amount changes. That is the usual case, and rebuilding 200 slots for
-- each call would take up the server.
---@return string?
local function amend()
  local head, last = string.match(stored, '^(.* )(%d+)$') ---@type string?, string?
  local seen_head, seen_last = string.match(seen, '^(.* )(%d+)$') ---@type string?, string?
  if not head or head ~= seen_head or tonumber(string.match(head, '%d+')) <= expired_until then
    return nil
  end
  local ending = digits(this_close) .. ' '
  if unreported > 0 and string.sub(head, -#ending) ~= ending then
    return nil
  end
  return head .. digits(math.max(tonumber(last), tonumber(seen_last)) + unreported)
end

local list, spent = amend() or rebuild(), 0 ---@type string, integer
for amount in string.gmatch(list, '%d+ (%d+)') do
  spent = spent + tonumber(amount)
end

local granted = 0
while ARGV[FIRST_WANTED + granted] and spent + held_by_others + held < limit do
  held = held + tonumber(ARGV[FIRST_WANTED + granted])
  granted = granted + 1
end

redis.call('HSET', key, 'spent', list,
  own_field, digits(now) .. ' ' .. digits(held) .. ' ' .. digits(math.max(paid, counted)))
redis.call('PEXPIRE', key, digits(period + slot_length + KEEP_MS))
return { granted, now, list }
