local split = require("text").split

local M = {}

--- Resolves `.` and `..`.
function M.normalize(path)
  assert(type(path) == "string")
  local kept = {}
  for _, part in ipairs(split(path, "/")) do
    if part == ".." then
      table.remove(kept)
    elseif part ~= "." then
      kept[#kept + 1] = part
    end
  end
  return table.concat(kept, "/")
end

function M.join(folder, name)
  local joined = folder .. "/" .. name
  return M.normalize(joined)
end

return M
