-- Puts a suggestion, or its start, into the buffer.

local documents = require("kogd.documents")
local server = require("kogd.server")
local suggestion = require("kogd.suggestion")
local text = require("kogd.text")

local M = {}

--- Each takes the blanks and line ends in front along, so that every key press brings something to read.
local PIECES = {
  all = function(whole)
    return whole
  end,
  line = function(whole)
    return whole:match("^[ \t\n]*[^\n]*")
  end,
  word = function(whole)
    local blanks, run = whole:match("^([ \t\n]*)([^ \t\n%z]*)")
    return blanks .. vim.fn.matchstr(run, [[\v^%(\k+|%(\k@!.)+)]])
  end,
}

--- A closer after the cursor stays for as long as the rest of the suggestion would bring it back.
local function given_up(replaced, left)
  local count, unpaired = 0, left:gsub("%b()", ""):gsub("%b[]", ""):gsub("%b{}", "")
  while not text.holds_in_order(unpaired, replaced:sub(count + 1)) do
    count = count + 1 + vim.str_utf_end(replaced, count + 1)
  end
  return replaced:sub(1, count)
end

local pasting ---@type { piece: string, command: lsp.Command? }?

--- A paste is inserted as it is, with no indenting, wrapping, abbreviations or mappings, and `.` repeats it.
function M.paste()
  local piece, command = pasting.piece, pasting.command
  pasting = nil
  vim.api.nvim_paste(piece, false, -1)
  if command and server.is_running() then
    documents.sync(vim.api.nvim_get_current_buf(), true)
    server.request("workspace/executeCommand", { command = command.command }, function() end)
  end
  suggestion.refresh()
end

--- The edit is made by keys that go ahead of any that are queued, since a caller may be an expression mapping.
local function accepting(piece_of)
  return function()
    local offer = suggestion.current()
    if not offer then
      return false
    end
    local piece = piece_of(offer.text)
    local left = offer.text:sub(#piece + 1)
    if not left:find("[^ \t\n]") then
      piece, left = offer.text, ""
    end
    pasting = { piece = piece, command = left == "" and offer.command or nil }
    local deletions = ("<Del>"):rep(vim.fn.strcharlen(given_up(offer.replaced, left)))
    local keys = "<C-G>u" .. deletions .. "<Cmd>lua require('kogd.accept').paste()<CR>"
    vim.api.nvim_feedkeys(vim.keycode(keys), "in", false)
    return true
  end
end

for name, piece_of in pairs(PIECES) do
  M[name] = accepting(piece_of)
end

return M
