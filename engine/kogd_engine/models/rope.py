"""Rotary position embedding: its settings, and the table that every back end reads."""

import math
from typing import Annotated, Any, Self

import msgspec
import torch

_Positive = Annotated[float, msgspec.Meta(gt=0)]

_REQUIRED_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "yarn": ("factor",),
}


class Rope(msgspec.Struct, frozen=True):
    """Fields are named as in config.json."""

    rope_type: str
    rope_theta: Annotated[float, msgspec.Meta(gt=1)]
    factor: _Positive = 1.0
    low_freq_factor: _Positive = 1.0
    high_freq_factor: _Positive = 1.0
    original_max_position_embeddings: _Positive = 1.0
    beta_fast: _Positive = 32.0
    beta_slow: _Positive = 1.0
    truncate: bool = True
    attention_factor: _Positive | None = None
    mscale: float = 0.0
    mscale_all_dim: float = 0.0
    frequency_divisors: tuple[_Positive, ...] = ()  # only from GGUF, which stores Llama 3's scaling this way

    @classmethod
    def from_config(cls, keys: dict[str, Any], context_tokens: int) -> Self:
        keys = {name: value for name, value in keys.items() if value is not None}
        defaults = {"rope_type": keys.get("type", "default"), "original_max_position_embeddings": context_tokens}
        rope = msgspec.convert(defaults | keys, cls)
        if rope.rope_type not in _REQUIRED_KEYS:
            raise ValueError(f"RoPE scaling {rope.rope_type!r} is not supported (only {', '.join(_REQUIRED_KEYS)})")
        if missing := [key for key in _REQUIRED_KEYS[rope.rope_type] if key not in keys]:
            raise ValueError(f"RoPE scaling {rope.rope_type!r} lacks {', '.join(missing)}")
        return rope

    @property
    def stretched_tokens(self) -> int:
        """The context that YaRN reaches. Qwen has users switch it on without raising max_position_embeddings."""
        return int(self.factor * self.original_max_position_embeddings) if self.rope_type == "yarn" else 0

    def table(self, positions: int, head_size: int, rotary_dim: int) -> torch.Tensor:
        """float32 `[positions, head_size]`: each position's cosines, then its sines. Unrotated pairs come last."""
        cosines, sines = self._waves(positions, rotary_dim).chunk(2, dim=1)
        ones = torch.ones(positions, (head_size - rotary_dim) // 2)
        return torch.cat([cosines, ones, sines, torch.zeros_like(ones)], dim=1)

    def _waves(self, positions: int, rotary_dim: int) -> torch.Tensor:
        frequencies = 1.0 / self.rope_theta ** (torch.arange(0, rotary_dim, 2, dtype=torch.float32) / rotary_dim)
        if self.frequency_divisors:
            frequencies = frequencies / torch.tensor(self.frequency_divisors)
        if self.rope_type == "linear":
            frequencies = frequencies / self.factor
        elif self.rope_type == "llama3":
            # Frequencies that turn often within the trained context are kept, low ones scaled, and the rest blended.
            turns = frequencies * self.original_max_position_embeddings / (2 * math.pi)
            kept = ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0, 1)
            frequencies = torch.lerp(frequencies / self.factor, frequencies, kept)
        elif self.rope_type == "yarn":
            frequencies = torch.lerp(frequencies, frequencies / self.factor, self._yarn_stretch(rotary_dim))
        angles = torch.outer(torch.arange(positions, dtype=torch.float32), frequencies)
        table = torch.cat([angles.cos(), angles.sin()], dim=1)
        return table * self._yarn_gain() if self.rope_type == "yarn" else table

    def _yarn_stretch(self, rotary_dim: int) -> torch.Tensor:
        """For each frequency: 0 if it turns beta_fast times in the trained context, rising to 1 at beta_slow turns."""

        def wave_with(turns: float) -> float:
            frequency = 2 * math.pi * turns / self.original_max_position_embeddings
            return -math.log(frequency, self.rope_theta) * rotary_dim / 2

        first, last = max(wave_with(self.beta_fast), 0), min(wave_with(self.beta_slow), rotary_dim - 1)
        if self.truncate:
            first, last = math.floor(first), math.ceil(last)
        return ((torch.arange(rotary_dim // 2, dtype=torch.float32) - first) / (last - first or 1e-3)).clamp(0, 1)

    def _yarn_gain(self) -> float:
        """Scales queries and keys alike, since attention over more positions would otherwise flatten."""
        if self.attention_factor is not None:
            return self.attention_factor
        growth = 0.1 * math.log(max(self.factor, 1))
        if self.mscale and self.mscale_all_dim:
            return (1 + growth * self.mscale) / (1 + growth * self.mscale_all_dim)
        return 1 + growth
