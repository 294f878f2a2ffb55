"""Sends small tables to the device."""

import torch


def upload(table: torch.Tensor, device: torch.device, target: torch.Tensor | None = None) -> torch.Tensor:
    """Goes through pinned memory, so that the host does not wait for the work that is already queued."""
    target = torch.empty_like(table, device=device) if target is None else target
    return target.copy_(table.pin_memory() if device.type == "cuda" else table, non_blocking=True)
