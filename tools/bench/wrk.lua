-- Sends ready-made HTTP requests in turn, and ends with a line of JSON.
-- Arguments: "timed" to note when each reply comes, or "untimed"; then a file for each request.

local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *seconds_and_nanoseconds);")
local MONOTONIC, clock = 1, ffi.new("long[2]")
local only_thread
reply_times = {}

local function note_time()
  ffi.C.clock_gettime(MONOTONIC, clock)
  table.insert(reply_times, tonumber(clock[0]) + tonumber(clock[1]) / 1e9)
end

function setup(thread)
  only_thread = thread
end

-- Without the globals `request` and `response`, wrk runs no Lua per request.
function init(arguments)
  local requests, sent = {}, 0
  for index = 2, #arguments do
    local file = assert(io.open(arguments[index], "rb"))
    table.insert(requests, file:read("*a"))
    file:close()
  end
  wrk.format = function() return requests[1] end
  if #requests > 1 then
    request = function()
      sent = sent + 1
      return requests[sent % #requests + 1]
    end
  end
  if arguments[1] == "timed" then
    response = note_time
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "p50_seconds": %f, "p99_seconds": %f, "errors": %d, "reply_times": [%s]}',
    summary.requests,
    summary.duration / 1e6,
    latency:percentile(50) / 1e6,
    latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    table.concat(only_thread:get("reply_times"), ",")
  ))
end
