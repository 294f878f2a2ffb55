"""One suggestion, from a cursor in a file to the text to offer. The server and the command line both use it."""

import time
from contextlib import aclosing
from dataclasses import dataclass

from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import Complete, Finished
from kogd_lsp.document import Position
from kogd_lsp.source import SourceFile
from kogd_lsp.stopping.rule import StopRule, Suggestion


@dataclass(frozen=True)
class Completion:
    suggestion: Suggestion
    started_at_s: float  # on `time.perf_counter`
    timings: dict[str, float]  # milliseconds since the start, and counts


async def complete(
    source: SourceFile, cursor: Position, client: DaemonClient, *, waits_for_counts: bool = False
) -> Completion:
    """Raises `DaemonError`. Cancelling the task cancels the generation.

    The token counts come with the daemon's last reply, a round trip after the stop rule has ended the text.
    """
    welcome = await client.hello()
    started_at_s = time.perf_counter()

    def elapsed_ms() -> float:
        return (time.perf_counter() - started_at_s) * 1000

    context = source.window.context(source.document, cursor, welcome.context_bytes)
    # `min_indent` stays unset: the daemon cannot tell a dedent from a line inside a string, and the stop rule can.
    request = Complete(path=source.path, prefix=context.prefix, typed=context.typed, suffix=context.suffix)
    timings = {"context_ms": elapsed_ms()}
    rule = StopRule(source.language, context.prefix, context.typed, context.suffix)
    suggestion: Suggestion | None = None
    chunks = 0
    async with aclosing(client.complete(request, has_enough=lambda: suggestion is not None)) as replies:
        async for reply in replies:
            if isinstance(reply, Finished):
                suggestion = suggestion or rule.finish(cut_off=reply.reason != "stop")
                timings["prompt_tokens"] = reply.prompt_tokens
                timings["cached_tokens"] = reply.cached_tokens
                timings["output_tokens"] = reply.output_tokens
                break
            if not chunks:
                timings["first_token_ms"] = elapsed_ms()
            chunks += 1
            if suggestion := rule.feed(reply.text):
                timings["total_ms"] = elapsed_ms()
                if not waits_for_counts:
                    break
    timings.setdefault("total_ms", elapsed_ms())
    timings["chunks"] = chunks
    return Completion(suggestion or Suggestion(""), started_at_s, timings)
