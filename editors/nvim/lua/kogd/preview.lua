-- Shows a rewrite as a diff, and applies it to all its files or to none.

local documents = require("kogd.documents")
local edits = require("kogd.edits")
local messages = require("kogd.messages")
local text = require("kogd.text")

local api = vim.api
local HEADING = "Enter applies this change, and q discards it."

---@class kogd.FileChange
---@field uri string
---@field name string as the user is shown it
---@field buffer? integer unless the file is yet to be loaded
---@field old_text string that the edits were made for, with a line feed after every line
---@field edits lsp.TextEdit[]

---@class kogd.Preview
---@field changes kogd.FileChange[] the first is for the buffer in which the user asked
---@field notes string[]
---@field unsettled { uri: string, range: lsp.Range, message: string }[]

local M = {}

local previews = {} ---@type table<integer, kogd.Preview> by the buffer that holds the diff

local function shown_name(path)
  return messages.one_line(vim.fn.fnamemodify(path, ":~:.")) or "[No Name]"
end

local function with_last_line_feed(whole)
  return vim.endswith(whole, "\n") and whole or whole .. "\n"
end

--- Its edits are of whole lines, but count a byte-order mark, which Neovim keeps out of the buffer.
---@return kogd.FileChange
local function other_file_change(file)
  for _, edit in ipairs(file.edits) do
    edit.range.start.character = edit.range.start.line == 0 and 0 or edit.range.start.character
  end
  local name = shown_name(vim.uri_to_fname(file.uri))
  return { uri = file.uri, name = name, old_text = with_last_line_feed(file.oldText), edits = file.edits }
end

---@param preview kogd.Preview
local function diff_lines(preview)
  local lines = vim.list_extend({ HEADING }, preview.notes)
  lines[#lines + 1] = #preview.unsettled > 0 and ("Uses left for the quickfix list: %d"):format(#preview.unsettled)
    or nil
  for _, change in ipairs(preview.changes) do
    local new_text = with_last_line_feed(text.edited(change.old_text, change.edits))
    local diff = (vim.text.diff or vim.diff)(change.old_text, new_text, { ctxlen = 3 }) -- Neovim 0.12 moved it
    if diff ~= "" then
      vim.list_extend(lines, text.split(("\n--- %s\n+++ %s\n%s"):format(change.name, change.name, diff:sub(1, -2))))
    end
  end
  return lines
end

---@param preview kogd.Preview
local function conclude(preview, outcome)
  local own = preview.changes[1]
  local items = vim.tbl_map(function(use)
    local buffer = use.uri == own.uri and own.buffer or documents.buffer_of(use.uri)
    local start = use.range.start
    return { bufnr = buffer, lnum = start.line + 1, col = start.character + 1, text = messages.one_line(use.message) }
  end, preview.unsettled)
  if #items > 0 then
    vim.fn.setqflist({}, " ", { title = "kogd: uses that were not updated", items = items })
    api.nvim_win_call(0, function() -- so that the cursor stays where it is
      vim.cmd("botright copen")
    end)
  end
  messages.inform(outcome)
end

--- Loads the change's file, and checks it.
---@param change kogd.FileChange
---@return string? problem
local function obstacle(change)
  change.buffer = change.buffer or documents.buffer_of(change.uri)
  if not pcall(vim.fn.bufload, change.buffer) or not api.nvim_buf_is_loaded(change.buffer) then
    return "it cannot be opened"
  elseif table.concat(text.sendable_lines(change.buffer, 0, -1), "\n") .. "\n" ~= change.old_text then
    return "it has changed meanwhile; ask again"
  end
  return edits.refusal(change.buffer, change.edits)
end

--- The diff that this buffer holds, or that was asked for in it.
---@return integer? diff_buffer
local function find(buffer)
  for diff_buffer, preview in pairs(previews) do
    if buffer == diff_buffer or buffer == preview.changes[1].buffer then
      return diff_buffer
    end
  end
end

---@return boolean was_open
function M.discard(buffer)
  local diff_buffer = find(buffer)
  if diff_buffer then
    api.nvim_buf_delete(diff_buffer, { force = true })
  end
  return diff_buffer ~= nil
end

function M.apply()
  local diff_buffer = find(api.nvim_get_current_buf())
  if not diff_buffer then
    return messages.warn("no change is waiting in this buffer")
  end
  local preview = previews[diff_buffer]
  for _, change in ipairs(preview.changes) do
    local problem = obstacle(change)
    if problem then
      return messages.warn(("nothing was changed, because of %s: %s"):format(change.name, problem))
    end
  end
  M.discard(diff_buffer)
  for _, change in ipairs(preview.changes) do
    edits.apply(change.buffer, change.edits)
  end
  documents.sync_unsaved()
  local count = #preview.changes
  conclude(preview, count == 1 and "done; u takes it back" or ("changed %d buffers; :wall saves them"):format(count))
end

---@param preview kogd.Preview
local function open(preview)
  local own, lines = preview.changes[1].buffer, diff_lines(preview)
  -- An answer comes at any time, and must not take the keys of someone who is typing, or working elsewhere.
  local is_awaited = api.nvim_get_current_buf() == own and api.nvim_get_mode().mode == "n"
  local buffer = api.nvim_create_buf(false, true)
  previews[buffer] = preview
  api.nvim_buf_set_name(buffer, "kogd://diff/" .. buffer)
  api.nvim_buf_set_lines(buffer, 0, -1, true, lines)
  vim.bo[buffer].modifiable, vim.bo[buffer].bufhidden, vim.bo[buffer].filetype = false, "wipe", "diff"
  api.nvim_create_autocmd("BufWipeout", {
    buffer = buffer,
    callback = function()
      previews[buffer] = nil
    end,
  })
  vim.keymap.set("n", "<CR>", M.apply, { buffer = buffer, nowait = true })
  vim.keymap.set("n", "q", "<Cmd>bwipeout<CR>", { buffer = buffer, nowait = true })
  local height = math.min(#lines, math.floor(vim.o.lines / 2))
  -- No window can be opened from the command-line window, or where there is no room. The diff then waits unseen.
  if not pcall(api.nvim_open_win, buffer, is_awaited, { split = "below", win = -1, height = height }) then
    messages.warn(("the diff could not be shown; :sbuffer %d"):format(buffer))
  elseif not is_awaited then
    messages.inform("the change is ready; Enter in its diff applies it")
  end
end

---@param document kogd.Document as the answer knows it
---@param answer table of `kogd/rewrite` or `kogd/fill`
function M.show(document, answer)
  local own = { uri = document.uri, name = shown_name(document.name), buffer = document.buffer, edits = answer.edits }
  own.old_text = table.concat(document.lines, "\n") .. "\n"
  local preview = {
    changes = vim.list_extend({ own }, vim.tbl_map(other_file_change, answer.otherFiles or {})),
    notes = vim.tbl_map(messages.one_line, answer.notes),
    unsettled = answer.unsettled or {},
  }
  M.discard(document.buffer)
  if #answer.edits == 0 and #preview.changes == 1 then
    conclude(preview, table.concat(preview.notes, "\n"))
  else
    open(preview)
  end
end

return M
