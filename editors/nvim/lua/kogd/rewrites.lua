-- Rewriting by instruction, and filling in a stub's body.

local documents = require("kogd.documents")
local edits = require("kogd.edits")
local messages = require("kogd.messages")
local preview = require("kogd.preview")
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

local function run(buffer, activity, method, params)
  local problem = jobs[buffer] and "the model is still at work in this buffer; wait, or :Kogd cancel"
    or edits.refusal(buffer, {})
    or server.wait()
  if problem then
    return messages.warn(problem)
  end
  documents.sync_unsaved()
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
    failure = failure or edits.refusal(buffer, answer.edits)
    job.finish(failure)
    if not failure then
      preview.show(document, answer)
    end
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
    run(buffer, "rewriting", "kogd/rewrite", { range = range, instruction = text.sendable(words), followUses = true })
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
  local buffer = api.nvim_get_current_buf()
  local job, had_preview = jobs[buffer], preview.discard(buffer)
  if job then
    job.finish()
  end
  messages.inform((job or had_preview) and "cancelled" or "nothing is being rewritten in this buffer")
end

return M
