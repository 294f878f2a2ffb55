-- Draws a predicted edit in the buffer, and a hint at the cursor where the edit is out of sight.

local extmarks = require("kogd.extmarks")
local text = require("kogd.text")

local api = vim.api
local marks = extmarks.group("kogd.next_edit")

local M = {}

function M.define_highlights()
  api.nvim_set_hl(0, "KogdAdded", { link = "DiffAdd", default = true })
  api.nvim_set_hl(0, "KogdRemoved", { link = "DiffDelete", default = true })
  api.nvim_set_hl(0, "KogdHint", { link = "DiagnosticVirtualTextHint", default = true })
end

M.clear = marks.clear

local function splits_word(line, column)
  return column > 0 and line:sub(column, column + 1):find("^[%w_\128-\255][%w_\128-\255]") ~= nil
end

--- Whole words are shown as replaced, which reads better than the few letters that differ.
local function draw_changed_line(row, old, new)
  local head, tail = text.shared_ends(old, new, #old)
  while splits_word(old, head) or splits_word(new, head) do
    head = head - 1
  end
  while splits_word(old, #old - tail) or splits_word(new, #new - tail) do
    tail = tail - 1
  end
  marks.set(row, head, { end_col = #old - tail, hl_group = "KogdRemoved" })
  local added = text.laid_out({ { new:sub(head + 1, #new - tail), "KogdAdded" } }, text.width(new:sub(1, head), 0))
  marks.set(row, #old - tail, { virt_text = added, virt_text_pos = "inline" })
end

--- The new lines go under the old ones, or else under the line above.
local function draw_replaced_lines(row, old_count, new)
  for removed = row, row + old_count - 1 do
    marks.set(removed, 0, { line_hl_group = "KogdRemoved" })
  end
  local added = vim.tbl_map(function(line)
    return (text.laid_out({ { line == "" and " " or line, "KogdAdded" } }, 0))
  end, new)
  marks.set(row + old_count - 1, 0, { virt_lines = added, virt_lines_overflow = "scroll" })
end

--- The lines that an edit of the current buffer changes, without those at either end that stay.
---@param edit lsp.TextEdit
---@return integer row
---@return string[] old
---@return string[] new
function M.changed_lines(edit)
  local start, stop = edit.range.start, edit.range["end"]
  local row, old = start.line, api.nvim_buf_get_lines(0, start.line, stop.line + 1, false)
  local before, after = (old[1] or ""):sub(1, start.character), old[stop.line - row + 1]
  local new = text.split(before .. edit.newText .. (after or ""):sub(stop.character + 1))
  if not after and new[#new] == "" then -- the edit reaches past the last line
    table.remove(new)
  end
  -- Nothing can be drawn above the first line, so an insertion there is shown as replacing it.
  local kept = row == 0 and #new > #old and old[1] ~= new[1] and 1 or 0
  while #old > kept and old[#old] == new[#new] do
    old[#old], new[#new] = nil, nil
  end
  while #old > 0 and old[1] == new[1] do
    row, old, new = row + 1, vim.list_slice(old, 2), vim.list_slice(new, 2)
  end
  return row, old, new
end

---@param edit lsp.TextEdit of the current buffer
function M.draw(edit)
  local row, old, new = M.changed_lines(edit)
  if #old ~= #new then
    return draw_replaced_lines(row, #old, new)
  end
  for index = 1, #old do
    draw_changed_line(row + index - 1, old[index], new[index])
  end
end

function M.hint(words)
  marks.set(text.cursor(), 0, { virt_text = { { words, "KogdHint" } }, hl_mode = "combine" })
end

return M
