-- Strings and positions. Rows and columns count from 0, and columns are bytes, as in Neovim's API and in our LSP.

local M = {}

local lpeg = vim.lpeg
local R, P = lpeg.R, lpeg.P
local TAIL = R("\128\191")
local MULTIBYTE = R("\194\223") * TAIL
  + (P("\224") * R("\160\191") + R("\225\236", "\238\239") * TAIL + P("\237") * R("\128\159")) * TAIL
  + (P("\240") * R("\144\191") + R("\241\243") * TAIL + P("\244") * R("\128\143")) * TAIL * TAIL
local SENDABLE = lpeg.Cs((R("\1\12", "\14\127") + MULTIBYTE + P(1) / "?") ^ 0)

--- JSON cannot carry bytes that are not UTF-8, and to LSP a CR ends a line. Every column keeps its place.
function M.sendable(line)
  return line:find("[%z\r\128-\255]") and SENDABLE:match((line:gsub("\r$", ""))) or line
end

function M.sendable_lines(buffer, first, stop)
  return vim.tbl_map(M.sendable, vim.api.nvim_buf_get_lines(buffer, first, stop, false))
end

---@return integer row
---@return integer column
function M.cursor()
  local row, column = unpack(vim.api.nvim_win_get_cursor(0))
  return row - 1, column
end

function M.line(buffer, row)
  return vim.api.nvim_buf_get_lines(buffer, row, row + 1, true)[1]
end

function M.split(text)
  return vim.split(text, "\n", { plain = true })
end

--- Whether `text` only adds to `part`.
function M.holds_in_order(text, part)
  local found = 0
  for index = 1, #part do
    found = text:find(part:sub(index, index), found + 1, true)
    if not found then
      return false
    end
  end
  return true
end

local function continues_character(text, index)
  local byte = text:byte(index)
  return byte ~= nil and byte >= 0x80 and byte < 0xC0
end

--- How many bytes two texts share at the start and at the end, in whole characters. The end takes precedence.
---@return integer head
---@return integer tail
function M.shared_ends(old, new, max_tail)
  local head, tail, shorter = 0, 0, math.min(#old, #new)
  while tail < math.min(shorter, max_tail) and old:byte(#old - tail) == new:byte(#new - tail) do
    tail = tail + 1
  end
  while continues_character(old, #old - tail + 1) do
    tail = tail - 1
  end
  while head < shorter - tail and old:byte(head + 1) == new:byte(head + 1) do
    head = head + 1
  end
  while continues_character(old, head + 1) do
    head = head - 1
  end
  return head, tail
end

--- The position after `text`, if that begins at the start of `row`.
---@return lsp.Position
function M.position_after(row, text)
  local lines = M.split(text)
  return { line = row + #lines - 1, character = #lines[#lines] }
end

---@param edits lsp.TextEdit[] in order
function M.edited(whole, edits)
  local starts, pieces, done = {}, {}, 0
  for start in whole:gmatch("()[^\n]*\n") do
    table.insert(starts, start - 1)
  end
  local function offset(position)
    return (starts[position.line + 1] or #whole) + position.character
  end
  for _, edit in ipairs(edits) do
    vim.list_extend(pieces, { whole:sub(done + 1, offset(edit.range.start)), (edit.newText:gsub("\r\n?", "\n")) })
    done = offset(edit.range["end"])
  end
  return table.concat(pieces) .. whole:sub(done + 1)
end

function M.width(characters, column)
  return vim.fn.strdisplaywidth((characters:gsub("%z", "\n")), column) -- Vimscript spells NUL as a line feed
end

--- Tabs are widened here, since virtual text does not know which column it starts in.
---@return table[] chunks
---@return integer end_column
function M.laid_out(chunks, column)
  for _, chunk in ipairs(chunks) do
    chunk[1] = chunk[1]:gsub("([^\t]*)(\t?)", function(run, tab)
      column = column + M.width(run, column)
      local spaces = M.width(tab, column)
      column = column + spaces
      return run .. (" "):rep(spaces)
    end)
  end
  return chunks, column
end

return M
