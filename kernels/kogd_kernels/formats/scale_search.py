"""Chooses integer codes and their scales for groups of weights, which lie along the last dimension.

Each group is treated alone, so a tensor-parallel shard gets the very codes that the whole matrix would.
"""

import torch

# How many code steps are added to a group's range before rounding. Positive ones clip the extremes for a finer grid.
_EXTRA_STEPS = (0.0, -0.6, -0.3, 0.3, 0.6, 0.9, 1.3, 1.8)
_TINY = 1e-30


def fit_symmetric(groups: torch.Tensor, bits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes and scales for `scale * (code - centre)`. The weight of largest magnitude gets the outermost code."""
    centre = 2 ** (bits - 1)
    scales = _as_stored(groups.abs().amax(-1, keepdim=True) / (centre - 1))
    return _codes(groups, scales, centre), scales


def fit_affine(groups: torch.Tensor, bits: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Codes, scales and offsets for `scale * (code - centre) + offset`.

    Rounds to several grids, fits a line through each one's codes by least squares, and keeps the line that fits best.
    """
    centre, size = 2 ** (bits - 1), groups.shape[-1]
    low, high, mean = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True), groups.mean(-1, keepdim=True)
    positions = (groups - (low + high) / 2).div_((high - low).clamp(min=_TINY))  # from -0.5 to 0.5
    deviations, top = groups - mean, 2 * centre - 1
    best_gain, scales, mean_codes = (torch.zeros_like(mean) for _ in range(3))
    for extra in _EXTRA_STEPS:
        codes = (positions * (top + extra)).floor_().clamp_(-centre, centre - 1)
        total, covariance = codes.sum(-1, keepdim=True), (codes * deviations).sum(-1, keepdim=True)
        slope = covariance / (codes.square_().sum(-1, keepdim=True) - total * total / size).clamp(min=_TINY)
        gain = slope * covariance  # how much the line reduces the squared error
        is_better = gain > best_gain
        best_gain, scales = gain.where(is_better, best_gain), slope.where(is_better, scales)
        mean_codes = (total / size).where(is_better, mean_codes)
    scales = _as_stored(scales)
    offsets = _as_stored(mean - scales * mean_codes)
    return _codes(groups - offsets, scales, centre), scales, offsets


def _as_stored(numbers: torch.Tensor) -> torch.Tensor:
    return numbers.half().float()


def _codes(groups: torch.Tensor, scales: torch.Tensor, centre: int) -> torch.Tensor:
    return (groups / scales.clamp(min=_TINY)).round_().clamp_(-centre, centre - 1).add_(centre).to(torch.uint8)
