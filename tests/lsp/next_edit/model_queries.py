"""Queries for an edit model, written as a file's versions."""

from itertools import pairwise
from pathlib import Path

from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.next_edit.hunks import common_ends
from kogd_lsp.next_edit.query import EditQuery, PastEdit
from kogd_lsp.preferences import Preferences

CURSOR = "‸"


def source_file(text="", name="a.py"):
    return SourceFile(Path("/project", name), text, Workspace(None, Preferences()), Preferences())


def query(*versions, source=None):
    """Each version follows from the last by one edit. The last holds the cursor, and its edit is under way."""
    head = versions[-1].partition(CURSOR)[0]
    files = [tuple(Document(version.replace(CURSOR, "")).lines) for version in versions]
    source = source or source_file("".join(files[-1]))
    history = []
    for old, new in pairwise(files):
        first, tail = common_ends(old, new)
        above, below = old[max(first - 3, 0) : first], old[len(old) - tail :][:3]
        changed = old[first : len(old) - tail], new[first : len(new) - tail]
        history.append(PastEdit(source.path, first, above, *changed, below, is_under_way=new is files[-1]))
    cursor = Position(head.count("\n"), len(head.rpartition("\n")[2]))
    return EditQuery(source, 0, files[-1], cursor, tuple(history))
