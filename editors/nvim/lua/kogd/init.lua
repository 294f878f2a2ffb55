-- The plugin's public functions, which `:help kogd-lua` describes.

local accept = require("kogd.accept")
local keys = require("kogd.keys")
local loop = require("kogd.loop")
local options = require("kogd.options")
local server = require("kogd.server")
local status = require("kogd.status")

local M = {
  accept = accept.all,
  accept_line = accept.line,
  accept_word = accept.word,
  dismiss = loop.dismiss,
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
