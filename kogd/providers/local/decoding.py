"""A job's decoding state on a local model."""

from array import array
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kogd.prompts.requests import TextRequest
from kogd.providers.local.supervisor import LocalModel
from kogd_comm.wire.worker_messages import HealingRow

if TYPE_CHECKING:  # these need the `engine` extra, and a daemon with only an upstream has none
    from kogd.prompts.builder import TokenizedPrompt
    from kogd.prompts.output import OutputText


@dataclass
class Decoding:
    """Kept across preemption. Sampling depends only on the seed and the position, so resuming changes no token."""

    model: str
    prompt: "TokenizedPrompt"
    output: "OutputText"
    healing: tuple[HealingRow, ...]  # the rows still ahead, from the present one
    ids: "array[int]" = field(default_factory=lambda: array("i"))
    has_counted_cache: bool = False

    @classmethod
    def begin(cls, request: TextRequest, user: str, model: LocalModel) -> "Decoding":
        """Raises `RequestError` for a prompt that cannot be built. Any thread may call it."""
        prompt = model.prompts.build(request, user)
        return cls(model.facts.model, prompt, model.prompts.output(request, prompt), prompt.healing.table)

    def advance(self, token: int) -> str:
        self.ids.append(token)
        if self.healing:
            row = self.healing[0].steps.get(token, len(self.healing))  # steps only lead to later rows
            self.healing = tuple(
                HealingRow(later.finishing, {step: target - row for step, target in later.steps.items()})
                for later in self.healing[row:]
            )
        return self.output.push(token)
