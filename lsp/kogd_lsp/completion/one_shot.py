"""One greedy suggestion, built and judged as for an editor's manual trigger, for callers that have no editor."""

from dataclasses import dataclass

from kogd_comm.wire.client import DaemonClient
from kogd_lsp.completion.anchor import Anchor, NothingToAskError
from kogd_lsp.completion.generation import Generation
from kogd_lsp.completion.request_log import Record
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.stopping import Suggestion
from kogd_lsp.documents.document import Position


@dataclass(frozen=True)
class Completion:
    suggestion: Suggestion  # its `rule` says what ended it, or why nothing was asked
    timings: dict[str, float]  # milliseconds since the start, and counts


async def complete(
    source: SourceFile, cursor: Position, client: DaemonClient, anchor: Anchor | None = None
) -> Completion:
    """Raises `DaemonError`. To keep a prompt's start from one call to the next, as in typing, pass the same anchor."""
    if reason := source.refusal():
        return Completion(Suggestion("", rule=reason), {})
    welcome = await client.hello()
    record = Record(source.path, cursor, "manual trigger")
    try:
        prompt = (anchor or Anchor(source)).prompt(source.place(cursor), welcome, manual=True)
    except NothingToAskError as reason:
        return Completion(Suggestion("", rule=str(reason)), {})
    generation = Generation(client, source.language, prompt, record, is_patient=True)
    await generation.task
    if generation.suggestion is None:
        assert generation.error is not None
        raise generation.error
    return Completion(generation.suggestion, record.figures(with_counts=True))
