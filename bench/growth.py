"""Measures how the server's time and memory grow with a prompt, a tool list and a message list of ten times the size.

The model's own passes are left out: attention over a longer prompt costs more for each token in any engine.
From the repository's root: python -m bench.growth
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.support.command import Sluice
from tests.support.paths import BINARY
from tests.support.server import Server

RUNS = 9
WORST_RATIO = 15
SENTENCE = "The river runs past the mill, and the miller counts 12 sacks of flour. "


def prompt(scale: int) -> object:
    return {"messages": [{"role": "user", "content": SENTENCE * 800 * scale}]}


def tools(scale: int) -> object:
    schema = {"type": "object", "properties": {name: {"type": "string", "description": SENTENCE} for name in "abcd"}}
    listed = [{"name": f"tool_{n}", "description": SENTENCE * 4, "input_schema": schema} for n in range(30 * scale)]
    return {"messages": [{"role": "user", "content": "Hi"}], "tools": listed}


def messages(scale: int) -> object:
    history: list[object] = [{"role": "user", "content": SENTENCE}]
    for n in range(50 * scale):
        call = {"type": "tool_use", "id": f"call_{n}", "name": "read", "input": {"path": f"file_{n}.txt"}}
        result = {"type": "tool_result", "tool_use_id": f"call_{n}", "content": SENTENCE * 4}
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return {"messages": history}


def measure(sluice: Sluice, body: object) -> tuple[int, float, int]:
    """Tokens, the shortest time, and the peak's growth in bytes."""
    with Server(sluice, "demo") as server:
        server.post("/v1/messages/count_tokens", {"messages": [{"role": "user", "content": "Hi"}]})
        before = server.status()["memory_actual"]["current_bytes"]
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        seconds = []
        for _ in range(RUNS):
            start = time.perf_counter()
            tokens = server.post("/v1/messages/count_tokens", body).json()["input_tokens"]
            seconds.append(time.perf_counter() - start)
        return tokens, min(seconds), server.status()["memory_actual"]["peak_bytes"] - before


def is_linear(sluice: Sluice, make: Callable[[int], object]) -> bool:
    usual, tenfold = measure(sluice, make(1)), measure(sluice, make(10))
    cells = [
        f"{tokens:,} tokens, {1000 * seconds:.1f} ms, {peak / 2**20:.1f} MiB"
        for tokens, seconds, peak in (usual, tenfold)
    ]
    print(f"| {make.__name__} | {cells[0]} | {cells[1]} |")
    return all(large <= WORST_RATIO * small for small, large in zip(usual, tenfold, strict=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [is_linear(Sluice(BINARY, Path(folder)), make) for make in (prompt, tools, messages)]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
