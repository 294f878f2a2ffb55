if vim.fn.has("nvim-0.11") == 0 then
  vim.notify("kogd: this Neovim is too old; use 0.11 or later", vim.log.levels.WARN)
elseif not vim.g.loaded_kogd then
  require("kogd").setup()
end
