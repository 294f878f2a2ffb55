"""What leaves the real server, and what never does."""

import os
import sys
from contextlib import closing

import pytest

from tests.lsp.harness import MANUAL, WAIT_S, Editor, ScriptedDaemon, eventually

SECRET = "q7Lw2Zp9Xk4Vt8Rb"  # invented
HEADER = "def f():\n    "


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")


@pytest.fixture(scope="module")
def running_editor(daemon, folders):
    uris = [folder.as_uri() for folder in folders]
    with closing(Editor(daemon.address, options={"status": True}, folders=uris, KOGD_EXCLUDE_LANGUAGES="go")) as editor:
        yield editor


@pytest.fixture
def editor(running_editor, daemon):
    daemon.reset()
    daemon.says = "return 1"
    return running_editor


def everything_sent(editor, daemon):
    """Up to a later request, so that nothing is still on its way."""
    editor.open("untitled:last", HEADER)
    editor.items("untitled:last", HEADER)
    sent = []
    while (request := daemon.requests.get(timeout=WAIT_S)).path != "last":
        sent.append(request)
    return repr([sent, list(daemon.warm_ups.queue)])


@pytest.mark.parametrize("host", ["", "localhost"])
@pytest.mark.parametrize("name", [".env", "id_rsa", "main.go", "private/a.py", "private/notes.ipynb"])
def test_a_refused_file_is_never_sent(editor, daemon, folders, name, host):
    (folders[1] / ".kogd.toml").write_text('exclude = ["private/"]\n')
    uri = (folders[1] / name).as_uri().replace("://", f"://{host}")
    if name.endswith(".ipynb"):
        uri = uri.replace("file:", "vscode-notebook-cell:") + "#cell"
    editor.open(uri, "confidential = ")
    editor.insert(uri, "confidential = ", "1")
    assert editor.items(uri, "confidential = 1") == editor.items(uri, "confidential = 1", MANUAL) == []
    assert "not asked" in editor.why().split("\n\n")[-1]
    assert "confidential" not in everything_sent(editor, daemon)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in a name")
