"""MoE routing: chooses each token's top-k experts, and lists each expert's tokens, all on the device."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kogd_kernels.triton_kernels.batch import TokenBatch

_MIN_BLOCK_CHOSEN = 64  # a warp's width on any GPU, so that each atomic's result has one owner


@dataclass(frozen=True)
class ExpertGroups:
    """Each expert's assignments, cut into blocks. Their order varies from run to run, and changes no result."""

    members: torch.Tensor  # int32 `[experts, tokens]`
    counts: torch.Tensor  # int32 `[experts + 1]`: of each expert's members, then of all blocks
    blocks: torch.Tensor  # int32, with room for the worst spread of tokens: where each block starts in `members`
    block_rows: int
    assignments: int


@dataclass(frozen=True)
class Routing:
    """An assignment is one token's use of one expert; a token's assignments are numbered consecutively."""

    chosen: torch.Tensor  # int32 for each assignment: the expert, or -1 for a padding token
    row_weights: torch.Tensor  # float32 for each assignment: its routing weight
    groups: ExpertGroups | None


@triton.jit(do_not_specialize=["block_rows"])
def _route(
    scores: tl.tensor,
    slots: tl.tensor,
    routes: tl.tensor,
    chosen: tl.tensor,
    row_weights: tl.tensor,
    members: tl.tensor | None,
    counts: tl.tensor | None,
    blocks: tl.tensor | None,
    block_rows: tl.tensor,
    SPLITS: tl.constexpr,
    EXPERTS: tl.constexpr,
    CHOSEN: tl.constexpr,
    SHARED: tl.constexpr,
    RENORMALISE: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_CHOSEN: tl.constexpr,
) -> None:
    token, experts, choices = tl.program_id(0), tl.arange(0, BLOCK_EXPERTS), tl.arange(0, BLOCK_CHOSEN)
    assignments, is_assigned = token * (CHOSEN + SHARED) + choices, choices < CHOSEN + SHARED
    slot = tl.load(slots + token)
    if slot < 0:
        tl.store(chosen + assignments, -1, is_assigned)
        return
    remaining, shared_score = tl.zeros((BLOCK_EXPERTS,), tl.float32), 0.0
    for split in tl.static_range(SPLITS):
        split_scores = scores + (token * SPLITS + split) * (EXPERTS + SHARED)
        remaining += tl.load(split_scores + experts, experts < EXPERTS, float("-inf"))
        if SHARED:
            shared_score += tl.load(split_scores + EXPERTS)
    top = tl.max(remaining)
    total = tl.sum(tl.exp(remaining - top))
    best_experts, weights = tl.full((BLOCK_CHOSEN,), EXPERTS, tl.int32), tl.zeros((BLOCK_CHOSEN,), tl.float32)
    for choice in range(CHOSEN):
        score, expert = tl.max(remaining, axis=0, return_indices=True)
        # Whatever NaN scores do to the order, the expert must exist.
        best_experts = tl.where(choices == choice, tl.minimum(expert, EXPERTS - 1), best_experts)
        weights = tl.where(choices == choice, tl.exp(score - top), weights)
        remaining = tl.where(experts == expert, float("-inf"), remaining)
    weights /= tl.sum(weights) if RENORMALISE else total
    if SHARED:
        weights = tl.where(choices == CHOSEN, tl.sigmoid(shared_score), weights)
    tl.store(chosen + assignments, best_experts, is_assigned)
    tl.store(row_weights + assignments, weights, is_assigned)
    tl.store(routes + slot.to(tl.int64) * CHOSEN + choices, best_experts, choices < CHOSEN)

    if members is not None:
        tokens = tl.num_programs(0)
        indices = tl.atomic_add(counts + best_experts, 1, is_assigned, sem="relaxed")
        is_listed = is_assigned & (indices < tokens)  # Only NaN scores choose an expert twice.
        tl.store(members + best_experts * tokens + indices, assignments, is_listed)
        opens_block = is_listed & (indices % block_rows == 0)
        numbers = tl.atomic_add(counts + (EXPERTS + SHARED) + tl.zeros_like(choices), 1, opens_block, sem="relaxed")
        tl.store(blocks + numbers, best_experts * tokens + indices, opens_block)


def zero_counts(layers: int, experts: int, device: torch.device) -> torch.Tensor:
    """What `route` counts in, for all layers at once. Each layer's row starts on 16 bytes."""
    return torch.zeros(layers, experts // 4 * 4 + 4, dtype=torch.int32, device=device)


def route(
    scores: torch.Tensor,
    routes: torch.Tensor,
    batch: TokenBatch,
    *,
    renormalise: bool,
    has_shared: bool,
    counts: torch.Tensor | None = None,
    block_rows: int = 1,
) -> Routing:
    """Softmax of the float32 `[tokens, splits, experts]` summed over its splits, then the top-k experts.

    They are also stored in one layer's paged `routes`. A shared expert is the last: every token takes it too, with the
    sigmoid of its score. Given a row of `zero_counts`, the assignments are grouped by expert.
    """
    (tokens, splits, experts), chosen_count = scores.shape, routes.shape[-1]
    assignments, routed = tokens * (chosen_count + has_shared), experts - has_shared
    chosen, row_weights, groups = batch.slots.new_empty(assignments), scores.new_empty(assignments), None
    if counts is not None:
        blocks = chosen.new_empty(min(assignments, assignments // block_rows + experts))
        groups = ExpertGroups(chosen.new_empty(experts, tokens), counts, blocks, block_rows, assignments)
    _route[(tokens,)](
        *(scores, batch.slots, routes, chosen, row_weights),
        *(groups and groups.members, counts, groups and groups.blocks),
        *(block_rows, splits, routed, chosen_count, int(has_shared), renormalise, triton.next_power_of_2(routed)),
        max(_MIN_BLOCK_CHOSEN, triton.next_power_of_2(chosen_count + has_shared)),
        num_warps=1,
    )
    return Routing(chosen, row_weights, groups)
