"""A worker with no engine, for tests of what the daemon does with its workers."""

import threading
import time
from array import array
from types import SimpleNamespace

from kogd_comm.wire.messages import Progress
from kogd_comm.wire.worker_messages import Generate, Interrupt, Loaded, Output, SetUrgency, Stepped

NEVER_LOADS = "never/loads"  # as a model's name
_PASS_S = 0.002


class Rows:
    """Each token depends on its position alone, so any gap or repeat after a yield shows in the text."""

    def __init__(self, load, folder, **facts):
        reasons = dict.fromkeys(("model_reason", "backend", "backend_reason"), "scripted")
        facts = {"device": "cpu", "context_tokens": 2**17, "vocabulary_size": 640} | facts
        self.loaded = Loaded(model=load.model, folder=str(folder), dtype=load.dtype, quantize=None, **reasons, **facts)
        self.runs = {}  # by number
        self.users = []
        self._last_prompts = {}

    def __str__(self):
        """Whose each row is, in capitals if it is urgent."""
        staying = [run for run in self.runs.values() if not run.is_interrupted]
        return "".join(sorted(run.user[0].upper() if run.is_urgent else run.user[0] for run in staying))

    def handle(self, command):
        if isinstance(command, Generate):
            position = len(array("i", command.ids))
            assert len(str(self)) < self.loaded.max_rows and position < self.loaded.context_tokens
            self.runs[command.number] = SimpleNamespace(
                user=command.user,
                draft=command.draft,
                is_urgent=command.is_urgent,
                is_interrupted=False,
                position=position,
                end=min(self.loaded.context_tokens, position + command.max_tokens),
                cached_tokens=position - 1 if self._last_prompts.get(command.user) == command.ids else 0,
            )
            self.users.append(command.user)
            self._last_prompts[command.user] = command.ids
        elif isinstance(command, Interrupt) and command.number in self.runs:
            self.runs[command.number].is_interrupted = True
        elif isinstance(command, SetUrgency) and command.number in self.runs:
            self.runs[command.number].is_urgent = command.is_urgent

    def step(self):
        """A request that drafts gets two letters. An interrupted one still gets this pass's, as from the monokernel."""
        outputs = []
        for number, run in list(self.runs.items()):
            positions = range(run.position, min(run.position + 1 + run.draft, run.end))
            run.position += len(positions)
            reason = "cancelled" if run.is_interrupted else "length" if run.position == run.end else None
            outputs.append(Output(number, [64 + each % 26 for each in positions], run.cached_tokens, reason=reason))
            if reason:
                del self.runs[number]
        drafts = sum(len(output.tokens) > 1 for output in outputs)
        return Stepped(outputs=outputs, rows=len(outputs) + drafts, drafts=drafts, accepted_drafts=drafts)


def serve(link, load):
    """In a real process, with one row. The model's folder gives the daemon its tokenizer."""
    if load.model in (NEVER_LOADS, "auto"):
        link.send(Progress(model=load.model, stage="download", done=1, total=2))
        threading.Event().wait()
    link.send(Progress(model=load.model, stage="load", done=1, total=1))
    time.sleep(0.3)  # long enough for a test to see it loading
    rows = Rows(load, load.model)
    link.send(rows.loaded)
    while True:
        while not rows.runs or link.has_command():
            rows.handle(link.receive())
        time.sleep(_PASS_S)
        link.send(rows.step())
