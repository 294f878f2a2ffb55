-- The latest answer, and what is left of it at the cursor.
--
-- What is left is worked out from the buffer whenever it is needed. Autocommands wait while keys are queued, so
-- anything that they had stored would be stale for an accept key that comes in a burst.

local ghost = require("kogd.ghost")
local keys = require("kogd.keys")
local text = require("kogd.text")

local api = vim.api

---@class kogd.Offer
---@field text string to insert at the cursor
---@field replaced string after the cursor, which gives way to it
---@field command? lsp.Command

---@class kogd.Answer
---@field buffer integer
---@field row integer
---@field lines_below integer
---@field before string
---@field after string
---@field offers kogd.Offer[] as they were at that place
---@field chosen integer
---@field is_manual boolean

local KEYS = { "accept", "accept_line", "accept_word", "dismiss", "suggest", "next", "previous" }

local M = { on_change = function() end }

local answer ---@type kogd.Answer?

function M.is_inserting()
  return vim.startswith(api.nvim_get_mode().mode, "i")
end

--- Once an entry of the completion menu is selected, the keys are the menu's.
function M.yields_to_menu()
  return vim.fn.pumvisible() == 1 and vim.fn.complete_info({ "selected" }).selected >= 0
end

---@param offer kogd.Offer
---@return kogd.Offer?
local function remainder(offer)
  local row, column = text.cursor()
  if
    answer.buffer ~= api.nvim_get_current_buf()
    or row < answer.row
    or api.nvim_buf_line_count(0) - row - 1 ~= answer.lines_below
  then
    return nil
  end
  local typed = table.concat(api.nvim_buf_get_text(0, answer.row, 0, row, column, {}), "\n")
  local whole, kept = answer.before .. offer.text, answer.after:sub(#offer.replaced + 1)
  local rest = text.line(0, row):sub(column + 1)
  if #typed < #answer.before or not vim.startswith(whole, typed) or not vim.endswith(rest, kept) then
    return nil
  end
  -- A plugin may have closed a bracket since. That closer gives way if the suggestion brings its own.
  local left, replaced = whole:sub(#typed + 1), rest:sub(1, #rest - #kept)
  if left ~= "" and left ~= replaced and (replaced == offer.replaced or text.holds_in_order(left, replaced)) then
    return { text = left, replaced = replaced, command = offer.command }
  end
end

--- What an accept would do now.
---@return kogd.Offer?
function M.current()
  if answer and M.is_inserting() and not M.yields_to_menu() then
    return remainder(answer.offers[answer.chosen])
  end
end

--- The numbers of the offers that agree with what has been typed.
local function choices()
  return vim.tbl_filter(function(number)
    return remainder(answer.offers[number]) ~= nil
  end, vim.fn.range(1, #answer.offers))
end

function M.clear()
  answer = nil
  ghost.clear()
  keys.give_back("suggestion")
  M.on_change()
end

--- Makes the screen and the keys agree with the buffer.
---@return boolean is_showing
function M.refresh()
  local numbers = answer and M.is_inserting() and not M.yields_to_menu() and choices() or {}
  if #numbers == 0 then
    M.clear()
    return false
  end
  answer.chosen = vim.list_contains(numbers, answer.chosen) and answer.chosen or numbers[1]
  local count = answer.is_manual and ("(%d/%d)"):format(vim.fn.index(numbers, answer.chosen) + 1, #numbers) or nil
  ghost.draw(assert(M.current()), count)
  keys.borrow("suggestion", KEYS)
  M.on_change()
  return true
end

--- `items` must be for the cursor's present place. The server's ranges start there, and stay on its line.
---@param items lsp.InlineCompletionItem[]
function M.show(items, is_manual)
  local row, column = text.cursor()
  local line = text.line(0, row)
  local offers = vim.tbl_map(function(item)
    return {
      text = item.insertText,
      replaced = line:sub(column + 1, item.range["end"].character),
      command = item.command,
    }
  end, items)
  answer = {
    buffer = api.nvim_get_current_buf(),
    row = row,
    lines_below = api.nvim_buf_line_count(0) - row - 1,
    before = line:sub(1, column),
    after = line:sub(column + 1),
    offers = offers,
    chosen = 1,
    is_manual = is_manual,
  }
  M.refresh()
end

--- Whether there are alternatives to move among.
function M.can_cycle()
  return M.current() ~= nil and answer.is_manual and #choices() > 1
end

function M.cycle(step)
  local numbers = choices()
  answer.chosen = numbers[(vim.fn.index(numbers, answer.chosen) + step) % #numbers + 1]
  M.refresh()
end

--- An edit away from the cursor's line makes the answer one for another text.
function M.edited(buffer, lines_above, lines_below)
  if answer and answer.buffer == buffer and (lines_above < answer.row or lines_below < answer.lines_below) then
    answer = nil
    vim.schedule(M.refresh)
  end
end

return M
