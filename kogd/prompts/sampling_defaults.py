"""The sampling that a model's makers recommend in its generation_config.json."""

import logging
from collections.abc import Mapping
from pathlib import Path

import msgspec

from kogd.prompts.checkpoint_files import read_json
from kogd.prompts.requests import TextRequest, fields_left_to_model
from kogd_comm.wire.messages import Work

MODEL_SAMPLING_FIELDS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")  # as vLLM reads them


def read_sampling_defaults(folder: Path) -> dict[str, float]:
    config, defaults = read_json(folder / "generation_config.json"), {}
    for name in MODEL_SAMPLING_FIELDS:
        if (value := config.get(name)) is None or (name, value) == ("top_k", -1):  # vLLM's way to turn top-k off
            continue
        try:
            defaults[name] = getattr(msgspec.convert({name: value}, Work, strict=False), name)
        except msgspec.ValidationError as error:
            logging.getLogger("kogd").warning("ignoring a value in the model's generation_config.json: %s", error)
    return defaults


def with_sampling_defaults(request: TextRequest, defaults: Mapping[str, float]) -> TextRequest:
    changes = {name: defaults[name] for name in fields_left_to_model(request) if name in defaults}
    return msgspec.structs.replace(request, **changes) if changes else request
