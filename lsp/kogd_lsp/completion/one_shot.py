"""Gets one greedy suggestion, as an editor's manual trigger would, for callers that have no editor."""

from dataclasses import dataclass

from kogd_comm.wire.client import DaemonClient
from kogd_lsp.completion.anchor import Anchor, RequestSkippedError
from kogd_lsp.completion.generation import SuggestionGeneration
from kogd_lsp.completion.request_log import RequestRecord
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.stopping.suggestion import Suggestion
from kogd_lsp.documents.document import Position


@dataclass(frozen=True)
class Completion:
    suggestion: Suggestion  # its `rule` says what ended it, or why nothing was asked
    timings: dict[str, float]  # milliseconds since the start, and counts


async def complete(
    source: SourceFile, cursor: Position, client: DaemonClient, anchor: Anchor | None = None
) -> Completion:
    """Raises `DaemonError`. Pass the same anchor to successive calls to keep the prompt's prefix, as typing does."""
    if reason := source.refusal():
        return Completion(Suggestion("", rule=reason), {})
    welcome = await client.hello()
    record = RequestRecord(source.path, cursor, "manual trigger")
    try:
        prompt = (anchor or Anchor(source)).prompt(source.snapshot(cursor), welcome, manual=True)
    except RequestSkippedError as reason:
        return Completion(Suggestion("", rule=str(reason)), {})
    generation = SuggestionGeneration(client, source.language, prompt, record, waits_for_end=True)
    await generation.task
    if generation.suggestion is None:
        assert generation.error is not None
        raise generation.error
    return Completion(generation.suggestion, record.figures(with_counts=True))
