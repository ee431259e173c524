"""The Muon optimizer (Jordan et al., 2024): momentum with each update made orthogonal.

torch's implementation rejects convolution weights, and always computes in bfloat16, which is slow on most CPUs.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.93
NEWTON_SCHULZ_ITERATIONS = 5
# Of the linear, cubic and quintic terms.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# Updates are scaled to the RMS of an AdamW update, so that both optimizers take the same learning rate.
UPDATE_RMS = 0.2


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Approximately orthogonalize a (count, rows, columns) stack by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float, precision: torch.dtype) -> None:
        """The weights of a group have one shape, and are stepped as a stack: a GPU idles between small steps."""
        self.precision = precision
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        for group in self.param_groups:
            gradients = torch.stack([weights.grad for weights in group["params"]]).flatten(2)
            momentum = self.state[group["params"][0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalize_matrices(gradients.lerp(momentum, MOMENTUM).to(self.precision))
            step_size = UPDATE_RMS * group["lr"] * max(updates.shape[1:]) ** 0.5
            for weights, update in zip(group["params"], updates, strict=True):
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(update.reshape(weights.shape), alpha=step_size)
