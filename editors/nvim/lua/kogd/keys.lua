-- Keys are borrowed only while there is something for them to act on. At all other times no mapping of ours is in the
-- way, so that a key does its usual job whoever mapped it, and whenever.

local options = require("kogd.options")

local api = vim.api

-- These are of use when nothing shows too, so they stay mapped if they were free.
local LASTING = { "suggest", "next", "previous" }
local MODES = { accept_edit = "n", reject_edit = "n" } -- the others are for Insert mode
local ALSO_USUAL_JOB = { reject_edit = true }
local CTRL_I = "<C-I>"

---@alias kogd.Borrowed { mode: string, key: string, action: string?, earlier: table? }

local M = {}

local actions ---@type table<string, fun(): boolean>
local lasting_keys = {} ---@type string[]
local wanted = {} ---@type table<string, string[]> the actions that each holder wants the keys of
local loan ---@type { buffer: integer, names: string[], keys: kogd.Borrowed[] }?

local function is_ours(mapping)
  return vim.startswith(mapping.desc or "", "kogd: ")
end

local function mapping_of(mode, key)
  return vim.fn.maparg(key, mode, false, true)
end

local function description(action)
  return "kogd: " .. action:gsub("_", " ")
end

---@param functions table<string, fun(): boolean> by the names in the option `keys`
function M.configure(functions)
  actions = functions
  for _, key in ipairs(lasting_keys) do
    if is_ours(mapping_of("i", key)) then
      vim.keymap.del("i", key)
    end
  end
  lasting_keys = {}
  for _, action in ipairs(LASTING) do
    local key = options.values.keys[action]
    if key and vim.tbl_isempty(mapping_of("i", key)) then
      vim.keymap.set("i", key, actions[action], { desc = description(action) })
      table.insert(lasting_keys, key)
    end
  end
end

local function give_back()
  local ended = loan
  loan = nil
  if not ended or not api.nvim_buf_is_valid(ended.buffer) then
    return
  end
  api.nvim_buf_call(ended.buffer, function()
    for borrowed in vim.iter(ended.keys):rev() do
      local present = mapping_of(borrowed.mode, borrowed.key)
      if present.buffer == 1 and is_ours(present) then -- otherwise someone has mapped it since
        api.nvim_buf_del_keymap(0, borrowed.mode, borrowed.key)
        if borrowed.earlier.buffer == 1 then
          vim.fn.mapset(borrowed.earlier)
        end
      end
    end
  end)
end

local follow_wants

---@param borrowed kogd.Borrowed
local function press(borrowed)
  local count = borrowed.mode == "n" and vim.v.count > 0 and tostring(vim.v.count) or ""
  -- An action declines if nothing shows yet, or if a key just before has made it stale.
  local has_acted = borrowed.action and count == "" and actions[borrowed.action]()
  if not has_acted or ALSO_USUAL_JOB[borrowed.action] then
    give_back()
    api.nvim_feedkeys(count .. vim.keycode(borrowed.key), "im", false)
    vim.schedule(follow_wants)
  end
end

--- Where the terminal tells the two apart, an unmapped CTRL-I would still run a mapping of Tab.
local function is_ctrl_i_at_risk(borrowed)
  return borrowed.key:lower() == "<tab>" and mapping_of(borrowed.mode, CTRL_I).lhs ~= CTRL_I
end

---@return kogd.Borrowed[]
local function keys_for(names)
  local keys = {}
  for _, action in ipairs(names) do
    local borrowed = { mode = MODES[action] or "i", key = options.values.keys[action], action = action }
    if borrowed.key then
      borrowed.earlier = mapping_of(borrowed.mode, borrowed.key)
      if borrowed.mode == "n" and is_ctrl_i_at_risk(borrowed) then
        table.insert(keys, { mode = "n", key = CTRL_I, earlier = {} })
      end
      table.insert(keys, borrowed)
    end
  end
  return keys
end

function follow_wants()
  local buffer, names = api.nvim_get_current_buf(), {}
  for _, name in ipairs(vim.iter(vim.tbl_values(wanted)):flatten():totable()) do
    names[#names + 1] = not vim.list_contains(names, name) and name or nil
  end
  table.sort(names)
  if loan and loan.buffer == buffer and vim.deep_equal(loan.names, names) then
    return
  end
  give_back()
  loan = { buffer = buffer, names = names, keys = keys_for(names) }
  for _, borrowed in ipairs(loan.keys) do
    api.nvim_buf_set_keymap(buffer, borrowed.mode, borrowed.key, "", {
      callback = function()
        press(borrowed)
      end,
      nowait = true,
      desc = description(borrowed.action or "leave as it is"),
    })
  end
end

--- Borrows keys in the current buffer, in place of those that `holder` had.
---@param names? string[] of actions
function M.borrow(holder, names)
  wanted[holder] = names
  follow_wants()
end

function M.give_back(holder)
  M.borrow(holder, nil)
end

return M
