"""Chooses each token's experts, and lists each expert's tokens, all on the device."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kogd_kernels.layout import PAGE_TOKENS
from kogd_kernels.triton_kernels.attention import Run

_LIST_BLOCK = 2048


@dataclass(frozen=True)
class Routing:
    """An assignment is one token's use of one expert; a token's assignments are numbered consecutively."""

    chosen: torch.Tensor  # int32 for each assignment: the expert, or -1 for a padding token
    shares: torch.Tensor  # float32 for each assignment


@dataclass(frozen=True)
class Groups:
    members: torch.Tensor  # int32 `[experts, tokens]`: each expert's assignments, in order
    counts: torch.Tensor  # int32 `[experts]`
    per_token: int


@triton.jit
def _route(
    scores: tl.tensor,
    extent: tl.tensor,
    pages: tl.tensor,
    routes: tl.tensor,
    chosen: tl.tensor,
    shares: tl.tensor,
    EXPERTS: tl.constexpr,
    CHOSEN: tl.constexpr,
    RENORMALISE: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_CHOSEN: tl.constexpr,
) -> None:
    token, experts, ranks = tl.program_id(0), tl.arange(0, BLOCK_EXPERTS), tl.arange(0, BLOCK_CHOSEN)
    assignments, is_rank = token * CHOSEN + ranks, ranks < CHOSEN
    if token >= tl.load(extent + 1):
        tl.store(chosen + assignments, -1, is_rank)
        return
    left = tl.load(scores + token * EXPERTS + experts, experts < EXPERTS, float("-inf")).to(tl.float32)
    top = tl.max(left)
    total = tl.sum(tl.exp(left - top))
    best_experts, best_weights = tl.zeros((BLOCK_CHOSEN,), tl.int32), tl.zeros((BLOCK_CHOSEN,), tl.float32)
    for rank in tl.static_range(CHOSEN):
        score, expert = tl.max(left, axis=0, return_indices=True)
        # Whatever NaN scores do to the order, the expert must exist.
        best_experts = tl.where(ranks == rank, tl.minimum(expert, EXPERTS - 1), best_experts)
        best_weights = tl.where(ranks == rank, tl.exp(score - top), best_weights)
        left = tl.where(experts == expert, float("-inf"), left)
    tl.store(chosen + assignments, best_experts, is_rank)
    tl.store(shares + assignments, best_weights / (tl.sum(best_weights) if RENORMALISE else total), is_rank)
    position = tl.load(extent) + token
    tl.store(
        routes + (tl.load(pages + position // PAGE) * PAGE + position % PAGE) * CHOSEN + ranks, best_experts, is_rank
    )


def route(scores: torch.Tensor, renormalise: bool, routes: torch.Tensor, run: Run) -> Routing:
    """Softmax, then the best experts. They are also noted in one layer's paged `routes`."""
    (tokens, experts), per_token = scores.shape, routes.shape[-1]
    routing = Routing(*(scores.new_empty(tokens * per_token, dtype=dtype) for dtype in (torch.int32, torch.float32)))
    _route[(tokens,)](
        *(scores, run.extent, run.pages, routes, routing.chosen, routing.shares, experts, per_token, renormalise),
        *(PAGE_TOKENS, triton.next_power_of_2(experts), triton.next_power_of_2(per_token)),
        num_warps=1,
    )
    return routing


@triton.jit(do_not_specialize=["assignments", "tokens"])
def _list_members(
    chosen: tl.tensor,
    members: tl.tensor,
    counts: tl.tensor,
    assignments: tl.tensor,
    tokens: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    expert, count = tl.program_id(0), 0
    for start in range(0, assignments, BLOCK):
        numbers = start + tl.arange(0, BLOCK)
        is_member = tl.load(chosen + numbers, numbers < assignments, -1) == expert
        places = count + tl.cumsum(is_member.to(tl.int32)) - 1
        tl.store(members + expert * tokens + places, numbers, is_member & (places < tokens))
        count += tl.sum(is_member.to(tl.int32))
    tl.store(counts + expert, tl.minimum(count, tokens))


def group_by_expert(routing: Routing, tokens: int, experts: int) -> Groups:
    chosen = routing.chosen
    groups = Groups(chosen.new_empty(experts, tokens), chosen.new_empty(experts), len(chosen) // tokens)
    _list_members[(experts,)](chosen, groups.members, groups.counts, len(chosen), tokens, _LIST_BLOCK)
    return groups
