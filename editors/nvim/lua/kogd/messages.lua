-- What the user is told, and other programs' words made fit for that.

local M = {}

---@param text any
---@return string? line nil unless there are words
function M.one_line(text)
  return type(text) == "string" and text ~= "" and (text:gsub("%c+", " ")) or nil
end

function M.inform(text)
  vim.notify("kogd: " .. text, vim.log.levels.INFO)
end

function M.warn(text)
  vim.notify("kogd: " .. text, vim.log.levels.WARN)
end

return M
