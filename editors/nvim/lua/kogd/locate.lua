-- Finds the `kogd` program.

local options = require("kogd.options")

local M = {}

local IS_WINDOWS = vim.fn.has("win32") == 1

--- An editor started from a desktop often lacks the shell's PATH, so the folders of pipx and uv follow it.
local function folders()
  local found = vim.split(vim.env.PATH or "", IS_WINDOWS and ";" or ":")
  for _, variable in ipairs({ "PIPX_BIN_DIR", "UV_TOOL_BIN_DIR", "XDG_BIN_HOME" }) do
    table.insert(found, vim.env[variable] or "")
  end
  table.insert(found, vim.env.XDG_DATA_HOME and vim.env.XDG_DATA_HOME .. "/../bin" or "")
  return vim.list_extend(found, { vim.fs.normalize("~/.local/bin"), "/usr/local/bin" })
end

--- A relative path would run whatever the current repository brings.
local function is_program(path)
  return vim.fn.isabsolutepath(path) == 1 and vim.fn.executable(path) == 1
end

---@return string? program
---@return string? problem
function M.program()
  if options.values.path ~= "" then
    local path = vim.fs.normalize(options.values.path)
    if is_program(path) then
      return path
    end
    return nil, ("the option path is %s, which is not the absolute path of a program; correct it"):format(path)
  end
  for _, folder in ipairs(folders()) do
    local path = vim.fs.normalize(folder .. (IS_WINDOWS and "/kogd.exe" or "/kogd"), { expand_env = false })
    if folder ~= "" and is_program(path) then
      return path
    end
  end
  return nil, "the kogd program is not installed; see :help kogd-install"
end

return M
