-- Rewriting by instruction, and filling in a stub's body.

local documents = require("kogd.documents")
local messages = require("kogd.messages")
local options = require("kogd.options")
local server = require("kogd.server")
local text = require("kogd.text")

local api = vim.api
-- It comes while the user types, so it is short enough to need no hit-enter prompt.
local DROPPED = "the buffer changed, so the answer was dropped; ask again"

local M = { on_activity = function() end }

local jobs = {} ---@type table<integer, { activity: string, finish: function }> by buffer

---@return string? activity
function M.activity(buffer)
  return jobs[buffer] and jobs[buffer].activity
end

--- Whether an edit replaces a line that the server was sent with stand-ins for some of its bytes.
local function would_lose_bytes(document, edits)
  return vim.iter(edits):any(function(edit)
    local first, stop = edit.range.start.line, edit.range["end"].line + math.min(edit.range["end"].character, 1)
    local lines = api.nvim_buf_get_lines(document.buffer, first, stop, false)
    return not vim.deep_equal(lines, vim.list_slice(document.lines, first + 1, stop))
  end)
end

--- The server's text ends in a line feed, and a buffer's last line does not. An edit that reaches past it is moved back.
local function within_buffer(document, edit)
  local lines, start = document.lines, edit.range.start
  if edit.range["end"].line < #lines then
    return edit
  end
  local new_text = edit.newText
  if start.line > 0 and start.character == 0 then
    start, new_text =
      { line = start.line - 1, character = #text.line(document.buffer, start.line - 1) }, "\n" .. new_text
  end
  local stop = { line = #lines - 1, character = #text.line(document.buffer, #lines - 1) }
  return { range = { start = start, ["end"] = stop }, newText = (new_text:gsub("\n$", "")) }
end

local function end_undo_step(buffer)
  api.nvim_buf_call(buffer, function()
    vim.cmd("let &l:undolevels = &l:undolevels") -- see :help undo-close-block
  end)
end

---@return string? problem
local function apply(document, answer)
  local buffer = document.buffer
  if would_lose_bytes(document, answer.edits) then
    return "these lines hold a stray CR, a NUL or bytes that are not UTF-8; reopen the file with ++ff or ++enc"
  end
  local edits = vim.tbl_map(function(edit)
    return within_buffer(document, edit)
  end, answer.edits)
  end_undo_step(buffer)
  vim.lsp.util.apply_text_edits(edits, buffer, "utf-8")
  end_undo_step(buffer)
  local notes = vim.tbl_map(messages.one_line, answer.notes)
  messages.inform(#notes > 0 and table.concat(notes, "\n") or "done; u takes it back")
end

--- Why a rewrite may not change this buffer.
---@return string?
local function refusal(buffer)
  return options.unfit(buffer) or vim.bo[buffer].readonly and "this buffer is read-only; :set noreadonly" or nil
end

local function run(buffer, activity, method, params)
  local problem = jobs[buffer] and "the model is still at work in this buffer; wait, or :Kogd cancel"
    or refusal(buffer)
    or server.wait()
  if problem then
    return messages.warn(problem)
  end
  local document, job, cancel = documents.sync(buffer), { activity = activity }, nil
  jobs[buffer], document.is_lent = job, true

  function job.finish(failure)
    if jobs[buffer] == job then
      jobs[buffer], document.is_lent = nil, nil
      cancel()
      documents.review()
      M.on_activity()
      if failure then
        messages.warn(failure)
      end
    end
  end

  -- The server decides which edits an answer outlasts, and stops the model at any other, so it is told of each.
  local function follow()
    if jobs[buffer] == job and not documents.catch_up(document) then
      job.finish(DROPPED)
    end
  end
  local function on_edit()
    vim.schedule(follow)
    return jobs[buffer] ~= job -- true detaches
  end
  api.nvim_buf_attach(buffer, false, { on_lines = on_edit, on_reload = on_edit, on_detach = on_edit })

  params.textDocument = { uri = document.uri }
  cancel = server.request(method, params, function(failure, answer)
    vim.cmd.redraw() -- so that the next message replaces the last
    if not failure and not (documents.catch_up(document) and answer.version == document.version) then
      failure = DROPPED
    end
    job.finish(failure or refusal(buffer) or apply(document, answer))
  end)
  M.on_activity()
  messages.inform(activity .. "…")
end

local function cursor_position()
  local row, column = text.cursor()
  return { line = row, character = column }
end

---@param instruction string asked for if empty
---@param lines? { first: integer, last: integer } from 1; without them, the definition at the cursor
function M.rewrite(instruction, lines)
  local buffer = api.nvim_get_current_buf()
  local range = { start = cursor_position(), ["end"] = cursor_position() }
  if lines then
    range.start = { line = lines.first - 1, character = 0 }
    range["end"] = { line = lines.last - 1, character = #text.line(buffer, lines.last - 1) }
  end
  local tick = api.nvim_buf_get_changedtick(buffer)
  local function go(words)
    if not words or vim.trim(words) == "" or not api.nvim_buf_is_loaded(buffer) then
      return
    elseif api.nvim_buf_get_changedtick(buffer) ~= tick then
      return messages.warn("the buffer changed while you wrote the instruction; ask again")
    end
    run(buffer, "rewriting", "kogd/rewrite", { range = range, instruction = text.sendable(words) })
  end
  if instruction ~= "" then
    go(instruction)
  else
    vim.ui.input({ prompt = "What should change? " }, go)
  end
end

function M.fill()
  run(api.nvim_get_current_buf(), "writing the body", "kogd/fill", { position = cursor_position() })
end

function M.cancel()
  local job = jobs[api.nvim_get_current_buf()]
  if job then
    job.finish()
  end
  messages.inform(job and "cancelled" or "nothing is being rewritten in this buffer")
end

return M
