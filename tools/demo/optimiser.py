"""Muon for the layers' matrices and AdamW for the rest, in a form that a CUDA graph can replay."""

from collections import defaultdict

import torch
from torch import Tensor, nn

MUON_RATE = 0.012
MUON_DECAY = 0.04
MOMENTUM = 0.93
EMBEDDING_RATE = 0.03
ADAM_RATE = 0.003


def orthogonalise(matrices: Tensor) -> Tensor:
    """Muon's Newton-Schulz iteration, which brings every singular value near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-12)).to(
        torch.bfloat16 if matrices.is_cuda else None
    )
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.float()


class Optimiser:
    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
        embeddings, others = [], []
        for name, weight in network.named_parameters():
            if "embed_tokens" in name:
                embeddings.append(weight)
            elif weight.ndim > 1 and min(weight.shape[-2:]) >= 64 and "lm_head" not in name:
                self.matrices[weight.shape].append(weight)
            else:
                others.append(weight)
        self.momenta = {shape: torch.zeros(len(group), *shape, device=device) for shape, group in self.matrices.items()}
        self.muon_rate, self.embedding_rate, self.adam_rate = (torch.zeros((), device=device) for _ in range(3))
        groups = [{"params": embeddings, "lr": self.embedding_rate}, {"params": others, "lr": self.adam_rate}]
        on_gpu = device.type == "cuda"
        self.adam = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), eps=1e-10, weight_decay=0.01, fused=on_gpu, capturable=on_gpu
        )

    def scale_rates(self, factor: float) -> None:
        self.muon_rate.fill_(factor * MUON_RATE)
        self.embedding_rate.fill_(factor * EMBEDDING_RATE)
        self.adam_rate.fill_(factor * ADAM_RATE)

    @torch.no_grad()
    def step(self) -> None:
        self.adam.step()
        for shape, group in self.matrices.items():
            gradients = torch.stack([weight.grad for weight in group if weight.grad is not None])
            momentum = self.momenta[shape].lerp_(gradients, 1 - MOMENTUM)
            directions = orthogonalise(gradients.lerp(momentum, MOMENTUM)) * max(1, shape[-2] / shape[-1]) ** 0.5
            updates = self.muon_rate * (directions + MUON_DECAY * torch.stack(group))
            for weight, update in zip(group, updates, strict=True):
                weight.sub_(update)
