"""Simulated typists, each with an editor and a language server of their own."""

import itertools
import math
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bench.harness.replay.editor import ReplayEditor
from bench.harness.replay.mailbox import ForcedOutput, Mailbox
from bench.harness.replay.measurement import check_reply
from bench.harness.replay.script import LINE_START, ReplayScript, ScriptedAnswer, ScriptedFile

_MEDIAN_GAP_S, _GAP_SPREAD = 0.17, 0.5  # between keys, log-normal: about 60 words a minute
_THINKING_S = (0.5, 3.0)  # before each name
_SHORT_PAUSE_S = 0.02

TYPING_MODEL = (
    f"names of about 26 keys, with log-normal gaps of median {_MEDIAN_GAP_S * 1000:.0f} ms; before each, "
    "{} to {} s of thought and a file that is not cached; ".format(*_THINKING_S)
    + "every key asks for a suggestion, and the next waits for it; a file's first key is not timed"
)


@dataclass(frozen=True)
class PlannedKey:
    character: str
    answer: ScriptedAnswer
    gap_s: float  # since the key before
    opens: ScriptedFile | None


def keys_of(script: ReplayScript, seed: int) -> Iterator[PlannedKey]:
    """An endless series. Making a key is slow, so put them in a list before timing starts."""
    chooser = random.Random(seed)
    while True:
        file, line, name = script.new_file(), LINE_START, script.new_name()
        yield PlannedKey(line[-1], script.answer(line, name[0]), chooser.uniform(*_THINKING_S), file)
        for character, following in zip(name, [*name[1:], ""], strict=True):
            line += character
            gap_s = chooser.lognormvariate(math.log(_MEDIAN_GAP_S), _GAP_SPREAD)
            yield PlannedKey(character, script.answer(line, following), gap_s, None)


def keys_within(keys: Iterator[PlannedKey], duration_s: float) -> list[PlannedKey]:
    keys, timed = itertools.tee(keys)
    moments_s = itertools.takewhile(lambda at_s: at_s < duration_s, itertools.accumulate(key.gap_s for key in timed))
    return [key for _, key in zip(moments_s, keys, strict=False)]


@dataclass(frozen=True)
class TeamTypist:
    editor: ReplayEditor
    mailbox: Mailbox

    def type(self, keys: list[PlannedKey], *, skip_pauses: bool = False) -> list[float]:
        """Milliseconds from each edit to its answer. A lone typist may skip the pauses: they change nothing."""
        times_ms, pressed_at_s = [], time.perf_counter()
        for key in keys:
            self.mailbox.post_answers([ForcedOutput(key.answer.forced_ids)])
            if key.opens is not None:
                self.editor.open(key.opens.above, LINE_START[:-1], key.opens.below)
            time.sleep(_SHORT_PAUSE_S if skip_pauses else max(0.0, pressed_at_s + key.gap_s - time.perf_counter()))
            reply = self.editor.press(key.character)
            check_reply(key.answer, reply)
            pressed_at_s = reply.edited_at_s
            if key.opens is None:
                times_ms.append((reply.answered_at_s - pressed_at_s) * 1000)
        return times_ms


def type_together(typists: list[TeamTypist], keys: list[list[PlannedKey]]) -> list[float]:
    with ThreadPoolExecutor(len(typists)) as threads:
        return list(itertools.chain(*threads.map(TeamTypist.type, typists, keys)))


def summary(times_ms: list[float]) -> dict[str, float]:
    median_ms, p95_ms = np.percentile(times_ms, [50, 95]).round(2).tolist()
    return {"keys": len(times_ms), "median_ms": median_ms, "p95_ms": p95_ms}
