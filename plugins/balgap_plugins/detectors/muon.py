"""Muon (Jordan et al.): Nesterov momentum, with each weight matrix's update approximately orthogonalized."""

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_ITERATIONS = 5
BLOCK_SIZE = 64
"""Blocks of this many rows reach the same loss as whole matrices, with a fraction of the arithmetic."""


class Muon(torch.optim.AdamW):
    """Applies Muon to parameter groups with `"orthogonal": True` and AdamW to the rest, on one learning rate scale.

    The Muon optimizers of torch and timm orthogonalize whole matrices, which is several times slower on a CPU.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient. Closures are not supported."""
        for group in self.param_groups:
            if group.get("orthogonal"):
                for weight in group["params"]:
                    self._update_matrix(weight, group["lr"], group["weight_decay"])
        super().step()

    def _update_matrix(self, weight: Tensor, learning_rate: float, weight_decay: float) -> None:
        """Apply Muon's update to `weight`, and clear its gradient so that AdamW skips it."""
        if weight.grad is None:
            return
        state = self.state[weight]
        if "momentum" not in state:
            state |= {"momentum": torch.zeros_like(weight), "step": torch.zeros(())}
        momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        update = weight.grad.lerp_(momentum, MOMENTUM).flatten(1)
        # This scale gives the update about the RMS of AdamW's.
        step_size = 0.2 * max(update.shape) ** 0.5 * learning_rate
        weight.mul_(1 - learning_rate * weight_decay)
        weight.add_(orthogonalize_matrix(update).view(weight.shape), alpha=-step_size)
        weight.grad = None


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with the singular values of each block moved near 1, by Newton-Schulz iteration.

    The shorter dimension is split into blocks of `BLOCK_SIZE` if that divides it.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.mT).mT.contiguous()
    block_size = BLOCK_SIZE if len(matrix) % BLOCK_SIZE == 0 else len(matrix)
    blocks = matrix.unflatten(0, (-1, block_size))
    gram = blocks @ blocks.mT
    squared_norms = gram.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-24
    gram = gram / squared_norms
    identity = torch.eye(block_size, device=gram.device)
    transform = identity * squared_norms.rsqrt()
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315) + 3.4445 * identity
        transform = polynomial @ transform
        gram = polynomial @ gram @ polynomial
    return (transform @ blocks).flatten(0, 1)
