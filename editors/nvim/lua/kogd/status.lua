-- The state of things, for status lines and for `:Kogd status`.

local options = require("kogd.options")
local rewrites = require("kogd.rewrites")
local server = require("kogd.server")

local MAX_WARNING_CHARACTERS = 40

local M = {}

---@return kogd.Status status for the current buffer
function M.get()
  local refusal = options.refusal(vim.api.nvim_get_current_buf())
  return vim.tbl_extend("force", server.status, refusal and { state = "off", message = refusal } or {})
end

local function shortened(words)
  local start = vim.fn.strcharpart(words, 0, MAX_WARNING_CHARACTERS)
  return start == words and words or start .. "…"
end

local function label(status)
  if status.busy and (status.state == "ready" or status.state == "error") then
    return "working"
  elseif status.state == "ready" and status.latency_ms then
    return ("%.0f ms"):format(status.latency_ms)
  elseif status.state == "loading" and status.progress then
    return ("%s %d%%"):format(status.message and status.message:match("^%a+") or "loading", 100 * status.progress)
  end
  return status.state == "missing" and "not found" or status.state
end

--- In the syntax of 'statusline', where the daemon's words must not become items.
function M.line()
  local buffer, status = vim.api.nvim_get_current_buf(), M.get()
  if vim.bo[buffer].buftype ~= "" or (status.state == "off" and not status.message) then
    return ""
  end
  local line = "kogd " .. (rewrites.activity(buffer) or label(status))
  if status.warning and status.state ~= "off" then
    line = ("%s (%s)"):format(line, shortened(status.warning))
  end
  return (line:gsub("%%", "%%%%"))
end

---@return string[]
function M.details(status)
  local lines = { status.message and ("%s: %s"):format(label(status), status.message) or status.state }
  lines[#lines + 1] = status.busy and "the model is working on a request" or nil
  lines[#lines + 1] = status.warning and "warning: " .. status.warning
  lines[#lines + 1] = status.model and "model: " .. status.model
  lines[#lines + 1] = status.latency_ms and ("last suggestion: %.0f ms"):format(status.latency_ms)
  return lines
end

function M.redraw()
  vim.api.nvim_exec_autocmds("User", { pattern = "KogdStatus", modeline = false })
  vim.cmd("redrawstatus!")
end

return M
