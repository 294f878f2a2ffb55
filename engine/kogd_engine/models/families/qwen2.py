"""Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values, which no config key announces."""

import dataclasses
from typing import Any

from kogd_engine.models.config import ModelConfig
from kogd_engine.models.families.llama import Llama


class Qwen2(Llama):
    @classmethod
    def parse_config(cls, keys: dict[str, Any]) -> tuple[ModelConfig, set[str]]:
        config, known_keys = super().parse_config(keys)
        return dataclasses.replace(config, qkv_bias=True, output_bias=False, mlp_bias=False), known_keys
