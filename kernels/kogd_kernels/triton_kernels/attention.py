"""Causal attention of a run of tokens over paged keys and values.

The run's place is read from the device, so that one CUDA graph serves every position.
"""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kogd_kernels.layout import PAGE_TOKENS

_ROTATE_BLOCK_HEADS = 8
_WANTED_PROGRAMS = 256  # about two for each multiprocessor of a large GPU
_SPLIT_CHOICES = (1, 4, 16, 64)  # few, because each is a kernel to compile


@dataclass(frozen=True)
class Run:
    """int32 tensors on the device. A graph's tokens from `extent[1]` on are padding, and change nothing."""

    extent: torch.Tensor  # the first position, and the number of tokens
    pages: torch.Tensor


@triton.jit
def _rotate_and_store(
    qkv: tl.tensor,
    head_norms: tl.tensor | None,
    rope_table: tl.tensor,
    cache: tl.tensor,
    extent: tl.tensor,
    pages: tl.tensor,
    epsilon: tl.tensor,
    QUERY_HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    ROW_SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    token = tl.program_id(0)
    if token >= tl.load(extent + 1):
        return
    position = tl.load(extent) + token
    half: tl.constexpr = HEAD_SIZE // 2
    heads = tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    columns = tl.arange(0, BLOCK_HALF)[None, :]
    inside = (heads < QUERY_HEADS + 2 * KV_HEADS) & (columns < half)
    is_query, is_value = heads < QUERY_HEADS, heads >= QUERY_HEADS + KV_HEADS
    places = qkv + (token * (QUERY_HEADS + 2 * KV_HEADS) + heads) * HEAD_SIZE + columns
    first, second = tl.load(places, inside, 0.0).to(tl.float32), tl.load(places + half, inside, 0.0).to(tl.float32)
    if head_norms is not None:
        scale = tl.rsqrt(tl.sum(first * first + second * second, axis=1, keep_dims=True) / HEAD_SIZE + epsilon)
        gains = head_norms + tl.where(is_query, 0, HEAD_SIZE) + columns
        first = tl.where(is_value, first, first * scale * tl.load(gains, inside, 0.0).to(tl.float32))
        second = tl.where(is_value, second, second * scale * tl.load(gains + half, inside, 0.0).to(tl.float32))
    angles = rope_table + position * HEAD_SIZE + columns
    cosine = tl.where(is_value, 1.0, tl.load(angles, columns < half, 0.0))
    sine = tl.where(is_value, 0.0, tl.load(angles + half, columns < half, 0.0))
    first, second = first * cosine - second * sine, second * cosine + first * sine
    tl.store(places, first, inside & is_query)
    tl.store(places + half, second, inside & is_query)
    page = tl.load(pages + position // PAGE).to(tl.int64)
    half_page = (page * KV_HEADS + (heads - QUERY_HEADS) % KV_HEADS) * 2 + is_value
    slots = cache + (half_page * PAGE + position % PAGE) * ROW_SIZE + columns
    tl.store(slots, first, inside & ~is_query)
    tl.store(slots + half, second, inside & ~is_query)


@triton.jit(do_not_specialize=["splits", "window"])
def _attend(
    qkv: tl.tensor,
    cache: tl.tensor,
    extent: tl.tensor,
    pages: tl.tensor,
    attended: tl.tensor,
    split_scales: tl.tensor | None,
    splits: tl.tensor,
    window: tl.tensor,
    score_scale: tl.tensor,
    QUERY_HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    ROW_SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    # A program's queries are (token, head) pairs of one KV head, which so is read once for its whole group.
    group: tl.constexpr = QUERY_HEADS // KV_HEADS
    # The last tokens see the most pages, so they start first.
    first_query = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK_QUERIES
    kv_head, split = tl.program_id(1), tl.program_id(2)
    start, count = tl.load(extent), tl.load(extent + 1)
    if first_query // group >= count:
        return
    pairs = first_query + tl.arange(0, BLOCK_QUERIES)
    tokens, heads = pairs // group, kv_head * group + pairs % group
    columns, slots = tl.arange(0, BLOCK_SIZE)[None, :], tl.arange(0, PAGE)
    inside = (tokens < count)[:, None] & (columns < HEAD_SIZE)
    queries = tl.load(qkv + (tokens * (QUERY_HEADS + 2 * KV_HEADS) + heads)[:, None] * HEAD_SIZE + columns, inside, 0.0)
    queries = queries.to(cache.dtype.element_ty)
    first_page = tl.maximum(start + first_query // group - window + 1, 0) // PAGE
    end = start + tl.minimum(count, (first_query + BLOCK_QUERIES - 1) // group + 1)

    top = tl.full((BLOCK_QUERIES,), -1e30, tl.float32)  # finite, since a split may see no position at all
    total = tl.zeros((BLOCK_QUERIES,), tl.float32)
    weighted = tl.zeros((BLOCK_QUERIES, BLOCK_SIZE), tl.float32)
    for index in range(first_page + split, tl.cdiv(end, PAGE), splits):
        page = tl.load(pages + index).to(tl.int64)
        places = cache + (page * KV_HEADS + kv_head) * (2 * PAGE * ROW_SIZE) + slots[:, None] * ROW_SIZE + columns
        positions = index * PAGE + slots
        written = (positions < end)[:, None] & (columns < HEAD_SIZE)
        scores = tl.dot(queries, tl.load(places, written, 0.0).trans()) * score_scale
        distances = start + tokens[:, None] - positions[None, :]
        scores = tl.where((distances >= 0) & (distances < window), scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        fade, shares = tl.exp2(top - new_top), tl.exp2(scores - new_top[:, None])
        values = tl.load(places + PAGE * ROW_SIZE, written, 0.0)
        weighted = tl.dot(shares.to(values.dtype), values, weighted * fade[:, None])
        top, total = new_top, total * fade + tl.sum(shares, axis=1)

    entries = (tokens * QUERY_HEADS + heads) * splits + split
    if split_scales is None:
        weighted /= total[:, None]
    else:
        tl.store(split_scales + 2 * entries, top, tokens < count)
        tl.store(split_scales + 2 * entries + 1, total, tokens < count)
    tl.store(attended + entries[:, None] * HEAD_SIZE + columns, weighted, inside)


@triton.jit
def _merge(
    split_values: tl.tensor,
    split_scales: tl.tensor,
    attended: tl.tensor,
    HEAD_SIZE: tl.constexpr,
    SPLITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    entries = tl.program_id(0) * SPLITS + tl.arange(0, SPLITS)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(split_values + entries[:, None] * HEAD_SIZE + columns[None, :], columns[None, :] < HEAD_SIZE, 0.0)
    tops = tl.load(split_scales + 2 * entries)
    weights = tl.exp2(tops - tl.max(tops))
    total = tl.sum(weights * tl.load(split_scales + 2 * entries + 1))
    merged = tl.sum(values * weights[:, None], axis=0) / total
    tl.store(attended + tl.program_id(0) * HEAD_SIZE + columns, merged, columns < HEAD_SIZE)


def attend(
    qkv: torch.Tensor,
    head_norms: torch.Tensor | None,
    epsilon: float,
    rope_table: torch.Tensor,
    cache: torch.Tensor,
    run: Run,
    window: int,
) -> torch.Tensor:
    """Norms and rotates `qkv`'s heads, stores the keys and values in one layer's `cache`, and attends.

    A token sees the last `window` keys, its own included.
    """
    tokens, head_size = len(qkv), rope_table.shape[1]
    kv_heads, row_size = cache.shape[1], cache.shape[-1]
    all_heads = qkv.shape[1] // head_size
    query_heads = all_heads - 2 * kv_heads
    sizes = (query_heads, kv_heads, head_size, row_size, PAGE_TOKENS)
    block_size = max(16, triton.next_power_of_2(head_size))
    _rotate_and_store[(tokens, triton.cdiv(all_heads, _ROTATE_BLOCK_HEADS))](
        qkv, head_norms, rope_table, cache, run.extent, run.pages, epsilon, *sizes, _ROTATE_BLOCK_HEADS, block_size // 2
    )

    block_queries = 16 if tokens == 1 else 64
    query_blocks = triton.cdiv(tokens * query_heads // kv_heads, block_queries)
    # With few tokens, the pages are split between programs too, or most of the GPU would stand idle.
    splits = max(count for count in _SPLIT_CHOICES if count == 1 or count * query_blocks * kv_heads <= _WANTED_PROGRAMS)
    attended = cache.new_empty(tokens, query_heads * head_size)
    split_values, split_scales = attended, None
    if splits > 1:
        split_values = qkv.new_empty(tokens, query_heads, splits, head_size, dtype=torch.float32)
        split_scales = qkv.new_empty(tokens, query_heads, splits, 2, dtype=torch.float32)
    _attend[(query_blocks, kv_heads, splits)](
        *(
            qkv,
            cache,
            run.extent,
            run.pages,
            split_values,
            split_scales,
            splits,
            window,
            math.log2(math.e) / head_size**0.5,
        ),
        *(*sizes, block_queries, block_size),
        num_stages=2,
    )
    if splits > 1:
        block = min(block_size, 2048 // splits)
        _merge[(tokens * query_heads, block_size // block)](
            split_values, split_scales, attended, head_size, splits, block
        )
    return attended
