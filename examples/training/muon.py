"""The Muon optimizer (Jordan et al., 2024), with a learning rate that a CUDA graph can change."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a batch near 1, by Newton-Schulz iteration."""
    n_rows, n_columns = matrices.shape[1:]
    if n_rows > n_columns:
        return orthogonalize(matrices.mT).mT * (n_rows / n_columns) ** 0.5
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


class Muon:
    """Nesterov momentum with orthogonalized steps. Weights of one shape are updated as one batch."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        groups = defaultdict(list)
        for tensor in weights:
            groups[tensor.shape].append(tensor)
        self.groups, self.weight_decay = list(groups.values()), weight_decay
        self.momenta = [torch.zeros(len(group), len(group[0]), group[0][0].numel()) for group in self.groups]

    @torch.no_grad()
    def step(self, lr: Tensor | float) -> None:
        retention = 1 - lr * self.weight_decay
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = torch.stack([tensor.grad for tensor in group]).flatten(2)
            momentum.lerp_(gradients, 0.08)
            updates = orthogonalize(gradients.lerp(momentum, 0.92)) * lr
            for tensor, update in zip(group, updates, strict=True):
                tensor.mul_(retention).sub_(update.reshape(tensor.shape))
