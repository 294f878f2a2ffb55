"""Small projects on disk, and an editor's view of them."""

import asyncio

from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.languages import language_for
from kogd_lsp.preferences import Preferences


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


class Editing:
    """A started workspace. The cursor is at the ‸ of the file that was opened last, or at its end."""

    def __init__(self, root, files, **preferences):
        write(root, files)
        self.root = root
        self.workspace = Workspace(root, Preferences(**preferences))
        self.workspace.start()

    def open(self, name, text):
        above = Document(text.partition("‸")[0]).lines
        self.path, self.language = self.root / name, language_for(name)
        self.document, self.cursor = Document(text.replace("‸", "")), Position(len(above) - 1, len(above[-1]))
        self.workspace.opened(self.path, self.document, self.language)
        return self

    def type(self, text):
        self.document.replace(self.cursor, self.cursor, text)
        *ended, last = text.split("\n")
        self.cursor = Position(self.cursor.line + len(ended), len(last) + (0 if ended else self.cursor.column))
        self.workspace.changed(self.path)

    def context_now(self, budget_bytes=2000):
        files = self.workspace.context_files(self.path, self.document, self.language, self.cursor, budget_bytes)
        assert sum(len((file.path + file.text).encode()) for file in files) <= budget_bytes
        return {file.path: file.text for file in files}

    def context(self, budget_bytes=2000):
        asyncio.run(self.workspace.settled())
        return self.context_now(budget_bytes)
