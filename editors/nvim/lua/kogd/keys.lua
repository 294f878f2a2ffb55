-- Keys are borrowed only while a suggestion shows, and the dismiss key also while one is on its way. At all other times
-- no mapping of ours is in the way, so that a key does its usual job whoever mapped it, and whenever.

local options = require("kogd.options")

local api = vim.api

-- These are of use when nothing shows too, so they stay mapped if they were free.
local LASTING = { "suggest", "next", "previous" }

local M = {}

local actions ---@type table<string, fun(): boolean>
local lasting_keys = {} ---@type string[]
local loan ---@type { buffer: integer, only: string?, mappings: table<string, table> }? what the buffer had for each key

local function is_ours(mapping)
  return vim.startswith(mapping.desc or "", "kogd: ")
end

local function mapping_of(key)
  return vim.fn.maparg(key, "i", false, true)
end

local function description(action)
  return "kogd: " .. action:gsub("_", " ")
end

---@param functions table<string, fun(): boolean> by the names in the option `keys`
function M.configure(functions)
  actions = functions
  for _, key in ipairs(lasting_keys) do
    if is_ours(mapping_of(key)) then
      vim.keymap.del("i", key)
    end
  end
  lasting_keys = {}
  for _, action in ipairs(LASTING) do
    local key = options.values.keys[action]
    if key and vim.tbl_isempty(mapping_of(key)) then
      vim.keymap.set("i", key, actions[action], { desc = description(action) })
      table.insert(lasting_keys, key)
    end
  end
end

function M.give_back()
  local ended = loan
  loan = nil
  if not ended or not api.nvim_buf_is_valid(ended.buffer) then
    return
  end
  api.nvim_buf_call(ended.buffer, function()
    for key, earlier in pairs(ended.mappings) do
      local present = mapping_of(key)
      if present.buffer == 1 and is_ours(present) then -- otherwise someone has mapped it since
        api.nvim_buf_del_keymap(0, "i", key)
        if earlier.buffer == 1 then
          vim.fn.mapset(earlier)
        end
      end
    end
  end)
end

---@param only? string the one action whose key is wanted
function M.borrow(only)
  local buffer = api.nvim_get_current_buf()
  if loan and loan.buffer == buffer and loan.only == only then
    return
  end
  M.give_back()
  loan = { buffer = buffer, only = only, mappings = {} }
  for action, key in pairs(options.values.keys) do
    if key and (not only or action == only) then
      loan.mappings[key] = loan.mappings[key] or mapping_of(key)
      api.nvim_buf_set_keymap(buffer, "i", key, "", {
        callback = function()
          if not actions[action]() then -- nothing shows yet, or a key just before has made the suggestion stale
            M.give_back()
            api.nvim_feedkeys(vim.keycode(key), "im", false)
          end
        end,
        nowait = true,
        desc = description(action),
      })
    end
  end
end

return M
