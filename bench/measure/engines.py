"""The command lines of Sluice and its peers, and how to read what each prints."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.measure.models import Model

DECODE, PREFILL = "decode_tokens_per_second", "prefill_tokens_per_second"
MODEL = "MODEL"  # Stands for the model's path in a command line.
CPU_PROMPT_TOKENS, GPU_PROMPT_TOKENS = 1024, 4096

Figures = dict[str, Any]


@dataclass(frozen=True)
class Contender:
    """One way to run a row. Where several have the same name, the best figure of each column counts."""

    name: str
    model: Model
    command: list[str]
    read_figures: Callable[[str], Figures]
    environment: dict[str, str] = field(default_factory=dict)


def json_line_with(key: str, output: str) -> Figures:
    """The engines log other lines too."""
    line = re.search(rf'\{{.*"{key}".*\}}', output)
    if line is None:
        raise ValueError(f"its output has no {key}")
    return json.loads(line[0])


def read_sluice(output: str) -> Figures:
    return json_line_with(DECODE, output)


def read_sweep_bench(output: str) -> Figures:
    figures = json_line_with("speed_tg", output)
    return {**figures, DECODE: figures["speed_tg"], PREFILL: figures["speed_pp"]}


def read_llama_bench(output: str) -> Figures:
    lines = [json.loads(line) for line in re.findall(r'\{.*"avg_ts".*\}', output)]
    if len(lines) != 2:
        raise ValueError(f"its output has {len(lines)} results instead of 2")
    prefill, decode = sorted(lines, key=lambda line: line["n_gen"])
    return {"lines": lines, DECODE: decode["avg_ts"], PREFILL: prefill["avg_ts"]}


def words(*parts: object) -> list[str]:
    return list(map(str, parts))


@dataclass(frozen=True)
class Engines:
    sluice_binary: Path
    sweep_bench_binary: Path | None
    llama_bench_binary: Path | None
    threads: int

    def sluice(
        self, model: Model, device: str, *options: object, name: str = "Sluice", **environment: str
    ) -> Contender:
        prompt_tokens = CPU_PROMPT_TOKENS if device == "cpu" else GPU_PROMPT_TOKENS
        command = words(self.sluice_binary, "bench", MODEL, "--json", "--device", device, "--threads", self.threads)
        command += words("--prompt-tokens", prompt_tokens, *options)
        return Contender(name, model, command, read_sluice, environment)

    def ik_llama(self, model: Model, tokens: int, is_resident: bool) -> list[Contender]:
        if self.sweep_bench_binary is None:
            return []
        command = words(self.sweep_bench_binary, "-m", MODEL, "-t", self.threads, "--output-format", "jsonl")
        command += words("-c", CPU_PROMPT_TOKENS, "-ub", CPU_PROMPT_TOKENS, "-n", tokens)
        choices = [["-rtr"]] if is_resident else [["--defer-experts"], ["--defer-experts", "--prefetch-experts"]]
        return [Contender("ik_llama.cpp", model, command + flags, read_sweep_bench) for flags in choices]

    def llama_vulkan(self, model: Model, **environment: str) -> list[Contender]:
        if self.llama_bench_binary is None:
            return []
        command = words(self.llama_bench_binary, "-m", MODEL, "-ngl", 99, "-fa", 1, "-r", 3, "-o", "jsonl")
        command += words("-p", GPU_PROMPT_TOKENS, "-n", 128, "-ub", 2048, "-b", GPU_PROMPT_TOKENS)
        return [Contender("llama.cpp", model, command, read_llama_bench, environment)]
