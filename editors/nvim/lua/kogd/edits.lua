-- Applies the server's edits to a buffer.

local options = require("kogd.options")
local text = require("kogd.text")

local api = vim.api

local M = {}

--- Whether an edit replaces a line that the server was sent with stand-ins for some of its bytes.
local function would_lose_bytes(buffer, edit)
  local first, stop = edit.range.start.line, edit.range["end"].line + math.min(edit.range["end"].character, 1)
  return vim.iter(api.nvim_buf_get_lines(buffer, first, stop, false)):any(function(line)
    return text.sendable(line) ~= line
  end)
end

--- Why these edits may not be made in this buffer.
---@param edits lsp.TextEdit[]
---@return string?
function M.refusal(buffer, edits)
  if vim.bo[buffer].readonly then
    return "this buffer is read-only; :set noreadonly"
  end
  for _, edit in ipairs(edits) do
    if would_lose_bytes(buffer, edit) then
      return "these lines hold a stray CR, a NUL or bytes that are not UTF-8; reopen the file with ++ff or ++enc"
    end
  end
  return options.unfit(buffer)
end

--- The server's text ends in a line feed, and a buffer's last line does not. An edit that reaches past it is moved back.
local function within_buffer(buffer, edit)
  local line_count, start, new_text =
    api.nvim_buf_line_count(buffer), edit.range.start, edit.newText:gsub("\r\n?", "\n")
  if edit.range["end"].line < line_count then
    return edit
  end
  if start.line > 0 and start.character == 0 then
    start, new_text = { line = start.line - 1, character = #text.line(buffer, start.line - 1) }, "\n" .. new_text
  end
  local stop = { line = line_count - 1, character = #text.line(buffer, line_count - 1) }
  return { range = { start = start, ["end"] = stop }, newText = (new_text:gsub("\n$", "")) }
end

local function end_undo_step(buffer)
  api.nvim_buf_call(buffer, function()
    vim.cmd("let &l:undolevels = &l:undolevels") -- see :help undo-close-block
  end)
end

--- As one undo step.
---@param edits lsp.TextEdit[]
function M.apply(buffer, edits)
  local fitted = vim.tbl_map(function(edit)
    return within_buffer(buffer, edit)
  end, edits)
  end_undo_step(buffer)
  vim.lsp.util.apply_text_edits(fitted, buffer, "utf-8")
  end_undo_step(buffer)
end

return M
