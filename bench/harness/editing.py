"""An editor in this process, for the next edit: it changes files as the language server does, and asks."""

from pathlib import Path

from kogd_lsp.completion.cursor import end_of
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.context.workspace.open_file import text_of
from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.predictor import Prediction, Predictor
from kogd_lsp.next_edit.query import EditModel
from kogd_lsp.next_edit.tracker import edit_lines
from kogd_lsp.preferences import Preferences


class EditingSession:
    def __init__(self, workspace: Workspace, model: EditModel | None = None) -> None:
        self.predictor, self.sources = Predictor(model), dict[Path, SourceFile]()
        self._workspace, self._cursor = workspace, Position(0, 0)

    def open(self, path: Path, text: str | None = None) -> SourceFile:
        """Without a text, the file is read from the disk."""
        if path not in self.sources:
            text = text_of(str(path), None) if text is None else text
            self.sources[path] = source = SourceFile(path, text, self._workspace, Preferences())
            source.open()
            self.predictor.opened(source)
        return self.sources[path]

    def close(self) -> None:
        while self.sources:
            _, source = self.sources.popitem()
            source.close()
            self.predictor.closed(source)

    def edit(self, source: SourceFile, start: Position, end: Position, text: str) -> None:
        self.predictor.changed(source, [edit_lines(source, start, end, text)])
        self._cursor = end_of(start, text.removesuffix("\n"))

    async def predict(self, source: SourceFile) -> Prediction | None:
        """With the cursor where the last edit left it."""
        return await self.predictor.predict(source, source.document.clamp(self._cursor), other_files=True)

    def accept(self, prediction: Prediction) -> SourceFile:
        source, hunk = self.open(prediction.file.location), prediction.hunk
        self.edit(source, hunk.start, hunk.end, hunk.new)
        return source
