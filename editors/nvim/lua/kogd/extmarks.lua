-- A namespace of extmarks that are drawn in one buffer at a time, and cleared together.

local api = vim.api

local M = {}

---@param name string
function M.group(name)
  local namespace = api.nvim_create_namespace(name)
  local drawn_in ---@type integer?
  local group = {}

  --- Draws in the current buffer.
  function group.set(row, column, options)
    drawn_in = api.nvim_get_current_buf()
    api.nvim_buf_set_extmark(drawn_in, namespace, row, column, options)
  end

  function group.clear()
    if drawn_in and api.nvim_buf_is_valid(drawn_in) then
      api.nvim_buf_clear_namespace(drawn_in, namespace, 0, -1)
    end
    drawn_in = nil
  end

  return group
end

return M
