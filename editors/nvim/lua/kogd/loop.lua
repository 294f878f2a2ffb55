-- When to ask: at once after each edit in Insert mode, with one request open at most. The server does the pacing.

local documents = require("kogd.documents")
local ghost = require("kogd.ghost")
local keys = require("kogd.keys")
local messages = require("kogd.messages")
local next_edit = require("kogd.next_edit")
local options = require("kogd.options")
local server = require("kogd.server")
local status = require("kogd.status")
local suggestion = require("kogd.suggestion")
local text = require("kogd.text")

local api = vim.api
local MANUAL, AUTOMATIC = 1, 2 -- LSP's trigger kinds

local M = {}

---@alias kogd.Place { document: kogd.Document, version: integer, row: integer, column: integer }

local asked ---@type kogd.Place?
local settled ---@type kogd.Place? not to be asked about again, whatever the daemon does
local cancel_request ---@type function?
local has_told_of_missing_program = false

--- Makes the sign of work and the dismiss key agree with whether an answer is awaited.
local function follow_request()
  ghost.show_waiting(cancel_request ~= nil and server.status.busy)
  keys.borrow("request", cancel_request and { "dismiss" })
end

local function cancel()
  if cancel_request then
    cancel_request()
    cancel_request = nil
    follow_request()
  end
end

function M.reset()
  cancel()
  asked = nil
  suggestion.clear()
end

--- Where the cursor is, if a suggestion could show there. The server then has the buffer's present text.
---@return kogd.Place?
local function place_now()
  local buffer = api.nvim_get_current_buf()
  if suggestion.is_inserting() and server.is_running() and not options.refusal(buffer) then
    local document, row, column = documents.sync(buffer, true), text.cursor()
    if column <= #document.lines[row + 1] and not suggestion.yields_to_menu() then -- a stray CR is not sent
      return { document = document, version = document.version, row = row, column = column }
    end
  end
end

local function is_asked(place)
  return place ~= nil
    and asked ~= nil
    and place.document == asked.document
    and place.version == asked.version
    and place.row == asked.row
    and place.column == asked.column
end

---@param place kogd.Place
---@param on_items fun(items: lsp.InlineCompletionItem[])
local function ask(place, trigger, on_items)
  cancel()
  asked = place
  cancel_request = server.request("textDocument/inlineCompletion", {
    textDocument = { uri = place.document.uri },
    position = { line = place.row, character = place.column },
    context = { triggerKind = trigger },
  }, function(problem, result)
    cancel_request = nil
    follow_request()
    if not problem and is_asked(place_now()) then
      on_items(result and result.items or {})
    end
  end)
  follow_request()
end

--- Moving about alone asks for nothing, so that Tab still indents wherever the user arrives.
local function update(may_ask)
  local place = place_now()
  if not place then
    return M.reset()
  end
  local is_showing = suggestion.refresh()
  if is_asked(place) then
    return follow_request()
  end
  cancel()
  asked = nil
  -- A macro would replay the accept key, and not the text.
  if may_ask and not is_showing and vim.fn.reg_recording() == "" and not next_edit.is_leading() then
    ask(place, AUTOMATIC, function(items)
      suggestion.show(items, false)
    end)
  end
end

--- Opening a file starts the server, so that the model is warm by the first key.
local function open_current()
  local buffer = api.nvim_get_current_buf()
  documents.review()
  if options.refusal(buffer) or (api.nvim_buf_get_name(buffer) == "" and not suggestion.is_inserting()) then
    return
  end
  server.begin()
  if server.is_running() then
    documents.sync(buffer, suggestion.is_inserting())
  elseif server.status.state == "missing" and not has_told_of_missing_program then
    has_told_of_missing_program = true
    messages.warn(server.status.message)
  end
end

--- For after anything but typing that may have changed what is wanted.
function M.follow_switches()
  open_current()
  update(true)
  status.redraw()
end

---@param step integer 0 shows the first suggestion; 1 and -1 move on from the one that shows
local function ask_for_alternatives(step)
  local place = place_now()
  if not place then
    local problem = options.refusal(api.nvim_get_current_buf()) or server.status.message
    if problem then
      messages.warn(problem)
    end
    return
  end
  local showing = suggestion.current()
  ask(place, MANUAL, function(items)
    if #items == 0 then
      return messages.inform(server.status.message or "no suggestion here; see :Kogd why")
    end
    suggestion.show(items, true)
    if showing and showing.text == items[1].insertText and suggestion.can_cycle() then
      suggestion.cycle(step)
    end
  end)
end

local function cycling(step)
  return function()
    if step ~= 0 and suggestion.can_cycle() then
      suggestion.cycle(step)
    else
      ask_for_alternatives(step)
    end
    return true
  end
end

M.suggest, M.next, M.previous = cycling(0), cycling(1), cycling(-1)

function M.dismiss()
  local was_showing = suggestion.current() ~= nil
  M.reset()
  asked = place_now() -- so that nothing comes back until the next edit
  settled = asked
  return was_showing
end

function M.start()
  documents.on_edit = suggestion.edited
  server.on_ended = function()
    documents.forget()
    M.reset()
    next_edit.reset()
  end
  server.on_status = function(previous)
    local state = server.status.state
    -- The last request may have met no daemon. It is repeated only once, in case it is what brought the daemon down.
    if state == "ready" and previous.state ~= "ready" and not cancel_request and not is_asked(settled) then
      asked, settled = nil, asked
    end
    if state ~= previous.state and (state == "ready" or state == "loading") then
      vim.schedule(M.follow_switches)
    end
    follow_request()
    status.redraw()
  end

  local group = api.nvim_create_augroup("kogd", {})
  local function on(events, callback, pattern)
    api.nvim_create_autocmd(events, {
      group = group,
      pattern = pattern,
      callback = function()
        callback() -- returning true would delete the autocommand
      end,
    })
  end
  on({ "TextChangedI", "TextChangedP" }, function()
    update(true)
  end)
  on("CursorMovedI", function()
    update(false)
  end)
  -- These come before the cursor, the menu or the filetype has settled.
  on({ "InsertEnter", "BufEnter", "FileType", "BufFilePost" }, vim.schedule_wrap(M.follow_switches))
  on(
    { "CompleteChanged", "CompleteDone" },
    vim.schedule_wrap(function()
      update(true)
    end)
  )
  on("ModeChanged", M.reset, "i*:[^i]*") -- CTRL-C sends no InsertLeave
  on("BufLeave", M.reset)
  on("ColorScheme", ghost.define_highlights)
  ghost.define_highlights()
  next_edit.start(on)
end

return M
