"""A real Neovim against a scripted server, for exact texts, races and faults."""

import os

import pytest

from tests.editors.neovim import LOAD_PLUGIN, Neovim
from tests.editors.neovim_scripted.server import ScriptedServer


@pytest.fixture(scope="module")
def pair(tmp_path_factory, require_program):
    folder = tmp_path_factory.mktemp("neovim-scripted")
    server = ScriptedServer(folder / "scripted")
    editor = Neovim(require_program("nvim"), folder, {"HOME": folder, "PATH": os.defpath}, LOAD_PLUGIN)
    yield editor, server
    editor.close()
    server.close()


@pytest.fixture
def server(pair):
    return pair[1]


@pytest.fixture
def editor(pair, server):
    editor = pair[0]
    editor.lua("require('kogd').setup({ path = ... })", str(server.program))
    editor.open("first.txt", "")
    editor.wait_until(editor.state, "ready")
    server.settle(editor)
    server.forget()
    yield editor
    editor.tidy()


@pytest.fixture
def show(editor, server):
    """Puts a suggestion at the mark, in a new file or wherever the cursor is."""

    def show(text, suggestion, replaced="", name="shown.py"):
        if text is not None:
            editor.insert(name, text)
        server.settle(editor)
        server.suggest(server.request(), suggestion, replaced=replaced)
        editor.wait_until(editor.is_suggesting, True)

    return show
