-- The roll call. KEYS[1] is a sorted set of replica ids, scored by when each was last heard.
-- ARGV: this replica's id; "stay" or "leave". Returns the number of live replicas.

local LIVE_MS = 10000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000) ---@type integer

if ARGV[2] == 'stay' then
  redis.call('ZADD', KEYS[1], now, ARGV[1])
  redis.call('PEXPIRE', KEYS[1], LIVE_MS)
else
  redis.call('ZREM', KEYS[1], ARGV[1])
end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - LIVE_MS)
return redis.call('ZCARD', KEYS[1])
