"""Builds the completion request for a cursor, so that only its last part changes while the user types.

The anchor is the start of a line. The text above it, the text after the cursor and the other files are frozen when the
anchor is set, so that the daemon finds all of them in its prefix cache.
"""

import re
from dataclasses import dataclass, field

import msgspec

from kogd_comm.wire.messages import Complete, ContextFile, Welcome
from kogd_lsp.completion.cursor import CursorSnapshot, differs_by_closers
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.triggers import skip_reason
from kogd_lsp.context.window import Context
from kogd_lsp.context.workspace.texts import DIFF_EXTENSION
from kogd_lsp.documents.document import size_bytes
from kogd_lsp.privacy.masking.masker import mask_window
from kogd_lsp.privacy.masking.placeholders import HIDDEN, Placeholders

_FILES_SHARE, _SHORT_FILE_FILES_SHARE = 2 / 5, 3 / 5  # of the budget, at most
_SHORT_FILE_SHARE = 1 / 4
_DISTINCT_CHARACTERS = 8  # a shorter credential may occur in another file by chance
_TYPING_SHARE = 1 / 16  # of the budget, reserved for the text typed after the anchor
_LAST_WORD = re.compile(r"\s*(?:\w+|[^\w\s]+)?\s*")  # matched in the reversed line


class RequestSkippedError(Exception):
    """No request is sent for this cursor. The message is the reason that `kogd why` shows."""


@dataclass(frozen=True)
class Prompt:
    request: Complete  # masked, and frozen at the anchor
    context: Context  # the same text, current and unmasked, for the stop rule
    placeholders: Placeholders = field(repr=False)  # of the values that were masked in the edited file

    def with_fields(self, **fields: object) -> "Prompt":
        return Prompt(msgspec.structs.replace(self.request, **fields), self.context, self.placeholders)


@dataclass(frozen=True)
class _FrozenPrompt:
    snapshot: CursorSnapshot
    welcome: Welcome
    files: tuple[ContextFile, ...]
    prefix: tuple[str, ...]
    suffix: str
    room_bytes: int


class Anchor:
    def __init__(self, source: SourceFile) -> None:
        self._source = source
        self._frozen: _FrozenPrompt | None = None
        self._context_version = 0  # when the files were last chosen

    def prompt(
        self, snapshot: CursorSnapshot, welcome: Welcome, *, manual: bool = False, is_idle: bool = False
    ) -> Prompt:
        """Raises `RequestSkippedError`. If the user `is_idle`, the anchor is moved to the cursor's line."""
        source = self._source
        reusable = self._reusable(snapshot, welcome)
        if reusable is None or is_idle:
            frozen, typed, closers = self._freeze(snapshot, welcome, reusable[2] if reusable else "")
        else:
            frozen, typed, closers = reusable
        context = Context(frozen.prefix, typed, closers + frozen.suffix)
        if not is_idle and (why := skip_reason(source.language, frozen.prefix, typed, context.suffix, manual)):
            raise RequestSkippedError(why)
        hidden = mask_window(frozen.prefix, typed, frozen.suffix, source.path, (file.text for file in frozen.files))
        if hidden.in_credential:
            raise RequestSkippedError("the cursor is in a credential")
        prefix, typed = hidden.prefix, hidden.typed
        if not source.preferences.anchor and welcome.infills:
            prefix, typed = _unanchored(prefix, typed)
        files = _without_copies(frozen.files, source.path, hidden.placeholders)
        repository = source.workspace.name if files else ""
        request = Complete(
            path=source.path,
            repository=repository,
            files=files,
            prefix=prefix,
            typed=typed,
            suffix=hidden.suffix,
        )
        return Prompt(request, context, hidden.placeholders)

    def reset(self) -> None:
        """Drops the anchor, so that the next request is built from scratch."""
        self._frozen = None

    def _reusable(self, snapshot: CursorSnapshot, welcome: Welcome) -> tuple[_FrozenPrompt, str, str] | None:
        """If the anchor is still valid: the frozen prompt, the text typed since, and any auto-inserted closers."""
        frozen = self._frozen
        if frozen is None or frozen.welcome != welcome or (grown := snapshot.grown_from(frozen.snapshot)) is None:
            return None
        (typed, rest), frozen_rest = grown, frozen.snapshot.rest
        if size_bytes(typed) > frozen.room_bytes or len(rest) < len(frozen_rest):
            return None
        if not differs_by_closers(rest, frozen_rest) or not snapshot.has_same_other_lines(frozen.snapshot):
            return None
        # The first key in a file is ahead of the index, which may since have found the edit that led the user here.
        is_behind = self._context_version != self._source.context_version
        if is_behind and self._other_files(snapshot, welcome) != frozen.files:
            return None
        return frozen, typed, rest[: len(rest) - len(frozen_rest)]

    def _freeze(self, snapshot: CursorSnapshot, welcome: Welcome, closers: str) -> tuple[_FrozenPrompt, str, str]:
        source, cursor, budget_bytes = self._source, snapshot.cursor, welcome.context_bytes
        files = self._other_files(snapshot, welcome)
        budget_bytes -= sum(size_bytes(file.path) + size_bytes(file.text) for file in files)
        window_bytes = budget_bytes - int(welcome.context_bytes * _TYPING_SHARE)
        context = source.window.context(source.document, cursor, window_bytes)
        suffix = context.suffix
        if closers and self._frozen:  # leave them out, since the user will type over them
            suffix = self._frozen.suffix
            snapshot = CursorSnapshot(
                snapshot.above, snapshot.before, self._frozen.snapshot.after, self._frozen.snapshot.below
            )
        room_bytes = budget_bytes - sum(map(size_bytes, context.prefix)) - size_bytes(suffix)
        frozen = _FrozenPrompt(snapshot, welcome, files, context.prefix, suffix, room_bytes)
        shows_whole_line = context.typed == snapshot.head
        self._frozen = frozen if source.preferences.anchor and shows_whole_line else None
        return frozen, context.typed, closers

    def _other_files(self, snapshot: CursorSnapshot, welcome: Welcome) -> tuple[ContextFile, ...]:
        source, budget_bytes = self._source, welcome.context_bytes
        self._context_version = source.context_version
        is_short = source.document.characters < budget_bytes * _SHORT_FILE_SHARE
        files_bytes = int(budget_bytes * (_SHORT_FILE_FILES_SHARE if is_short else _FILES_SHARE))
        # A model without fill-in-the-middle has no prompt format for other files, and confuses them with this one.
        return source.completion_files(snapshot.cursor, files_bytes) if welcome.infills else ()


def _without_copies(files: tuple[ContextFile, ...], path: str, placeholders: Placeholders) -> tuple[ContextFile, ...]:
    """Leaves out a text that holds a value which the edited file, as it is now, shows to be a credential."""
    if not (values := placeholders.values):
        return files
    own, distinct = (
        (path, path + DIFF_EXTENSION),
        [value for value in values if len(value) >= _DISTINCT_CHARACTERS and value != HIDDEN],
    )
    return tuple(
        file for file in files if not any(map(file.text.__contains__, values if file.path in own else distinct))
    )


def _unanchored(prefix: tuple[str, ...], line: str) -> tuple[tuple[str, ...], str]:
    """The standard fill-in-the-middle order: the line joins the prefix, except its last word, for token healing."""
    last_word = _LAST_WORD.match(line[::-1])
    start = len(line) - (last_word.end() if last_word else 0)
    return ((*prefix, line[:start]) if start else prefix), line[start:]
