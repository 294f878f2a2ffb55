-- Draws a suggestion as the line would look once it is accepted.

local extmarks = require("kogd.extmarks")
local text = require("kogd.text")

local api = vim.api
local marks = extmarks.group("kogd")
local waiting_marks = extmarks.group("kogd.waiting")

local M = {}

function M.define_highlights()
  local has_hints = vim.fn.has("nvim-0.12") == 1 -- before that, these are the groups that its hints link to
  api.nvim_set_hl(0, "KogdSuggestion", { link = has_hints and "ComplHint" or "NonText", default = true })
  api.nvim_set_hl(0, "KogdCount", { link = has_hints and "ComplHintMore" or "MoreMsg", default = true })
end

M.clear = marks.clear

--- Marks the cursor's line while a slow request runs, since the default status line says nothing of kogd.
function M.show_waiting(is_waiting)
  waiting_marks.clear()
  if is_waiting then
    local row = text.cursor()
    waiting_marks.set(row, 0, { virt_text = { { "…", "KogdCount" } } })
  end
end

---@param offer kogd.Offer
---@param count? string which alternative this is
function M.draw(offer, count)
  M.clear()
  local row, column = text.cursor()
  local line = text.line(0, row)
  local rest, start = line:sub(column + 1), text.width(line:sub(1, column), 0)

  -- Text can be slipped in only if the rest of the line stays as it is. Otherwise that is covered, and drawn anew.
  local is_one_line = not offer.text:find("\n")
  local only_adds = rest == "" or (is_one_line and vim.endswith(offer.text, offer.replaced))
  local lines = vim.tbl_map(function(each)
    return { { each, "KogdSuggestion" } }
  end, text.split(only_adds and offer.text:sub(1, #offer.text - #offer.replaced) or offer.text))
  if not only_adds then
    table.insert(lines[#lines], { rest:sub(#offer.replaced + 1) })
  end
  local first, stop = text.laid_out(table.remove(lines, 1), start)
  for _, chunks in ipairs(lines) do
    text.laid_out(chunks, 0)
  end
  if not only_adds then
    table.insert(first, { (" "):rep(start + text.width(rest, start) - stop) })
  end

  local unseen = vim.fn.winline() + #lines - vim.fn.winheight(0)
  if unseen > 0 then
    count = ("%s(+%d below)"):format(count and count .. " " or "", unseen)
  end
  if count and only_adds then
    marks.set(row, column, { virt_text = { { count, "KogdCount" } } })
  elseif count then
    table.insert(first, { " " .. count, "KogdCount" })
  end
  marks.set(row, column, {
    virt_text = first,
    virt_text_pos = only_adds and "inline" or "overlay",
    virt_lines = lines,
    virt_lines_overflow = "scroll",
    hl_mode = only_adds and "combine" or "replace",
  })
end

return M
