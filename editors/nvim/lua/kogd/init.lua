-- The plugin's public functions, which `:help kogd-lua` describes.

local accept = require("kogd.accept")
local keys = require("kogd.keys")
local loop = require("kogd.loop")
local next_edit = require("kogd.next_edit")
local options = require("kogd.options")
local server = require("kogd.server")
local status = require("kogd.status")

local M = {
  accept = function()
    return accept.all() or next_edit.accept()
  end,
  accept_line = accept.line,
  accept_word = accept.word,
  dismiss = function()
    return loop.dismiss() or next_edit.reject()
  end,
  accept_edit = next_edit.accept,
  reject_edit = next_edit.reject,
  suggest = loop.suggest,
  next = loop.next,
  previous = loop.previous,
  status = status.get,
  statusline = status.line,
}

---@param given? table
function M.setup(given)
  local before = options.values
  options.set(given or {})
  loop.reset()
  next_edit.reset()
  keys.configure(M)
  if not vim.g.loaded_kogd then
    vim.g.loaded_kogd = true
    require("kogd.command").create()
    loop.start()
  elseif before.path ~= options.values.path or before.address ~= options.values.address then
    server.stop()
  end
  vim.schedule(loop.follow_switches)
end

return M
