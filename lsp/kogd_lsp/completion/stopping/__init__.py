"""What is offered of the model's text. `rule` is the way in, and `silence` says where not to ask at all."""

from kogd_lsp.completion.stopping.rule import StopRule, Suggestion
from kogd_lsp.completion.stopping.triggers import silence_reason

__all__ = ["StopRule", "Suggestion", "silence_reason"]
