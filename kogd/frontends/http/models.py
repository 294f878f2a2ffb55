"""The served models, and which of them a client's `model` means."""

from collections.abc import Sequence
from typing import Any

from kogd.daemon.service import ServedModel
from kogd_comm.wire.messages import Purpose

_UNCHOSEN = "auto"  # a model's name until the daemon has picked one


def choose_model(models: Sequence[ServedModel], name: str, usual: Purpose) -> ServedModel:
    """Any other name gets the route's usual model, since editors choose a prompt format by the name they are given."""
    by_preference = sorted(models, key=lambda model: model.purpose != usual)
    for spelling in (str.lower, _short_name):
        for model in by_preference:
            if spelling(model.name) == spelling(name) != _UNCHOSEN:
                return model
    return by_preference[0]


def model_cards(models: Sequence[ServedModel], created: int) -> list[dict[str, Any]]:
    first, *others = models
    others = [other for other in others if other.name not in (_UNCHOSEN, first.name)]
    return [model_card(model, created) for model in (first, *others)]


def model_card(model: ServedModel, created: int) -> dict[str, Any]:
    return {
        "id": model.name,
        "object": "model",
        "created": created,
        "owned_by": "kogd",
        "max_model_len": model.context_tokens,
        "infills": model.infills,
    }


def _short_name(name: str) -> str:
    return name.lower().rstrip("/").rpartition("/")[2]
