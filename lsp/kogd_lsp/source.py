"""A file that is being edited."""

from pathlib import Path

from kogd_lsp.context.window import ContextWindow
from kogd_lsp.document import Document, plain
from kogd_lsp.languages import language_for


class SourceFile:
    def __init__(self, path: str, text: str, language_identifier: str = "", location: Path | None = None) -> None:
        self.path = plain(path)
        self.location = location
        self.version = 0
        self.document = Document(text)
        self.language = language_for(path, language_identifier)
        self.window = ContextWindow(self.language)

    def refusal(self) -> str | None:
        return None
