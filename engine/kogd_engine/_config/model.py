"""A model's sizes, and the options in which the families differ."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from kogd_engine._rope import Rope
from kogd_kernels.fp8 import CELL_OUTPUTS

Size = Annotated[int, msgspec.Meta(gt=0)]
Epsilon = Annotated[float, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class Experts:
    """Every MLP is a mixture of experts, each of the config's `mlp_size`."""

    count: int
    chosen: int
    renormalise: bool  # the chosen experts' shares add up to one


@dataclass(frozen=True)
class Lanes:
    """Laneformer: heads and MLP columns are dealt to lanes, and each lane has a residual stream of its own."""

    count: int
    delay: int  # in layers, before a lane's output reaches the others
    attention_mixes: bool
    mlp_mixes: bool
    early_layers_sum: bool  # the layers that have nothing delayed yet add up all lanes at once
    # The head reads the mean of the normed streams, or the norm of their sum; or each lane has a part of the head.
    head: Literal["mean", "sum", "parallel"]


@dataclass(frozen=True)
class ModelConfig:
    family: str
    layers: int
    hidden_size: int
    mlp_size: int
    query_heads: int
    kv_heads: int
    head_size: int
    vocabulary_size: int
    context_tokens: int
    norm_epsilon: float
    rope: Rope
    tied_head: bool
    stored_dtype: str | None
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_norm: bool = False  # RMSNorm on each query and key head, before RoPE
    experts: Experts | None = None
    lanes: Lanes | None = None
    window_tokens: int = 0  # how many keys a query sees in a windowed layer, its own included
    windowed_layers: frozenset[int] = frozenset()
    is_fp8: bool = False  # the layers' projections are held as FP8; embedding, head, norms and routers never are
    stored_fp8_block: tuple[int, int] | None = None
    unrecognised_keys: tuple[str, ...] = ()

    def window(self, layer: int) -> int | None:
        return self.window_tokens if layer in self.windowed_layers else None

    @property
    def lane_count(self) -> int:
        return self.lanes.count if self.lanes else 1

    @property
    def lane_query_size(self) -> int:
        return self.query_heads // self.lane_count * self.head_size

    @property
    def lane_kv_size(self) -> int:
        return self.kv_heads // self.lane_count * self.head_size

    @property
    def lane_mlp_size(self) -> int:
        return self.mlp_size // self.lane_count

    @property
    def fills_fp8_cells(self) -> bool:
        """Whether the projections can be held as FP8, which pads columns but not rows."""
        heights = (self.hidden_size, self.lane_query_size, self.lane_kv_size, 2 * self.lane_mlp_size)
        return not any(height % CELL_OUTPUTS for height in heights)
