-- Prints the plugin's functions, options and commands, one a line. The argument is the plugin's folder.

vim.opt.runtimepath:prepend(arg[1])

local function show(...)
  io.stdout:write(table.concat({ ... }, " "), "\n")
end

local function show_options(values, prefix)
  for name, value in pairs(values) do
    if type(value) == "table" and next(value) then
      show_options(value, prefix .. name .. ".")
    else
      show("option", prefix .. name, "=", vim.inspect(value))
    end
  end
end

for name in pairs(require("kogd")) do
  show("function", name)
end
show_options(require("kogd.options").values, "")
require("kogd.command").create()
for _, name in ipairs(vim.fn.getcompletion("Kogd ", "cmdline")) do
  show("command :Kogd", name)
  for _, word in ipairs(vim.fn.getcompletion("Kogd " .. name .. " ", "cmdline")) do
    show("command :Kogd", name, word)
  end
end
