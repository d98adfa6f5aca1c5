"""Measures Sluice beside ik_llama.cpp on the CPU, in the same memory.

Under a budget, both run with only 0.3 GiB more than it left on the machine. Every run starts with neither model in the
page cache. The peer runs with each set of flags that suits the case, and its best median in each column counts.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from bench.small_machine import drop_from_page_cache, only_memory_left

HEADROOM_BYTES = int(0.3 * 2**30)
RESIDENT_FLAGS = [["-rtr"]]
STREAMING_FLAGS = [["--defer-experts"], ["--defer-experts", "--prefetch-experts"]]


@dataclass
class Contender:
    label: str
    command: list[str]
    decode_field: str
    prefill_field: str
    decode: list[float] = field(default_factory=list)
    prefill: list[float] = field(default_factory=list)

    def measure(self) -> None:
        done = subprocess.run(self.command, capture_output=True, text=True, errors="replace")
        # The peer logs its result among other lines, to either stream.
        results = re.findall(rf'\{{.*"{self.decode_field}".*\}}', done.stdout + done.stderr)
        if done.returncode or not results:
            raise RuntimeError(f"{self.label} gave no result (status {done.returncode}):\n{done.stderr[-2000:]}")
        result = json.loads(results[0])
        self.decode.append(result[self.decode_field])
        self.prefill.append(result[self.prefill_field])

    def medians(self) -> tuple[float, float]:
        return statistics.median(self.decode), statistics.median(self.prefill)


def parse_budget(text: str) -> int | None:
    if text == "resident":
        return None
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([MG])(?:i?B)?", text, re.IGNORECASE):
        return int(float(match[1]) * (2**30 if match[2].upper() == "G" else 2**20))
    raise argparse.ArgumentTypeError(f"'{text}' is neither a size such as 4G nor 'resident'")


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return int(text)


def parse_path(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sluice", type=parse_path, help="our binary")
    parser.add_argument("model", type=parse_path, help="our model")
    parser.add_argument("peer", type=parse_path, help="the peer's llama-sweep-bench binary")
    parser.add_argument("gguf", type=parse_path, help="the same model for the peer")
    parser.add_argument("budget", type=parse_budget, help="a size such as 4G, or 'resident'")
    parser.add_argument("--runs", type=parse_count, default=3)
    parser.add_argument("--threads", type=parse_count, default=2)
    parser.add_argument("--prompt-tokens", type=parse_count, default=1024)
    parser.add_argument("--tokens", type=parse_count, default=64)
    return parser.parse_args()


def our_contender(arguments: argparse.Namespace) -> Contender:
    command = [arguments.sluice, "bench", arguments.model, "--device", "cpu", "--threads", arguments.threads, "--json"]
    command += ["--prompt-tokens", arguments.prompt_tokens, "--tokens", arguments.tokens]
    command += ["--memory", f"{arguments.budget // 1024}K"] if arguments.budget else []
    return Contender("sluice", list(map(str, command)), "decode_tokens_per_second", "prefill_tokens_per_second")


def peer_contenders(arguments: argparse.Namespace) -> list[Contender]:
    command = [arguments.peer, "-m", arguments.gguf, "-t", arguments.threads, "--output-format", "jsonl"]
    command += ["-c", arguments.prompt_tokens, "-ub", arguments.prompt_tokens, "-n", arguments.tokens]
    return [
        Contender(" ".join(["peer", *flags]), list(map(str, command + flags)), "speed_tg", "speed_pp")
        for flags in (STREAMING_FLAGS if arguments.budget else RESIDENT_FLAGS)
    ]


def measure_all(contenders: list[Contender], arguments: argparse.Namespace) -> None:
    """They take turns, so that a slow spell of the machine does not fall on one of them."""
    for run in range(1, arguments.runs + 1):
        for contender in contenders:
            drop_from_page_cache(arguments.model)
            drop_from_page_cache(arguments.gguf)
            with only_memory_left(arguments.budget + HEADROOM_BYTES) if arguments.budget else contextlib.nullcontext():
                contender.measure()
            figures = f"decode {contender.decode[-1]:.2f}, prefill {contender.prefill[-1]:.2f}"
            print(f"run {run}, {contender.label}: {figures}", file=sys.stderr)


def print_table(ours: Contender, peers: list[Contender], runs: int) -> None:
    best_decode, best_prefill = map(max, zip(*(peer.medians() for peer in peers), strict=True))
    decode, prefill = ours.medians()
    rows = {contender.label: contender.medians() for contender in (ours, *peers)}
    rows["sluice / the peer's best"] = (decode / best_decode, prefill / best_prefill)
    print(f"| tokens/s, median of {runs} | decode | prefill |\n| --- | --- | --- |")
    for label, (decode, prefill) in rows.items():
        print(f"| {label} | {decode:.2f} | {prefill:.2f} |")


def main() -> None:
    arguments = parse_arguments()
    ours, peers = our_contender(arguments), peer_contenders(arguments)
    try:
        measure_all([ours, *peers], arguments)
    except (OSError, RuntimeError) as error:
        sys.exit(f"compare_peer: {error}")
    print_table(ours, peers, arguments.runs)


if __name__ == "__main__":
    main()
