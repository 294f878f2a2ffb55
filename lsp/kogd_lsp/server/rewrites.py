"""The requests `kogd/rewrite` and `kogd/fill`. They answer with edits, which the editor applies as one step."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer

from kogd_comm.terminal import escape_controls
from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.messages import Progress
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.connection import Connect
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.privacy.exclusions.access import find_root
from kogd_lsp.refactor.buffers import Buffer, Outcome, Work, plan_fill, plan_rewrite
from kogd_lsp.refactor.edits import LineEdit, edited
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.rewrite.model_client import clean_instruction
from kogd_lsp.refactor.rewrite.prompt import OTHER_FILES_BYTES
from kogd_lsp.refactor.rewrite.references import SearchedFile, stale_uses
from kogd_lsp.server.activity import SlowRequests
from kogd_lsp.server.documents import Documents
from kogd_lsp.server.tidying import carried_over, is_only_tidied

_CHANGED = "the buffer changed, so the answer was dropped; ask again"

Handler = Callable[[Any], Awaitable[dict[str, Any]]]


def register(
    lsp: LanguageServer, documents: Documents, connect: Connect, slow_requests: SlowRequests
) -> tuple[Handler, Handler]:
    """Returns the handlers of `kogd/rewrite` and `kogd/fill`, which code actions use too."""

    @lsp.feature("kogd/rewrite")
    async def rewrite(params: Any) -> dict[str, object]:
        with _refusals(), _reading("textDocument, range and instruction"):
            uri, source = _source(documents, params)
            start, end = (_position(documents, source, each) for each in (params.range.start, params.range.end))
            instruction = clean_instruction(params.instruction)
        return await answer(uri, source, start, lambda buffer: plan_rewrite(buffer, start, end, instruction))

    @lsp.feature("kogd/fill")
    async def fill(params: Any) -> dict[str, object]:
        with _refusals(), _reading("textDocument and position"):
            uri, source = _source(documents, params)
            cursor = _position(documents, source, params.position)
        return await answer(uri, source, cursor, lambda buffer: plan_fill(buffer, cursor))

    async def answer(
        uri: str, source: SourceFile, cursor: Position, plan: Callable[[Buffer], Work]
    ) -> dict[str, object]:
        text = source.document.text
        asked = Document(text)
        buffer = Buffer(source.path, source.language, text, source.context_files(cursor, OTHER_FILES_BYTES))

        def is_current() -> bool:
            return documents.get(uri) is source and is_only_tidied(asked, source.document)

        async def cancel_once_changed() -> None:
            """So that the model does not write what would be dropped."""
            while is_current():
                await documents.next_change()
            writing.cancel()

        writing = asyncio.create_task(write(source, buffer, plan))
        watching = asyncio.create_task(cancel_once_changed())
        try:
            with slow_requests.timing():
                await asyncio.wait([writing])
        finally:
            watching.cancel()
            writing.cancel()
        if writing.cancelled() or not is_current():
            raise JsonRpcException(_CHANGED, types.LSPErrorCodes.RequestFailed)
        line_edits, notes = writing.result()
        line_edits = _joined(carried_over(line_edits, asked, source.document))
        edits = [_text_edit(documents, source, each) for each in line_edits]
        notes = [*map(escape_controls, notes)]
        return {"edits": edits, "version": source.version, "notes": notes, "otherFiles": [], "unsettled": []}

    async def write(
        source: SourceFile, buffer: Buffer, plan: Callable[[Buffer], Work]
    ) -> tuple[list[LineEdit], list[str]]:
        with _refusals():
            work = await asyncio.to_thread(plan, buffer)
            with contextlib.closing(await connect()) as client:
                await client.hello(_download_announcer(lsp), "refactor")
                outcome = await work(client)
        uses = await asyncio.to_thread(_stale_uses, source, buffer.text, outcome)
        return outcome.edits, [*outcome.notes, *(uses if outcome.edits else ["the model changed nothing"])]

    return rewrite, fill


def _download_announcer(lsp: LanguageServer) -> Callable[[Progress], None]:
    """Tells the user, once for each model, that their rewrite waits for a download, and how large it is."""
    announced: set[str] = set()

    def announce(progress: Progress) -> None:
        if progress.stage == "download" and progress.model not in announced:
            announced.add(progress.model)
            message = escape_controls(f"downloading {progress.model} ({progress.total / 1e9:.1f} GB) for rewrites")
            lsp.window_show_message(types.ShowMessageParams(type=types.MessageType.Info, message=message))

    return announce


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (RefusalError, DaemonError) as error:
        raise JsonRpcException(escape_controls(str(error)), types.LSPErrorCodes.RequestFailed) from None


@contextlib.contextmanager
def _reading(fields: str) -> Iterator[None]:
    """Reports malformed parameters, since pygls does not validate those of a custom request."""
    try:
        yield
    except (AttributeError, TypeError, ValueError):
        raise JsonRpcInvalidParams(f"the request is malformed; send {fields}") from None


def _source(documents: Documents, params: Any) -> tuple[str, SourceFile]:
    uri = params.textDocument.uri
    if (source := documents.get(uri)) is None:
        raise RefusalError("this buffer is not open in kogd; open it again")
    if reason := source.refusal():
        raise RefusalError(reason)
    return uri, source


def _position(documents: Documents, source: SourceFile, position: Any) -> Position:
    return documents.position(source, types.Position(line=position.line, character=position.character))


def _stale_uses(source: SourceFile, text: str, outcome: Outcome) -> list[str]:
    own = SearchedFile(source.path, source.language, edited(Document(text), outcome.edits), text)
    workspace, location = source.workspace, source.location
    paths = (path for path in workspace.files(find_root(location)) if path != location) if location.exists() else ()
    return stale_uses([(source.language, each) for each in outcome.breaks], [own], paths, workspace.shown_path)


def _joined(edits: list[LineEdit]) -> list[LineEdit]:
    """Merges adjacent edits, which editors would otherwise apply in different ways."""
    joined: list[LineEdit] = []
    for edit in edits:
        if joined and joined[-1].stop == edit.first:
            earlier = joined.pop()
            edit = LineEdit(earlier.first, edit.stop, earlier.text + edit.text)
        joined.append(edit)
    return joined


def _text_edit(documents: Documents, source: SourceFile, edit: LineEdit) -> types.TextEdit:
    lines = source.document.lines
    end = Position(edit.stop, 0) if edit.stop < len(lines) else source.document.end
    start = Position(edit.first, int(edit.first == 0 and lines[0].startswith("\ufeff")))
    span = types.Range(start=documents.lsp_position(source, start), end=documents.lsp_position(source, max(start, end)))
    return types.TextEdit(range=span, new_text=edit.text)
