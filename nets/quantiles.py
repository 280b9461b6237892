"""Quantile regression (Dabney et al. 2018, arXiv:1710.10044)."""

import torch
from torch import Tensor


def compute_quantile_huber_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Return equation 10, averaged over all pairs of `quantiles`, (..., rows, N), and `targets`, (rows, M).

    The result is (..., rows). Its gradient is computed analytically, so the backward pass skips the N * M pairs.
    """
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    with torch.no_grad():
        errors = targets.unsqueeze(1) - quantiles.unsqueeze(-1)
        clipped = errors.clamp(-1, 1)
        weighted = clipped * 0.5 + clipped.abs() * (levels.unsqueeze(1) - 0.5)  # |level - (error < 0)| * clipped
        loss, grad = (weighted * (errors - 0.5 * clipped)).mean(-1), -weighted.mean(-1)
    return (loss + grad * (quantiles - quantiles.detach())).mean(-1)
