-- The server's copies of buffers. It starts work at every edit, so a buffer that is switched off must not reach it.
-- Line ends are always LF there: CRLF, the BOM and the encoding are Neovim's to put back when it writes.

local options = require("kogd.options")
local server = require("kogd.server")
local text = require("kogd.text")

local api = vim.api

---@class kogd.Document
---@field buffer integer
---@field name string
---@field filetype string
---@field uri string
---@field version integer
---@field lines string[] as the server has them
---@field line_count integer as the edits so far imply
---@field untouched? { above: integer, below: integer } lines that no unsent edit has reached
---@field is_lent? boolean stays open for a rewrite, even where suggestions are off

local M = {
  --- Runs inside the edit, when little of the API may be used.
  on_edit = function(_buffer, _lines_above, _lines_below) end,
}

local documents = {} ---@type table<integer, kogd.Document>

local function joined(lines, first, last)
  return last < first and "" or table.concat(lines, "\n", first, last) .. "\n"
end

local function uri_of(buffer)
  if api.nvim_buf_get_name(buffer) ~= "" then
    return vim.uri_from_bufnr(buffer)
  end
  -- The path puts it under the current repository's exclusions.
  local name, root = "Untitled-" .. buffer, vim.fs.root(vim.fn.getcwd(), { ".git", ".kogd.toml" })
  return "untitled:" .. (root and vim.uri_from_fname(vim.fs.joinpath(root, name)):sub(#"file://" + 1) or name)
end

local function close(document)
  if documents[document.buffer] == document then
    documents[document.buffer] = nil
    M.on_edit(document.buffer, -1, -1)
    server.notify("textDocument/didClose", { textDocument = { uri = document.uri } })
  end
end

local function watch(document)
  local function drop()
    close(document)
  end
  api.nvim_buf_attach(document.buffer, false, {
    on_lines = function(_, buffer, _, first, old_stop, new_stop)
      if documents[buffer] ~= document then
        return true
      end
      local below = document.line_count - old_stop
      local so_far = document.untouched or { above = first, below = below }
      document.untouched = { above = math.min(so_far.above, first), below = math.min(so_far.below, below) }
      document.line_count = math.max(document.line_count + new_stop - old_stop, 1)
      M.on_edit(buffer, first, below)
    end,
    on_reload = drop,
    on_detach = drop,
  })
end

local function open(buffer)
  local lines = text.sendable_lines(buffer, 0, -1)
  local document = {
    buffer = buffer,
    name = api.nvim_buf_get_name(buffer),
    filetype = vim.bo[buffer].filetype,
    uri = uri_of(buffer),
    version = 1,
    lines = lines,
    line_count = #lines,
  }
  documents[buffer] = document
  watch(document)
  server.notify("textDocument/didOpen", {
    textDocument = { uri = document.uri, languageId = document.filetype, version = 1, text = joined(lines, 1, #lines) },
  })
  return document
end

--- The server guesses the cursor from where a change ends, so an ambiguous change is made to end there.
local function typed_change(old, new, above, lines)
  local row, column = text.cursor()
  local max_tail = lines[row - above + 1] and #new - #joined(lines, 1, row - above) - column or #new
  local head, tail = text.shared_ends(old, new, max_tail)
  local start, stop = text.position_after(above, old:sub(1, head)), text.position_after(above, old:sub(1, #old - tail))
  return { range = { start = start, ["end"] = stop }, text = new:sub(head + 1, #new - tail) }
end

local function send_edits(document, is_typing)
  local above, below = document.untouched.above, document.untouched.below
  local line_count, old_lines = api.nvim_buf_line_count(document.buffer), document.lines
  if line_count ~= document.line_count or below < 0 or above + below > math.min(line_count, #old_lines) then
    above, below = 0, 0 -- Neovim's reports do not add up when a buffer is emptied
  end
  document.untouched, document.line_count = nil, line_count
  if not is_typing and above + below == math.min(line_count, #old_lines) then -- so that some line is replaced
    above, below = math.max(above - 1, 0), above > 0 and below or below - 1
  end

  local lines = text.sendable_lines(document.buffer, above, line_count - below)
  local old, new = joined(old_lines, above + 1, #old_lines - below), joined(lines, 1, #lines)
  if old == new then
    return
  end
  if line_count ~= #old_lines then
    document.lines = vim.list_slice(old_lines, 1, above)
    vim.list_extend(vim.list_extend(document.lines, lines), old_lines, #old_lines - below + 1)
  else
    for index, line in ipairs(lines) do
      old_lines[above + index] = line
    end
  end
  document.version = document.version + 1
  -- Replacing whole lines tells the server that this is not typing, so that it generates nothing for it.
  local whole_lines =
    { start = { line = above, character = 0 }, ["end"] = { line = #old_lines - below, character = 0 } }
  local change = is_typing and typed_change(old, new, above, lines) or { range = whole_lines, text = new }
  server.notify("textDocument/didChange", {
    textDocument = { uri = document.uri, version = document.version },
    contentChanges = { change },
  })
end

local function is_renamed(document)
  return document.name ~= api.nvim_buf_get_name(document.buffer)
    or document.filetype ~= vim.bo[document.buffer].filetype
end

--- Brings the running server's copy up to date. `is_typing` is for the current buffer alone.
---@return kogd.Document
function M.sync(buffer, is_typing)
  if documents[buffer] and is_renamed(documents[buffer]) then
    close(documents[buffer])
  end
  local document = documents[buffer] or open(buffer)
  if document.untouched then
    send_edits(document, is_typing)
  end
  return document
end

--- Sends the edits that the server lacks, as edits that ask for no suggestion.
---@return boolean is_open false once the buffer has been reloaded, renamed or closed
function M.catch_up(document)
  local is_open = documents[document.buffer] == document and not is_renamed(document)
  if is_open and document.untouched then
    send_edits(document, false)
  end
  return is_open
end

function M.is_open(buffer)
  return documents[buffer] ~= nil
end

--- Whether the buffer still holds this version's text.
function M.is_unchanged(document, version)
  return documents[document.buffer] == document and document.version == version and not document.untouched
end

--- The buffer for a URI that the server has named. It is made if need be, but not loaded.
function M.buffer_of(uri)
  for buffer, document in pairs(documents) do
    if document.uri == uri then
      return buffer
    end
  end
  return vim.uri_to_bufnr(uri)
end

--- The server would otherwise read these buffers' files, which are out of date.
function M.sync_unsaved()
  for _, info in ipairs(vim.fn.getbufinfo({ bufmodified = 1, bufloaded = 1 })) do
    if server.is_running() and not options.refusal(info.bufnr) then
      M.sync(info.bufnr)
    end
  end
end

--- Closes what is switched off, and updates the other buffers, which serve as context.
function M.review()
  for _, document in ipairs(vim.tbl_values(documents)) do
    if options.refusal(document.buffer) then
      if not document.is_lent then
        close(document)
      end
    elseif document.buffer ~= api.nvim_get_current_buf() then
      M.sync(document.buffer)
    end
  end
end

--- For when the server has gone.
function M.forget()
  documents = {}
end

return M
