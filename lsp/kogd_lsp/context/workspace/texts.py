"""Gathers the context that needs no grammar, on the index's thread. Each part is masked as a part of its whole file."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.context.workspace.companions import sibling_tests
from kogd_lsp.context.workspace.listing import FileListing, Project
from kogd_lsp.context.workspace.open_file import OpenFile, stamp_of, text_of
from kogd_lsp.context.workspace.passages import MAX_TEXT_CHARACTERS, PassageIndex, index_passages
from kogd_lsp.context.workspace.recent import IndexedText, RecentText, Snippet
from kogd_lsp.context.workspace.related import MAX_OTHER_FILES
from kogd_lsp.context.workspace.summary import MAX_FILE_BYTES, fingerprint, is_copy, is_handwritten
from kogd_lsp.documents import disk
from kogd_lsp.documents.document import plain
from kogd_lsp.documents.edit_history import RecentEdit
from kogd_lsp.privacy.masking.masker import file_credentials, redact_source_file
from kogd_lsp.privacy.masking.withheld import fragments_of, has_fragment, has_unnamed_password

DIFF_EXTENSION = ".diff"  # follows the path of a file whose edits are shown
_MOST_CACHED_TEXTS = MAX_OTHER_FILES + 8
_MOST_SIBLINGS_TRIED = 4
_DIFF_SIGN = re.compile("^[-+]", re.MULTILINE)
_HUNK_CHARACTERS, _LONGEST_HUNK_CHARACTERS = 800, 8000  # as it is shown, and before that
_HUNKS_PER_EDIT = 3
_MOST_PAST_CREDENTIALS = 512
_SHORTEST_PAST_CREDENTIAL = 6  # a shorter one would match by chance for the rest of the session


class _CachedText(NamedTuple):
    stamp: object
    text_hash: int
    passages: PassageIndex
    fingerprint: Sequence[int]


class TextFinder:
    def __init__(self, listing: FileListing, pause: Callable[[], None]) -> None:
        self._listing, self._pause = listing, pause
        self._cache: dict[str, _CachedText] = {}  # the most recently used last

    def beside(
        self, path: str, opened: dict[str, OpenFile], others: list[str], project: Project
    ) -> tuple[IndexedText, ...]:
        """The open and recently edited files among `others`, and for a test, another test."""
        tests = sibling_tests(path, project, self._listing, self._pause)
        siblings = sorted(tests, key=lambda sibling: sibling not in others)[:_MOST_SIBLINGS_TRIED]
        if not siblings and others == [path]:
            return ()
        own = fingerprint(list(opened[path].document.lines), self._pause)

        def usable(paths: Iterable[str], is_sibling_test: bool) -> Iterator[IndexedText]:
            for other in paths:
                self._pause()
                if disk.real(other) != disk.real(path) and project.admits_text(other):
                    cached = self._read(other, opened.get(other))
                    if cached.passages.texts and not is_copy(own, cached.fingerprint):
                        yield IndexedText(other, project.shown(other), cached.passages, is_sibling_test)

        texts = list(islice(usable(siblings, True), 1))
        rest = [other for other in others[: MAX_OTHER_FILES + 1] if not texts or other != texts[0].origin]
        return tuple(sorted([*texts, *usable(rest, False)], key=lambda text: text.path))

    def cells(self, cell: OpenFile, opened: dict[str, OpenFile], project: Project) -> Snippet | None:
        """The cells above one. They are masked with those below, which may show a value to be a credential."""
        cells = cell.cells_among(opened)
        if cell.notebook is None or sum(each.document.characters for each in cells) > MAX_FILE_BYTES:
            return None
        texts = [plain(each.document.text).rstrip() + "\n\n" for each in cells]
        line_count = sum(text.count("\n") for text in texts[: cells.index(cell)])
        above = "\n".join(redact_source_file("".join(texts), self._pause).split("\n")[:line_count])
        return Snippet(cell.notebook.path, ContextFile(plain(project.shown(cell.notebook.path)), above))

    def _read(self, path: str, file: OpenFile | None) -> _CachedText:
        stamp, cached = stamp_of(path, file), self._cache.pop(path, None)
        if cached is None or stamp is None or stamp != cached.stamp:
            text = text_of(path, file)
            text = text if len(text) <= MAX_TEXT_CHARACTERS and is_handwritten(text) else ""
            if cached is None or cached.text_hash != hash(text):  # the same index keeps the prompt as it is
                index = index_passages(redact_source_file(text, self._pause, path), self._pause)
                cached = _CachedText(stamp, hash(text), index, array("q", fingerprint(text.split("\n"), self._pause)))
        self._cache[path] = cached._replace(stamp=stamp)
        if len(self._cache) > _MOST_CACHED_TEXTS:
            del self._cache[next(iter(self._cache))]
        return cached


class EditReader:
    """Turns edits into hunks that may be sent, and remembers the work for as long as an edit is in the history."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause = pause
        self._known: dict[RecentEdit, tuple[list[str], set[str]]] = {}  # its hunks, and its file's credentials
        self._past: dict[str, None] = {}  # credentials outlast their edits; the latest last
        self._credentials = self.fragments = frozenset[str]()

    def read(self, edits: Sequence[RecentEdit], project: Project) -> RecentText:
        """A hunk is left out if it holds a value that is a credential in any version of a file edited so far."""
        self._known = {edit: self._known.get(edit) or self._hunks_and_credentials(edit) for edit in edits}
        credentials = self._remember({value for _, values in self._known.values() for value in values})
        admitted = {path for path in {edit.path for edit in edits} if project.admits_text(path)}
        shown = tuple(
            Snippet(edit.path, ContextFile(project.shown(edit.path) + DIFF_EXTENSION, short))
            for edit, (hunks, _) in self._known.items()
            for hunk in hunks
            if edit.path in admitted
            and not (any(value in hunk for value in credentials) or has_fragment(hunk, self.fragments))
            and (short := _shortened(hunk))
        )
        return RecentText(hunks=shown, credentials=credentials)

    def _remember(self, current: set[str]) -> frozenset[str]:
        """Returns them together with the past ones."""
        older = [value for value in self._past if value not in current][-_MOST_PAST_CREDENTIALS:]
        self._past = dict.fromkeys([*older, *(value for value in current if len(value) >= _SHORTEST_PAST_CREDENTIAL)])
        if (credentials := frozenset(current.union(older))) != self._credentials:
            self._credentials, self.fragments = credentials, fragments_of(credentials)
        return credentials

    def _hunks_and_credentials(self, edit: RecentEdit) -> tuple[list[str], set[str]]:
        self._pause()
        texts = (plain("".join(lines)) for lines in {edit.before, edit.after})
        spans = ((text, span) for text in texts for span in file_credentials(text, self._pause, edit.path))
        values = {text[start:end].strip() for text, (start, end) in spans} - {""}
        short = (hunk for hunk in edit.hunks() if len(hunk) <= _LONGEST_HUNK_CHARACTERS)
        plain_hunks = (hunk for hunk in short if not has_unnamed_password(_DIFF_SIGN.sub("", hunk)))
        return list(islice(plain_hunks, _HUNKS_PER_EDIT)), values


def _shortened(hunk: str) -> str:
    """A long one loses its unchanged lines, and keeps the start of its old text and of its new text."""
    if len(hunk) <= _HUNK_CHARACTERS:
        return hunk
    sides = ["".join(f"{line}\n" for line in hunk.split("\n") if line.startswith(sign)) for sign in "-+"]
    old, new = (side[: side.rfind("\n", 0, _HUNK_CHARACTERS // 2) + 1] for side in sides)
    is_telling = bool(old) == bool(sides[0]) and bool(new) == bool(sides[1])
    return f"@@\n{old}{new}" if is_telling else ""
