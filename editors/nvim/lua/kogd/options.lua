-- The options of `setup()`, and which buffers get suggestions.

local messages = require("kogd.messages")

local MAX_BUFFER_MB = 8
local DEFAULTS = {
  path = "",
  address = "",
  enabled = true,
  next_edit = true,
  filetypes = {},
  keys = {
    accept = "<Tab>",
    accept_line = "<C-Down>",
    accept_word = "<C-Right>",
    dismiss = "<C-]>",
    suggest = "<M-Bslash>",
    next = "<M-]>",
    previous = "<M-[>",
    accept_edit = "<Tab>",
    reject_edit = "<Esc>",
  },
}

local M = {
  values = vim.deepcopy(DEFAULTS),
  faults = {}, ---@type string[]
}

--- A faulty option keeps its default, and the others still count.
local function merge(values, given, prefix)
  for name, value in pairs(given) do
    local default, shown = values[name], prefix .. tostring(name)
    if prefix == "filetypes." and type(name) == "string" then
      default = true
    end
    if default == nil then
      table.insert(M.faults, ("there is no option %s"):format(shown))
    elseif prefix == "keys." and (value == false or value == "") then
      values[name] = false
    elseif type(value) ~= type(default) then
      table.insert(M.faults, ("the option %s must be a %s"):format(shown, type(default)))
    elseif type(value) == "table" then
      merge(default, value, shown .. ".")
    else
      values[name] = value
    end
  end
end

---@param given table
function M.set(given)
  vim.validate("options", given, "table")
  M.values, M.faults = vim.deepcopy(DEFAULTS), {}
  merge(M.values, given, "")
  if #M.faults > 0 then
    messages.warn(table.concat(M.faults, ", and ") .. "; see :help kogd-options")
  end
end

--- Why the server must never see this buffer.
---@return string?
function M.unfit(buffer)
  local settings = vim.bo[buffer]
  if settings.buftype ~= "" or settings.binary then
    return "this is a special or binary buffer; open a source file"
  elseif not settings.modifiable then
    return "this buffer cannot be changed; :set modifiable"
  elseif vim.api.nvim_buf_get_offset(buffer, vim.api.nvim_buf_line_count(buffer)) > MAX_BUFFER_MB * 2 ^ 20 then
    return ("this buffer is over %d MB; open a smaller file"):format(MAX_BUFFER_MB)
  end
end

function M.is_on_for_filetype(filetype)
  local switches = M.values.filetypes
  return switches[filetype] or (switches[filetype] == nil and switches["*"] ~= false)
end

function M.is_on_for_buffer(buffer)
  local switch = vim.b[buffer].kogd_enabled
  return switch ~= false and switch ~= 0
end

--- Why this buffer gets no suggestions.
---@return string?
function M.refusal(buffer)
  if not M.values.enabled then
    return "suggestions are off; :Kogd toggle"
  elseif not M.is_on_for_filetype(vim.bo[buffer].filetype) then
    return "suggestions are off for this filetype; :Kogd toggle filetype"
  elseif not M.is_on_for_buffer(buffer) then
    return "suggestions are off for this buffer; :Kogd toggle buffer"
  end
  return M.unfit(buffer)
end

return M
