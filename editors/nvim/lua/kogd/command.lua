-- `:Kogd`.

local loop = require("kogd.loop")
local messages = require("kogd.messages")
local next_edit = require("kogd.next_edit")
local options = require("kogd.options")
local preview = require("kogd.preview")
local rewrites = require("kogd.rewrites")
local server = require("kogd.server")
local status = require("kogd.status")
local text = require("kogd.text")

local api = vim.api
local REPORT_NAME = "kogd://why"

local M = {}

local function show_report(report)
  if vim.fn.bufexists(REPORT_NAME) == 1 then
    api.nvim_buf_delete(vim.fn.bufadd(REPORT_NAME), { force = true })
  end
  local buffer = api.nvim_create_buf(false, true) -- a scratch buffer has no swap file and reads no modelines
  api.nvim_buf_set_name(buffer, REPORT_NAME)
  api.nvim_buf_set_lines(buffer, 0, -1, true, text.split(report))
  vim.bo[buffer].modifiable, vim.bo[buffer].bufhidden = false, "wipe"
  vim.keymap.set("n", "q", "<C-W>c", { buffer = buffer })
  local window = api.nvim_open_win(buffer, true, { split = "below" })
  for _, name in ipairs({ "wrap", "linebreak", "breakindent" }) do
    vim.wo[window][0][name] = true
  end
end

local function why(scope)
  local is_in_report = api.nvim_buf_get_name(0) == REPORT_NAME
  local problem = not is_in_report and options.refusal(api.nvim_get_current_buf()) or server.wait()
  if problem then
    return messages.warn(problem)
  end
  server.request("kogd/why", { full = scope == "full" }, function(failure, answer)
    if failure then
      messages.warn(failure)
    else
      show_report(answer.text .. (options.values.next_edit and "" or "\n\nnext edits are off; :Kogd toggle next_edit"))
    end
  end)
end

local function toggle_next_edit()
  options.values.next_edit = not options.values.next_edit
  next_edit.reset()
  messages.inform("next edits are " .. (options.values.next_edit and "on" or "off"))
end

local function toggle(scope)
  if scope == "next_edit" then
    return toggle_next_edit()
  end
  local filetype, is_on = vim.bo.filetype, nil
  if scope == "filetype" then
    is_on = not options.is_on_for_filetype(filetype)
    options.values.filetypes[filetype] = is_on
  elseif scope == "buffer" then
    is_on = not options.is_on_for_buffer(0)
    vim.b.kogd_enabled = is_on
  else
    is_on = not options.values.enabled
    options.values.enabled = is_on
  end
  loop.follow_switches()
  local still_off = is_on and options.refusal(api.nvim_get_current_buf())
  local outcome = ("suggestions are %s%s"):format(is_on and "on" or "off", scope ~= "" and " for this " .. scope or "")
  messages.inform(still_off and ("switched on, but %s"):format(still_off) or outcome)
end

local function restart()
  server.stop()
  server.begin()
end

local function show_status()
  messages.inform(table.concat(status.details(status.get()), "\n"))
end

local function rewrite(instruction, call)
  rewrites.rewrite(instruction, call.range > 0 and { first = call.line1, last = call.line2 } or nil)
end

--- `words` are the arguments that a subcommand knows. Without them it takes any text.
local SUBCOMMANDS = {
  apply = { run = preview.apply, words = {} },
  cancel = { run = rewrites.cancel, words = {} },
  fill = { run = rewrites.fill, words = {} },
  restart = { run = restart, words = {} },
  rewrite = { run = rewrite },
  status = { run = show_status, words = {} },
  toggle = { run = toggle, words = { "buffer", "filetype", "next_edit" } },
  why = { run = why, words = { "full" } },
}

local function run(call)
  local name, argument = vim.trim(call.args):match("^(%S*)%s*(.*)$")
  local subcommand = SUBCOMMANDS[name == "" and "status" or name]
  if subcommand and (argument == "" or not subcommand.words or vim.list_contains(subcommand.words, argument)) then
    subcommand.run(argument, call)
  else
    messages.warn(("there is no :Kogd %s; see :help :Kogd"):format(messages.one_line(call.args)))
  end
end

local function complete(typed, line, cursor)
  local name = line:sub(1, cursor):match("K%a*%s+(%S+)%s")
  local words = name and (SUBCOMMANDS[name] or {}).words or not name and vim.tbl_keys(SUBCOMMANDS) or {}
  table.sort(words)
  return vim.tbl_filter(function(word)
    return vim.startswith(word, typed)
  end, words)
end

function M.create()
  rewrites.on_activity = status.redraw
  api.nvim_create_user_command(
    "Kogd",
    run,
    { nargs = "*", range = true, complete = complete, desc = "See :help :Kogd" }
  )
end

return M
