"""A real Neovim, driven by keys and read from its screen."""

import contextlib
import time

import pynvim

from tests.daemon.harness import PATIENCE_S, ROOT

PLUGIN = ROOT / "editors" / "nvim"
LOAD_PLUGIN = f"vim.opt.runtimepath:append([[{PLUGIN}]])"
CURSOR = "‸"

_RECORD_NOTIFICATIONS = """
_G.told = {}
vim.notify = function(message) table.insert(told, message) end
"""
_SCREEN = """
vim.cmd.redraw()
local rows = {}
for row = 1, vim.o.lines do
  local cells = {}
  for column = 1, vim.o.columns do cells[column] = vim.fn.screenstring(row, column) end
  local shown = table.concat(cells):gsub(" +$", "")
  if shown == "~" then break end
  rows[row] = shown .. "\\n"
end
return table.concat(rows)
"""


class Neovim:
    def __init__(self, program, folder, environment, init=LOAD_PLUGIN):
        self.folder = folder / "project"
        self.folder.mkdir(exist_ok=True)
        (folder / "init.lua").write_text(
            f"{_RECORD_NOTIFICATIONS}\nvim.cmd('set noswapfile columns=160 lines=100')\n{init}\n"
        )
        variables = [f"{name}={value}" for name, value in environment.items()]
        arguments = ["--embed", "--headless", "-i", "NONE", "-u", str(folder / "init.lua")]
        self.nvim = pynvim.attach("child", argv=["env", "-i", *variables, program, *arguments])
        self.lua, self.command = self.nvim.exec_lua, self.nvim.command

    def close(self):
        with contextlib.suppress(EOFError, OSError):
            self.nvim.input(r"<C-\><C-N>:qall!<CR>")
            self.nvim.run_loop(None, None)  # until it has gone
        self.nvim.close()

    def open(self, name, text, line_end="\n"):
        """Edits a new file, with the cursor on the mark. Bytes that are not UTF-8 are written as surrogates."""
        path = self.folder / name
        path.write_bytes(text.replace(CURSOR, "").replace("\n", line_end).encode(errors="surrogateescape"))
        self.press("<Esc>")
        self.command(f"edit! ++enc=utf-8 ++bad=keep {self.nvim.funcs.fnameescape(str(path))}")
        *above, before = text.partition(CURSOR)[0].split("\n")
        self._cursor = [len(above) + 1, len(before.encode(errors="surrogateescape"))]
        self.nvim.api.win_set_cursor(0, self._cursor if CURSOR in text else [1, 0])
        return path

    def insert(self, name, text, **options):
        """Like `open`, and goes on to Insert mode."""
        path = self.open(name, text, **options)
        self.press("i" if self.nvim.api.win_get_cursor(0) == self._cursor else "a")
        return path

    def press(self, keys):
        """All the keys come in one burst. Neovim answers the next call only once it has handled them."""
        self.nvim.input(keys)
        self.lua("")

    def text(self):
        return "".join(f"{line}\n" for line in self.nvim.current.buffer[:])

    def screen(self):
        """The window's rows down to the end of the buffer, ghost text included."""
        return self.lua(_SCREEN)

    def is_suggesting(self):
        return self._has_marks("kogd")

    def shows_next_edit(self):
        return self._has_marks("kogd.next_edit")

    def _has_marks(self, namespace):
        return bool(self.nvim.api.buf_get_extmarks(0, self.nvim.api.create_namespace(namespace), 0, -1, {}))

    def text_of(self, name):
        """Of a buffer that need not be the current one. It is empty unless the file is loaded."""
        buffer = self.nvim.funcs.bufadd(str(self.folder / name))
        return "".join(f"{line}\n" for line in self.nvim.funcs.getbufline(buffer, 1, "$"))

    def wait_for_diff(self):
        """Until a rewrite's diff has the cursor. Returns its text."""
        self.wait_until(lambda: self.nvim.current.buffer.name, lambda name: name.startswith("kogd://diff"))
        return self.text()

    def status(self):
        """As a status line shows it."""
        return self.nvim.api.eval_statusline("%{%v:lua.require'kogd'.statusline()%}", {"maxwidth": 200})["str"]

    def state(self):
        return self.lua("return require('kogd').status().state")

    def told(self):
        return self.lua("return told")

    def wait_until(self, read, expected):
        """`expected` is the value, or a test of it."""
        deadline_s = time.monotonic() + PATIENCE_S
        while not (expected(value := read()) if callable(expected) else (value := read()) == expected):
            assert time.monotonic() < deadline_s, f"it stayed {value!r}; told {self.told()}; {self.errors()}"
            time.sleep(0.02)
        return value

    def wait_for_message(self, words):
        self.wait_until(self.told, lambda told: any(words in message for message in told))

    def health(self):
        self.press("<Esc>")
        self.command("checkhealth kogd")
        report = self.wait_until(self.text, lambda text: "The program" in text)
        self.command("bwipeout")
        return report

    def errors(self):
        return self.nvim.vvars["errmsg"]

    def tidy(self):
        """Makes it ready for the next test, and fails if this one raised an error in Neovim."""
        self.press(r"<C-\><C-N>")
        errors = self.errors()
        self.command("silent %bwipeout! | let v:errmsg = ''")
        self.lua("told = {}")
        assert errors == "", errors
