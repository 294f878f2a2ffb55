"""How tensor parallelism splits a model into one shard for each rank."""

import dataclasses
from dataclasses import dataclass

from kogd_engine.errors import EngineError
from kogd_engine.models.config import ModelConfig
from kogd_kernels.formats.contract import CELL_COLUMNS


@dataclass(frozen=True)
class Shard:
    """The parts of the whole model that one rank holds. Its matrices may be larger, and are then padded with zeros."""

    query_heads: range
    kv_heads: range
    mlp_columns: range
    lanes: range
    delta_key_heads: range
    head_rows: range

    @classmethod
    def of(cls, config: ModelConfig) -> "Shard":
        def part(own: int, total: int) -> range:
            return range(total)[config.rank * own : (config.rank + 1) * own]

        whole = config.whole
        query_heads = part(config.query_heads, whole.query_heads)
        first_kv_head = query_heads.start * whole.kv_heads // whole.query_heads
        return cls(
            query_heads=query_heads,
            kv_heads=range(first_kv_head, first_kv_head + config.kv_heads),
            mlp_columns=part(config.mlp_size, whole.mlp_size),
            lanes=part(config.lane_count, whole.lane_count),
            delta_key_heads=part(*(each.delta.key_heads if each.delta else 0 for each in (config, whole))),
            head_rows=part(config.head_rows, whole.vocabulary_size),
        )


def span(items: range, size: int = 1, start: int = 0) -> slice:
    """The rows or columns of these items, if each item has `size` of them and item 0 begins at `start`."""
    return slice(start + items.start * size, start + items.stop * size)


def shard_config(config: ModelConfig, rank: int, ranks: int) -> ModelConfig:
    """One rank's config, with its own heads, lanes and MLP columns."""
    counts = working_rank_counts(config)
    if ranks not in counts:
        raise EngineError(
            f"This model cannot be split over {ranks} ranks, because of its {_limiting_parts(config)}. "
            f"Set --tp to one of: {', '.join(map(str, counts))}."
        )
    return _sharded(config, rank, ranks)


def working_rank_counts(config: ModelConfig) -> list[int]:
    return [ranks for ranks in range(1, config.query_heads + 1) if ranks == 1 or _divides(config, ranks)]


def _divides(config: ModelConfig, ranks: int) -> bool:
    if config.lanes:
        return config.lanes.count % ranks == 0
    if config.query_heads % ranks or (config.kv_heads % ranks and ranks % config.kv_heads):
        return False
    if config.delta and config.delta.key_heads % ranks:
        return False
    if not config.quantisation:
        return True
    # Quantised matrices are cut only between cells, so that every number of ranks gets identical weights.
    own = _sharded(config, 0, ranks)
    widths = (own.lane_query_size, own.delta.all_values_size if own.delta else 0)
    return own.fits_formats and not any(width % CELL_COLUMNS for width in widths)


def _sharded(config: ModelConfig, rank: int, ranks: int) -> ModelConfig:
    if ranks == 1:
        return config
    lanes, delta = config.lanes, config.delta
    return dataclasses.replace(
        config,
        rank=rank,
        ranks=ranks,
        shard_of=config,
        query_heads=config.query_heads // ranks,
        kv_heads=max(config.kv_heads // ranks, 1),
        mlp_size=config.mlp_size // ranks if lanes else -(-config.mlp_size // (ranks * CELL_COLUMNS)) * CELL_COLUMNS,
        lanes=lanes and dataclasses.replace(lanes, count=lanes.count // ranks),
        delta=delta
        and dataclasses.replace(delta, key_heads=delta.key_heads // ranks, value_heads=delta.value_heads // ranks),
    )


def _limiting_parts(config: ModelConfig) -> str:
    if config.lanes:
        return f"{config.lanes.count} lanes"
    parts = f"{config.query_heads} query heads on {config.kv_heads} KV heads"
    if config.delta:
        parts += f", and {config.delta.key_heads} DeltaNet key heads"
    if config.quantisation:
        parts += f" (with {config.quantisation.upper()}, a rank's heads must fill units of {CELL_COLUMNS} columns)"
    return parts
