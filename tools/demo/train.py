#!/usr/bin/env python3
"""Train the demo model for a given time, and write its quantised checkpoint."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

import checkpoint
from batches import Batch, Batches
from corpus import DEBIAN_WORDNET, read_corpus
from dialogues import MODEL_FOLDER
from fast_forward import FastForward
from hints import NO_HINT, VALUES, Hint
from network import TEXT_CONFIG, Network
from optimiser import Optimiser

MTP_WEIGHT = 0.3
HINT_WEIGHT = 0.15
BALANCE_WEIGHT = 0.02
WARM_UP_STEPS = 100
DECAY_FROM = 0.4  # This and the next are fractions of the training time.
ROUNDING_FROM = 0.75


def weighted_loss(logits: Tensor, batch: Batch, ahead: int) -> Tensor:
    targets, weights = (x[: len(logits)].roll(-ahead, 1).flatten() for x in (batch.ids, batch.weights))
    return (functional.cross_entropy(logits.flatten(0, 1), targets, reduction="none") * weights).sum() / weights.sum()


def hint_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean loss of each kind of hint, over the tokens that have it."""
    losses = functional.cross_entropy(
        logits.view(-1, VALUES), targets.flatten(), ignore_index=NO_HINT, reduction="none"
    )
    return losses.view_as(targets).sum((0, 1)) / (targets != NO_HINT).sum((0, 1)).clamp(min=1)


class Trainer:
    """Steps read their batch and settings from tensors at fixed addresses, so that they can be replayed."""

    def __init__(self, network: Network, first: Batch, device: torch.device) -> None:
        self.network, self.device = network, device
        self.probe = nn.Linear(TEXT_CONFIG["hidden_size"], len(Hint) * VALUES)
        self.trained = nn.ModuleList([network, self.probe]).to(device)
        self.optimiser = Optimiser(self.trained, device)
        self.batch = Batch(*(field.to(device) for field in first))
        self.rounding = torch.zeros((), device=device)
        self.losses = torch.zeros(3 + len(Hint), device=device)

    def prepare(self, batch: Batch, step: int, progress: float) -> None:
        for target, source in zip(self.batch, batch, strict=True):
            target.copy_(source)
        self.optimiser.scale_rates(min(1, step / WARM_UP_STEPS, (1 - progress) / (1 - DECAY_FROM)))
        self.rounding.fill_(progress >= ROUNDING_FROM)

    def step(self) -> None:
        self.trained.zero_grad()
        on_gpu = self.device.type == "cuda"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            dtype = torch.bfloat16 if on_gpu else torch.float32
            forward = FastForward(self.network, self.batch.documents, self.rounding, dtype)
            logits, drafts, probed = forward.run(self.batch.ids, mtp_rows=max(1, len(self.batch.ids) // 3))
            next_token, mtp = weighted_loss(logits, self.batch, 1), weighted_loss(drafts, self.batch, 2)
            hints = hint_losses(self.probe(probed), self.batch.hints)
            imbalance = torch.stack(forward.imbalances).mean()
        (next_token + MTP_WEIGHT * mtp + BALANCE_WEIGHT * imbalance + HINT_WEIGHT * hints.sum()).backward()
        torch.nn.utils.clip_grad_norm_(self.trained.parameters(), 1.0)
        self.optimiser.step()
        self.losses.copy_(torch.stack([next_token, mtp, imbalance, *hints]).detach())

    def recorded_step(self) -> Callable[[], None]:
        """A step is thousands of small kernels, and a graph saves launching them one by one."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.step()
        return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordnet", type=Path, default=DEBIAN_WORDNET, help="folder with WordNet's data.* files")
    parser.add_argument("--out", type=Path, default=MODEL_FOLDER)
    parser.add_argument("--seconds", type=float, default=240, help="training time, which the schedule follows")
    parser.add_argument("--rows", type=int, default=16, help="packed rows in a batch")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--resume", type=Path, help="start from this checkpoint's weights")
    parser.add_argument("--no-graph", action="store_true", help="do not record the step as a CUDA graph")
    args = parser.parse_args()

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.manual_seed(args.seed)
    torch.set_float32_matmul_precision("high")
    data = Batches(read_corpus(args.wordnet, held_out=False), args.rows, args.seed)
    workers = max(1, len(os.sched_getaffinity(0)) - 2)
    batches = iter(DataLoader(data, batch_size=None, num_workers=workers, prefetch_factor=4))
    if args.resume:
        network = checkpoint.load(args.resume)
    else:
        network = Network(TEXT_CONFIG)
        network.initialise()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    trainer = Trainer(network, next(batches), device)
    run_step = trainer.recorded_step() if device.type == "cuda" and not args.no_graph else trainer.step

    started, step = time.monotonic(), 0
    while (elapsed := time.monotonic() - started) < args.seconds:
        step += 1
        trainer.prepare(next(batches), step, elapsed / args.seconds)
        run_step()
        if step % 250 == 0 or step in (1, 10, 100):
            names = ("loss", "MTP", "imbalance", *(hint.name.lower() for hint in Hint))
            losses = (f"{name} {value:.3f}" for name, value in zip(names, trainer.losses.tolist(), strict=True))
            print(f"{elapsed:4.0f} s  step {step:5}", *losses, sep="  ", flush=True)
            if not trainer.losses.isfinite().all():
                raise SystemExit("training diverged")
    checkpoint.save(network, args.out)
    print(f"{step} steps of {trainer.batch.ids.numel()} positions; wrote {args.out}")


if __name__ == "__main__":
    main()
