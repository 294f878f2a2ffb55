-- Keeps one `kogd lsp` running, and tries again for as long as that fails.
--
-- This uses `vim.lsp.rpc` and not a `vim.lsp` client. A client gives all unnamed buffers the same URI, misses a
-- buffer's new name until it is saved, and would run the user's LspAttach hooks in every buffer.

local locate = require("kogd.locate")
local messages = require("kogd.messages")
local options = require("kogd.options")

local FIRST_RETRY_MS, LAST_RETRY_MS = 500, 60000
local SEARCH_EVERY_MS = 2000
local START_WAIT_MS, EXIT_WAIT_MS = 20000, 2000

---@class kogd.Status
---@field state "off"|"starting"|"missing"|"loading"|"ready"|"offline"|"error"
---@field message? string
---@field model? string
---@field warning? string
---@field progress? number
---@field latency_ms? number
---@field busy? boolean a slow request is running

local M = {
  status = { state = "off" }, ---@type kogd.Status
  on_status = function(_previous) end,
  on_ended = function() end,
}

---@type { rpc: vim.lsp.rpc.PublicClient, is_initialized: boolean?, waiting: table<table, function> }?
local session
local retry_timer, retry_ms = assert(vim.uv.new_timer()), FIRST_RETRY_MS

local function set_status(status)
  local previous = M.status
  M.status = status
  if not vim.deep_equal(previous, status) then
    M.on_status(previous)
  end
end

local function on_notification(method, params)
  if method == "kogd/status" then
    set_status({
      state = messages.one_line(params.state) or "error",
      message = messages.one_line(params.message),
      model = messages.one_line(params.model),
      warning = messages.one_line(params.warning),
      progress = tonumber(params.progress),
      latency_ms = tonumber(params.latencyMs),
      busy = params.busy == true or nil,
    })
  end
end

local function end_session()
  local waiting = session and session.waiting or {}
  session = nil
  M.on_ended()
  for _, on_answer in pairs(waiting) do
    on_answer("the language server ended before it answered; ask again")
  end
end

--- How the program is run: not in the repository, whose files a relative PYTHONPATH would import.
function M.surroundings()
  local env = options.values.address ~= "" and { KOGD_CONNECT = options.values.address } or nil
  return { cwd = vim.uv.os_homedir(), env = env }
end

local start

local function start_later(status, delay_ms)
  set_status(status)
  retry_timer:start(delay_ms, 0, function()
    vim.schedule(function()
      if M.status == status then
        start()
      end
    end)
  end)
end

local function failed(cause)
  end_session()
  start_later({ state = "error", message = cause .. "; see :checkhealth kogd" }, retry_ms)
  retry_ms = math.min(2 * retry_ms, LAST_RETRY_MS)
end

function start()
  local program, problem = locate.program()
  if not program then
    return start_later({ state = "missing", message = problem }, SEARCH_EVERY_MS)
  end
  local own, started_at_ms = { waiting = {} }, vim.uv.now()
  local function while_current(callback)
    return vim.schedule_wrap(function(...)
      if session == own then
        callback(...)
      end
    end)
  end

  local has_started, rpc = pcall(vim.lsp.rpc.start, { program, "lsp" }, {
    notification = while_current(on_notification),
    on_exit = while_current(function(code, signal)
      if vim.uv.now() - started_at_ms > LAST_RETRY_MS then
        retry_ms = FIRST_RETRY_MS
      end
      failed("the language server ended with " .. (signal ~= 0 and "signal " .. signal or "code " .. code))
    end),
  }, M.surroundings())
  if not has_started then
    return failed(program .. " cannot be run")
  end
  own.rpc, session = rpc, own
  set_status({ state = "starting" })

  local greeting = {
    processId = vim.uv.os_getpid(),
    clientInfo = { name = "Neovim", version = tostring(vim.version()) },
    rootUri = vim.NIL, -- the server finds each file's own repository
    capabilities = {
      general = { positionEncodings = { "utf-8" } },
      textDocument = { inlineCompletion = vim.empty_dict() },
    },
    initializationOptions = { status = true, nextEditInOtherFiles = true },
  }
  local on_greeted = while_current(function(failure)
    if failure then
      return rpc.terminate()
    end
    rpc.notify("initialized", vim.empty_dict())
    own.is_initialized = true
    set_status({ state = "loading" })
  end)
  rpc.request("initialize", greeting, on_greeted)
end

function M.is_running()
  return session ~= nil and session.is_initialized == true
end

--- Starts the server, unless it runs or is about to be tried again.
function M.begin()
  if M.status.state == "off" then
    start()
  end
end

--- For commands, which cannot do without the server.
---@return string? problem
function M.wait()
  if not session then
    start()
  end
  vim.wait(START_WAIT_MS, function()
    return not session or M.is_running()
  end, 20)
  if not M.is_running() then
    return M.status.message or "the language server is still starting; try again in a moment"
  end
end

function M.stop()
  local rpc = session and session.rpc
  end_session()
  retry_ms = FIRST_RETRY_MS
  set_status({ state = "off" })
  if rpc then
    rpc.request("shutdown", nil, function()
      rpc.notify("exit")
    end)
    vim.defer_fn(function()
      if not rpc.is_closing() then
        rpc.terminate()
      end
    end, EXIT_WAIT_MS)
  end
end

function M.notify(method, params)
  if M.is_running() then
    session.rpc.notify(method, params)
  end
end

--- The server must be running. A cancelled request gets no answer.
---@param on_answer fun(problem: string?, result: any)
---@return function cancel
function M.request(method, params, on_answer)
  local own, key = assert(session), {}
  own.waiting[key] = on_answer
  local _, id = own.rpc.request(method, params, function(failure, result)
    if session == own and own.waiting[key] then
      own.waiting[key] = nil
      on_answer(failure and (messages.one_line(failure.message) or "the request failed; see :Kogd why"), result)
    end
  end)
  return function()
    if own.waiting[key] and id then
      own.rpc.notify("$/cancelRequest", { id = id })
    end
    own.waiting[key] = nil
  end
end

return M
