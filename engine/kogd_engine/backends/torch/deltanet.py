"""Gated DeltaNet in plain PyTorch, for one sequence's tokens in one layer. All of it is in float32.

A head's state S is `[value size, key size]`. Each token decays it, and then writes to it:
S += strength * (v - S k) kᵀ. The token's output is S q.
"""

from collections.abc import Callable

import torch
from torch.nn import functional

from kogd_engine.models.config import DeltaNetConfig
from kogd_engine.models.weights import DeltaNetWeights

_CHUNK_TOKENS = 64
_LENGTH_EPSILON = 1e-6

# Advances the recurrent state past this many accepted tokens, leaving out the rejected draft tokens after them.
Commit = Callable[[int], object]


def run_delta(
    sizes: DeltaNetConfig,
    weights: DeltaNetWeights,
    inputs: torch.Tensor,
    rates: torch.Tensor,
    state: torch.Tensor,
    recent: torch.Tensor,
) -> tuple[torch.Tensor, Commit]:
    """Maps `[tokens, channels]` to `[tokens, value heads, value size]`. `recent` is the convolution's state.

    `state` and `recent` are valid again only after the returned `Commit`, which may reject up to 63 tokens.
    """
    tokens, group = len(inputs), sizes.value_heads // sizes.key_heads
    window = torch.cat([recent, inputs])
    convolved = functional.silu((window.unfold(0, tokens, 1).mT * weights.convolution[:, None]).sum(dim=0))
    paired, values = convolved.tensor_split([2 * sizes.all_keys_size], dim=1)
    paired = paired.view(tokens, 2, sizes.key_heads, sizes.key_size)
    paired = paired * (paired.square().sum(dim=-1, keepdim=True) + _LENGTH_EPSILON).rsqrt()
    # From here on heads come first, and then tokens.
    queries, keys = paired.repeat_interleave(group, dim=2).permute(1, 2, 0, 3)
    strengths, steps = rates.view(tokens, 2, -1).permute(1, 2, 0)
    log_rate, step_bias = weights.decay[..., None]
    parts = (
        queries * sizes.key_size**-0.5,
        keys,
        values.view(tokens, sizes.value_heads, -1).transpose(0, 1),
        strengths.sigmoid()[..., None],
        (-log_rate.exp() * functional.softplus(steps + step_bias))[..., None],
    )
    if tokens == 1:
        recent.copy_(window[1:])
        return _one_token(state, *parts).transpose(0, 1), lambda count: None
    # The partial chunk comes first, so that all draft tokens fall in the last one.
    starts = range((tokens - 1) % _CHUNK_TOKENS + 1, tokens, _CHUNK_TOKENS)
    outputs = []
    for index, chunk in enumerate(zip(*(part.tensor_split(list(starts), dim=1) for part in parts), strict=True)):
        output, commit_chunk = _chunk(state, *chunk)
        outputs.append(output)
        if index < len(starts):
            commit_chunk(output.shape[1])
    last_start = starts[-1] if starts else 0
    last_window = window[last_start:].clone()  # held until the pass ends, in every layer

    def commit(count: int) -> None:
        commit_chunk(count - last_start)
        recent.copy_(last_window[count - last_start :][: len(recent)])

    return torch.cat(outputs, dim=1).transpose(0, 1), commit


def _one_token(
    state: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    strength: torch.Tensor,
    log_decay: torch.Tensor,
) -> torch.Tensor:
    state.mul_(log_decay.exp())
    state.addcmul_(((value - key @ state.mT) * strength).mT, key)
    return query @ state.mT


def _chunk(
    state: torch.Tensor,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    strengths: torch.Tensor,
    log_decays: torch.Tensor,
) -> tuple[torch.Tensor, Commit]:
    """What a token writes depends linearly on the earlier tokens' writes, so one triangular solve finds them all."""
    tokens = keys.shape[1]
    since_start = log_decays.cumsum(dim=1).exp()
    # fading[i, j] is how much of token j's write remains at token i. Taking a difference of cumulative sums instead
    # would lose all precision after one strong decay.
    fading = log_decays.expand(-1, -1, tokens).tril(-1).cumsum(dim=1).exp().tril()
    surprises = strengths * (values - since_start * (keys @ state.mT))
    overlaps = strengths * fading * (keys @ keys.mT)
    writes = torch.linalg.solve_triangular(overlaps, surprises, upper=False, unitriangular=True)
    outputs = since_start * (queries @ state.mT) + (fading * (queries @ keys.mT)) @ writes
    keys = keys.clone()  # a view would hold all the chunks' keys

    def commit(count: int) -> None:
        faded = writes[:, :count] * fading[:, count - 1, :count, None]
        state.mul_(since_start[:, count - 1, None]).baddbmm_(faded.mT, keys[:, :count])

    return outputs, commit
