-- Cycles through distinct requests, and ends with a line of JSON. The standard input has the
-- length of a request on a line, that request, and then a line for each value of its KEY.
-- wrk shares a core with the nodes, so the requests are built before the clock starts, and there
-- is no response(), which would copy every head and body into Lua.

local requests, count, position = {}, 0, 0

function init()
  local template = io.read(tonumber(io.read("*l")))
  local parts, from = {}, 1
  while from do
    local at = template:find("KEY", from, true)
    parts[#parts + 1] = template:sub(from, at and at - 1)
    from = at and at + 3
  end
  for key in io.lines() do
    count = count + 1
    requests[count] = table.concat(parts, key)
  end
  print("ready")
  io.flush()
end

-- wrk is slower if it finds this function at all.
local pause = tonumber(os.getenv("PAUSE_MS"))
if pause > 0 then
  function delay() return pause end
end

function request()
  position = position % count + 1
  return requests[position]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "microseconds": %d, "p50": %d, "p99": %d, "errors": ' ..
    '{"non-2xx": %d, "connect": %d, "read": %d, "write": %d, "timeout": %d}}',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.status, errors.connect, errors.read, errors.write, errors.timeout
  ))
end
