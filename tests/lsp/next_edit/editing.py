"""A user at an editor in this process, who types key by key and accepts what is offered."""

import asyncio

from bench.harness.editing import EditingSession
from kogd_lsp.completion.cursor import end_of
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Position, plain
from kogd_lsp.next_edit.hunks import common_ends
from kogd_lsp.next_edit.query import Rewrite
from kogd_lsp.next_edit.tracker import edit_lines
from kogd_lsp.preferences import Preferences


class User:
    """Writes the files under `root`, and opens the first."""

    def __init__(self, root, files, model=None):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode())
        self.root, self.session = root, EditingSession(Workspace(root, Preferences()), model)
        self.predictor, self.runner = self.session.predictor, asyncio.Runner()
        self.go_to(next(iter(files)))

    def go_to(self, name):
        self.source = self.session.open(self.root / name)

    def text(self, name=None):
        source = self.session.sources.get(self.root / name) if name else self.source
        return source.document.text if source else (self.root / name).read_text()

    def span(self, old, new):
        """The part of the first `old` that differs from `new`, and the text that takes its place."""
        (head, tail), text = common_ends(old, new), plain(self.text())
        start = end_of(Position(0, 0), text[: text.index(old) + head])
        return start, end_of(start, old[head : len(old) - tail]), new[head : len(new) - tail]

    def type(self, old, new):
        """The editor asks after every key, so a half-typed text has its chance to mislead."""
        start, end, text = self.span(old, new)
        self.session.edit(self.source, start, end, "")
        for key in text:
            self.offer()
            self.session.edit(self.source, start, start, key)
            start = end_of(start, key)

    def change(self, *pairs):
        """Several changes in one message, as a tool or several cursors make them."""
        self.predictor.changed(self.source, [edit_lines(self.source, *self.span(*pair)) for pair in pairs])

    def offer(self):
        return self.runner.run(self.session.predict(self.source))

    def accept_all(self):
        """Returns how many edits that took."""
        for count in range(50):
            if (offer := self.offer()) is None:
                return count
            self.source = self.session.accept(offer)
        raise AssertionError("the offers do not end")

    @property
    def reasons(self):
        return "; ".join(self.predictor.log.records[-1].reasons)

    def close(self):
        self.session.close()
        self.runner.close()


class ScriptedModel:
    """An `EditModel` that passes the lines around the cursor through `edit`."""

    is_ready = True

    def __init__(self, edit=lambda text: text, window_lines=100):
        self.edit, self._window_lines = edit, window_lines
        self.queries, self.has_speculated = [], asyncio.Event()

    async def rewrite(self, query):
        self.queries.append(query)
        if query.is_speculative:
            self.has_speculated.set()
        first = max(query.cursor.line - self._window_lines, 0)
        window = query.lines[first : query.cursor.line + self._window_lines + 1]
        return Rewrite(first, first + len(window), self.edit("".join(window)))
