"""Times keystrokes, and checks that each was the request that the figures claim."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from bench.harness import BenchmarkError
from bench.harness.replay.editor import EditorReply, ReplayEditor
from bench.harness.replay.mailbox import ForcedOutput, GenerationRecord, Mailbox
from bench.harness.replay.script import FUNCTION_TOKENS, LINE_START, ReplayScript, ScriptedAnswer

# Token healing cuts a token or two from the context, and the name being typed adds a few.
CONTEXT_SLACK_TOKENS = 16
# The most that a warm request may prefill, and that a cold one may find cached: a marker and "# 123".
FEW_TOKENS = 6
LINE_TOKENS = 24  # a recurrent state goes back to the anchor when a key changes the tokens before it


@dataclass(frozen=True)
class LatencySample:
    times_ms: dict[str, float]
    steps_ms: dict[str, float]  # these add up to the time from edit to answer
    tokens: dict[str, int]
    record: GenerationRecord


class LatencyTypist:
    def __init__(self, editor: ReplayEditor, script: ReplayScript, mailbox: Mailbox, pause_s: float) -> None:
        self._editor, self._script, self._mailbox = editor, script, mailbox
        self._pause_s = pause_s

    def cold(self) -> LatencySample:
        """The first keystroke in a file that nothing has seen."""
        file = self._script.new_file()
        self._editor.open(file.above, LINE_START[:-1], file.below)
        return self._press(LINE_START[-1], next_key="", cached=False)

    def warm(self) -> Iterator[LatencySample]:
        """Later keystrokes, without end. Each name is typed in a new file, so that no request repeats another."""
        while True:
            self.cold()
            name = self._script.new_name()
            for key, next_key in zip(name, [*name[1:], ""], strict=True):
                yield self._press(key, next_key, cached=True)

    def _press(self, key: str, next_key: str, *, cached: bool) -> LatencySample:
        answer = self._script.answer(self._editor.line + key, next_key)
        self._mailbox.post_answers([ForcedOutput(answer.forced_ids)])
        time.sleep(self._pause_s)  # processes that never fall idle answer faster than they would for a person
        reply = self._editor.press(key)
        record = self._mailbox.take_record(self._editor.server.timeout_s)
        check(answer, reply, record, self._script.context_tokens, cached=cached)
        return _sample(reply, record)


def check_reply(answer: ScriptedAnswer, reply: EditorReply) -> None:
    if reply.text != answer.suggestion:
        raise BenchmarkError(
            f"the editor got {reply.text!r}, and the model was forced to generate {answer.suggestion!r}"
        )
    if "reused" in reply.server_timings:
        raise BenchmarkError("the suggestion came from the language server's suggestion cache")
    if "output_tokens" in reply.server_timings:  # the server learns this count only if the daemon ends the stream
        raise BenchmarkError("the suggestion was not ended by the stop rule")


def check(
    answer: ScriptedAnswer, reply: EditorReply, record: GenerationRecord, context_tokens: int, *, cached: bool
) -> None:
    check_reply(answer, reply)
    if record.output_ids[:FUNCTION_TOKENS] != answer.forced_ids[:FUNCTION_TOKENS]:
        raise BenchmarkError(f"the worker did not decode the function's {FUNCTION_TOKENS} tokens")
    if not record.obeyed_healing:
        raise BenchmarkError("the forced tokens break the daemon's healing table")
    if abs(record.prompt_tokens - context_tokens) > CONTEXT_SLACK_TOKENS:
        raise BenchmarkError(f"the prompt had {record.prompt_tokens} tokens, and should have about {context_tokens}")
    most_tokens = LINE_TOKENS if cached and record.is_recurrent else FEW_TOKENS
    if (record.prompt_tokens - record.cached_tokens if cached else record.cached_tokens) > most_tokens:
        kind = "warm" if cached else "cold"
        raise BenchmarkError(
            f"a {kind} request found {record.cached_tokens} of its {record.prompt_tokens} tokens cached"
        )


def _sample(reply: EditorReply, record: GenerationRecord) -> LatencySample:
    def since_edit_ms(moment_s: float) -> float:
        return (moment_s - reply.edited_at_s) * 1000

    server = reply.server_timings
    first_text_ms = since_edit_ms(server["first_token_at_s"])
    server_started_ms = first_text_ms - server["first_token_ms"]
    ends_ms = {
        "editor_to_server": server_started_ms,
        "context": server_started_ms + server["context_ms"],
        "server_to_worker": since_edit_ms(record.started_at_s),
        "first_token": since_edit_ms(record.token_times_s[0]),
        "decode": since_edit_ms(record.token_times_s[FUNCTION_TOKENS - 1]),
        "after_last_token": since_edit_ms(reply.answered_at_s),
    }
    starts_ms = [0.0, *ends_ms.values()]
    return LatencySample(
        times_ms={"edit_to_answer_ms": ends_ms["after_last_token"], "first_token_ms": first_text_ms},
        steps_ms={step: end - start for (step, end), start in zip(ends_ms.items(), starts_ms, strict=False)},
        tokens={
            "prompt": record.prompt_tokens,
            "cached": record.cached_tokens,
            "fed": record.prompt_tokens - record.cached_tokens,
            "decoded_before_answer": sum(moment_s < reply.answered_at_s for moment_s in record.token_times_s),
        },
        record=record,
    )
