"""A cell sees the cells that stand above it now, however the editor tells of them."""

import itertools
from contextlib import closing

import pytest

from tests.lsp.harness import Editor, eventually

CODE = 2
NUMBERS = itertools.count()  # so that no answer comes from the cache


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("notebooks")


@pytest.fixture(scope="module")
def editor(daemon, root):
    with closing(Editor(daemon.address, options={"notebookSync": True}, folders=[root.as_uri()])) as editor:
        yield editor


def cells(*uris):
    return [{"kind": CODE, "document": uri} for uri in uris]


def item(uri, text):
    return {"uri": uri, "languageId": "python", "version": 1, "text": text}


def open_notebook(editor, uri, order, texts=()):
    notebook = {"uri": uri, "notebookType": "jupyter-notebook", "version": 1, "cells": cells(*order)}
    editor.notify("notebookDocument/didOpen", {"notebookDocument": notebook, "cellTextDocuments": list(texts)})


def change_notebook(editor, uri, **change):
    params = {"notebookDocument": {"uri": uri, "version": 2}, "change": {"cells": change}}
    editor.notify("notebookDocument/didChange", params)


def await_cells_above(editor, daemon, cell, *wanted):
    def are_sent():
        daemon.reset()
        editor.change(cell, {"text": (text := f"x{next(NUMBERS)} = ")})
        editor.items(cell, text)
        files = daemon.latest(lambda request: request.typed == text).files
        return "".join(file.text for file in files if file.path.endswith(".ipynb")).split() == list(wanted)

    eventually(are_sent)


def test_only_a_client_that_asks_is_offered_notebooks(editor, daemon):
    assert editor.capabilities["notebookDocumentSync"] == {"notebookSelector": [{"notebook": "*"}]}
    with closing(Editor(daemon.address, greets=False)) as other:
        other.greet(capabilities={"notebookDocument": {"synchronization": {}}})
        assert "notebookDocumentSync" not in other.capabilities


def test_cells_are_inserted_edited_moved_and_deleted(editor, daemon, root):
    book = (root / "book.ipynb").as_uri()
    open_notebook(editor, book, ["cell:a", "cell:b"], [item("cell:b", ""), item("cell:a", "first")])
    await_cells_above(editor, daemon, "cell:b", "first")

    insertion = {"start": 0, "deleteCount": 0, "cells": cells("cell:new")}
    change_notebook(editor, book, structure={"array": insertion, "didOpen": [item("cell:new", "top")]})
    await_cells_above(editor, daemon, "cell:b", "top", "first")

    start = {"line": 0, "character": 0}
    edit = {"range": {"start": start, "end": start}, "text": "very_"}
    change_notebook(editor, book, textContent=[{"document": {"uri": "cell:new", "version": 2}, "changes": [edit]}])
    change_notebook(
        editor, book, structure={"array": {"start": 1, "deleteCount": 2, "cells": cells("cell:b", "cell:a")}}
    )
    await_cells_above(editor, daemon, "cell:b", "very_top")

    change_notebook(
        editor, book, structure={"array": {"start": 0, "deleteCount": 1}, "didClose": [{"uri": "cell:new"}]}
    )
    await_cells_above(editor, daemon, "cell:b")

    closed = [{"uri": "cell:a"}, {"uri": "cell:b"}]
    editor.notify("notebookDocument/didClose", {"notebookDocument": {"uri": book}, "cellTextDocuments": closed})
    assert editor.items("cell:b", "") == []
    assert "is not open" in editor.why()


def test_the_order_alone_arranges_cells_that_came_as_text_documents(editor, daemon, root):
    book = (root / "texts.ipynb").as_uri()
    old, new = (book.replace("file:", "vscode-notebook-cell:") + fragment for fragment in ("#old", "#new"))
    editor.open(old, "", "python")
    open_notebook(editor, book, [old])
    open_notebook(editor, book, ["cell:never-shared", new, old])
    editor.open(new, "inserted", "python")
    await_cells_above(editor, daemon, old, "inserted")


def test_a_notebooks_exclusion_holds_for_cells_whose_uris_do_not_name_it(editor, daemon, root):
    (root / "private").mkdir()
    (root / "private/.kogd.toml").write_text('exclude = ["*.ipynb"]')
    daemon.reset()
    daemon.says = "1"
    for folder, is_answered in (("private", False), ("public", True)):
        open_notebook(editor, (root / folder / "n.ipynb").as_uri(), [cell := f"cell:{folder}"], [item(cell, "x = ")])
        assert bool(editor.items(cell, "x = ")) is is_answered
