"""Embeds 1,000 passages with Sluice's server and with sentence-transformers, in turn and on the same cores.

It needs the witness environment. From the repository's root: python -m bench.embedding_speed [--threads N] [--runs N]
Sluice's time includes HTTP, JSON and tokenizing, and both exclude loading.
"""

import argparse
import base64
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer

from tests.support.command import Sluice
from tests.support.passages import passages
from tests.support.paths import BINARY
from tests.support.server import Server


def cpu_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32, help="of sentence-transformers")
    arguments = parser.parse_args()

    texts = passages(1000)
    folder = snapshot_download(arguments.model, allow_patterns=["*.json", "*.safetensors"])
    torch.set_num_threads(arguments.threads)
    peer = SentenceTransformer(folder, device="cpu")
    with (
        tempfile.TemporaryDirectory() as home,
        Server(Sluice(BINARY, Path(home)), folder, "--threads", arguments.threads) as server,
    ):

        def with_sluice(batch: list[str]) -> np.ndarray:
            body = {"input": batch, "encoding_format": "base64", "truncate": True}
            data = server.post("/v1/embeddings", body).json()["data"]
            return np.array([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data])

        def with_peer(batch: list[str]) -> np.ndarray:
            return np.asarray(peer.encode(batch, batch_size=arguments.batch_size, normalize_embeddings=True))

        def used() -> float:
            return time.process_time() + cpu_seconds(server.process.pid)

        sides: dict[str, Callable[[list[str]], np.ndarray]] = {
            "sluice": with_sluice,
            "sentence-transformers": with_peer,
        }
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
        vectors = {name: embed(texts[:64]) for name, embed in sides.items()}
        warm_up_tokens = server.status()["metrics"]["prompt_tokens"]
        for _ in range(arguments.runs):
            for name, embed in sides.items():
                start, used_before = time.perf_counter(), used()
                vectors[name] = embed(texts)
                times[name].append((time.perf_counter() - start, used() - used_before))
        tokens = (server.status()["metrics"]["prompt_tokens"] - warm_up_tokens) // arguments.runs

    print(f"{len(texts)} passages, {tokens} tokens, {arguments.threads} threads, medians of {arguments.runs} runs")
    for name, runs in times.items():
        clock, cpu = (statistics.median(column) for column in zip(*runs, strict=True))
        print(f"{name:22} {clock:6.2f} s, {cpu:6.2f} s of CPU time")
    ours, theirs = (found.astype(np.float64) for found in vectors.values())
    print(f"lowest cosine {(ours * theirs).sum(axis=1).min():.7f}")


if __name__ == "__main__":
    main()
