-- `:checkhealth kogd`.

local locate = require("kogd.locate")
local options = require("kogd.options")
local server = require("kogd.server")
local status = require("kogd.status")

local health = vim.health
local PROGRAM_WAIT_MS = 30000
local INSTALL = {
  [[In kogd's source folder, run `pipx install ".[engine]"` or `uv tool install ".[engine]"`.]],
  "Leave out [engine] if the model runs on another machine.",
  [[If it is installed elsewhere, call require("kogd").setup({ path = "/absolute/path/to/kogd" }).]],
}

local M = {}

local function check_options()
  for _, fault in ipairs(options.faults) do
    health.error(fault, "See :help kogd-options")
  end
  if not options.values.enabled then
    health.warn("suggestions are off", "Run :Kogd toggle")
  end
  if not options.values.next_edit then
    health.info("next edits are off")
  end
  for filetype, is_on in vim.spairs(options.values.filetypes) do
    health.info(("suggestions are %s for the filetype %s"):format(is_on and "on" or "off", filetype))
  end
  for action, key in vim.spairs(options.values.keys) do
    health.info(("%s: %s"):format(action, key or "no key"))
  end
end

--- `kogd status` starts nothing, and it fails in the same words as the language server would.
local function check_daemon(program)
  local how = vim.tbl_extend("error", server.surroundings(), { text = true })
  local has_run, process = pcall(vim.system, { program, "status" }, how)
  if not has_run then
    return health.error(program .. " cannot be run", INSTALL)
  end
  local result = process:wait(PROGRAM_WAIT_MS)
  if result.code == 0 then
    health.ok("the daemon answers:\n" .. vim.trim(result.stdout))
  else
    health.warn("`kogd status` failed:\n" .. vim.trim(result.stderr), "Run `kogd doctor` in a terminal")
  end
end

local function check_server()
  local state = server.status.state
  local report = "language server: " .. table.concat(status.details(server.status), "\n")
  if state == "off" then
    health.info("the language server starts with the first file")
  elseif state == "error" or state == "offline" then
    health.error(report, "Its log is " .. vim.lsp.log.get_filename())
  elseif state == "ready" and not server.status.warning then
    health.ok(report)
  else
    health.warn(report)
  end
end

function M.check()
  health.start("The plugin")
  if vim.fn.has("nvim-0.11") == 0 then
    return health.error("this Neovim is too old", "Use 0.11 or later")
  end
  check_options()

  health.start("The program")
  local program, problem = locate.program()
  if not program then
    return health.error(problem, INSTALL)
  end
  health.ok("found " .. program)
  check_server()
  check_daemon(program)
end

return M