def test_a_folder_whose_name_is_not_utf8_keeps_its_exclusions(editor, daemon, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    (folder / ".kogd.toml").write_text('exclude = ["private.py"]\nmodel = "ignored"\n')
    for name, is_served in (("private.py", False), ("public.py", True)):
        editor.open(uri := (folder / name).as_uri(), HEADER)
        assert bool(editor.items(uri, HEADER)) == is_served
        # Neovim drops a whole message for one lone surrogate.
        assert "caf\ufffd/.kogd.toml sets model" in editor.told("kogd/status")[-1]["warning"]
        editor.why().encode()
        editor.notify("textDocument/didClose", {"textDocument": {"uri": uri}})


@pytest.mark.parametrize("name", ["C# tools", "100%25"])
def test_a_workspace_folder_may_have_any_name(editor, daemon, tmp_path, name):
    folder = {"uri": (tmp_path / name).as_uri(), "name": name}
    editor.notify("workspace/didChangeWorkspaceFolders", {"event": {"added": [folder], "removed": []}})
    editor.open(uri := f"{folder['uri']}/source/named.py", HEADER)
    editor.items(uri, HEADER)
    assert daemon.requests.get(timeout=WAIT_S).path == "source/named.py"


def test_credentials_are_masked_and_a_copied_one_is_put_back(editor, daemon, folders):
    uri, before = (folders[0] / "a.py").as_uri(), f'password = "{SECRET}"\nsame = '
    editor.open(uri, f'{before}\napi_key = "{SECRET}"\n')
    daemon.says = lambda request: request.prefix[0].partition(" = ")[2]
    assert [item["insertText"] for item in editor.items(uri, before)] == [f'"{SECRET}"']
    editor.insert(uri, before, f'1\ndb_password = "{SECRET[:8]}')
    assert editor.items(uri, f'{before}1\ndb_password = "{SECRET[:8]}') == []
    assert "the cursor is in a credential" in editor.why()
    sent = everything_sent(editor, daemon) + editor.why(full=True)
    assert "same = " in sent and SECRET[:8] not in sent


def test_each_folder_serves_its_own_definitions(editor, daemon, folders):
    text = "from tools import measure\n\nsize = measure("
    for folder in folders:
        (folder / "tools.py").write_text(f"def measure({folder.name}_argument):\n    return 1\n")
    for folder in folders:
        editor.open(uri := (folder / "main.py").as_uri(), text)

        def request_with_files(uri=uri):
            editor.insert(uri, "from", " ")  # so that the anchor moves
            editor.items(uri, text)
            return next((request for request in list(daemon.requests.queue) if request.files), None)

        daemon.reset()
        request = eventually(request_with_files)
        assert (request.repository, request.path) == (folder.name, "main.py")
        assert [(file.path, f"{folder.name}_argument" in file.text) for file in request.files] == [("tools.py", True)]


def test_a_rename_and_a_notebooks_earlier_cell_reach_the_daemon_masked(editor, daemon, folders):
    text = "old_name()\n" + "\n" * 20
    (folders[0] / "renamed.py").write_text(text * 12)
    editor.open(uri := (folders[0] / "renamed.py").as_uri(), text * 12)
    spans = ((editor.position_after(text * n), editor.position_after(text * n + "old")) for n in range(12))
    editor.change(uri, *({"range": {"start": start, "end": end}, "text": "new"} for start, end in spans))
    notebook = (folders[0] / "book.ipynb").as_uri().replace("file:", "vscode-notebook-cell:")
    editor.open(f"{notebook}#first", f'password = "{SECRET}"', "python")
    editor.open(cell := f"{notebook}#second", "y\nx = ", "python")

    def files_sent():
        editor.insert(cell, "", "y")  # so that the anchor moves
        editor.items(cell, "y\nx = ")
        return next((request.files for request in list(daemon.requests.queue) if request.files), None)

    *_, edit, above = eventually(files_sent)
    assert (edit.path, edit.text.count("-old_name()\n+new_name()\n")) == ("renamed.py.diff", 3)  # of one edit
    assert (above.path, above.text) == ("book.ipynb", 'password = "MASKED_SECRET"\n')
    editor.notify("textDocument/didClose", {"textDocument": {"uri": uri}})


@pytest.mark.parametrize("scheme", ["untitled", "git", "vscode-userdata"])
def test_a_buffer_with_a_saved_files_path_does_not_stand_in_for_it(editor, daemon, tmp_path, scheme):
    for name in ("namesake.txt", "saved.txt"):
        (tmp_path / name).write_text("")
    editor.open(f"{scheme}:{tmp_path}/namesake.txt", "signer confidential")
    editor.open((tmp_path / "saved.txt").as_uri(), "signer public")
    editor.open(uri := (tmp_path / "a.py").as_uri(), "y\nsigner = ")

    def files_sent():
        editor.insert(uri, "", "y")  # so that the anchor moves
        editor.items(uri, "y\nsigner = ")
        return next((request.files for request in list(daemon.requests.queue) if request.files), None)

    assert [file.path for file in eventually(files_sent)] == ["saved.txt"]


def test_the_users_settings_hold_with_no_restart_and_faulty_ones_stop_everything(editor, daemon, folders):
    uri, settings = (folders[0] / "later.py").as_uri(), editor.home / "config.toml"
    editor.open(uri, HEADER)
    assert editor.items(uri, HEADER)
    settings.write_text('exclude = ["later.py"]\n')
    eventually(lambda: not editor.items(uri, HEADER))

    settings.write_text('exclude = ["later.py"\n')
    other = (folders[0] / "other.py").as_uri()
    editor.open(other, HEADER)
    eventually(lambda: not editor.items(other, HEADER))
    assert "is not valid TOML" in editor.told("kogd/status")[-1]["message"]

    settings.unlink()
    assert editor.items(uri, HEADER)
    eventually(lambda: editor.told("kogd/status")[-1]["state"] == "ready")


def test_a_repositorys_faulty_settings_show_as_a_warning(editor, folders):
    (folders[0] / ".kogd.toml").write_text("exclude = [\n")
    editor.open(uri := (folders[0] / "a.py").as_uri(), HEADER)
    assert editor.items(uri, HEADER) == []
    assert ".kogd.toml" in editor.told("kogd/status")[-1]["warning"]
    (folders[0] / ".kogd.toml").unlink()


def test_text_stops_going_to_a_daemon_that_the_settings_no_longer_name(daemon, address):
    daemon.says, uri = "return 1", "file:///project/a.py"
    with closing(ScriptedDaemon(address)) as other, closing(Editor("")) as editor:
        other.says = "return 2"
        for each in (daemon, other):
            (editor.home / "config.toml").write_text(f'connect = "{each.address}"\n')
            editor.open(uri, HEADER)
            eventually(lambda each=each: editor.accept(uri, HEADER, "") == HEADER + each.says)
        assert editor.told("window/showMessage") == []
