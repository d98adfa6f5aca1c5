"""Runs one row, and gives its record for figures.json."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.measure import machine
from bench.measure.engines import DECODE, MODEL, PREFILL, Contender, Figures
from bench.measure.machine import GIB, CannotRun
from bench.measure.models import Store
from bench.measure.sections import Row

HEADROOM_BYTES = int(0.3 * GIB)  # What the system and this script get beside the budget.
FAILURES = (OSError, ValueError, subprocess.CalledProcessError)

Record = dict[str, Any]


def describe_failure(error: Exception) -> str:
    if not isinstance(error, subprocess.CalledProcessError):
        return str(error)
    last_line = error.stderr.strip().rpartition("\n")[2]
    return f"{Path(error.cmd[0]).name} ended with status {error.returncode}: {last_line}"


@dataclass(frozen=True)
class Runner:
    machine: dict[str, Any]
    store: Store
    cores: list[int]  # The hardware threads that the engines may use.
    runs: int

    def measure(self, row: Row) -> Record:
        results: list[Record] = [
            {"name": each.name, "model": each.model.file_name, "command": each.command, "runs": []}
            | {"environment": each.environment}
            for each in row.contenders
        ]
        record = {"label": row.label, "memory_gib": row.memory_gib, "resident": row.is_resident, "warm": row.is_warm}
        try:
            self.check_machine(row)
            self.take_turns(row, results)
        except CannotRun as reason:
            return record | {"results": [], "skipped": str(reason)}
        except FAILURES as error:
            return record | {"results": [], "failed": describe_failure(error)}
        return record | {"results": results}

    def check_machine(self, row: Row) -> None:
        # This spares a hopeless run. Whether the whole model did fit shows in the hit rate.
        resident_bytes = row.contenders[0].model.expert_bytes if row.is_resident else 0
        if row.gpu:
            machine.require_gpu(self.machine, row.gpu, max(resident_bytes, row.gpu_memory_gib * GIB))
        else:
            machine.require_memory(resident_bytes)
        if row.memory_gib:
            machine.require_memory(round(row.memory_gib * GIB) + HEADROOM_BYTES)
        if row.has_ballast:
            machine.require_no_swap()

    def take_turns(self, row: Row, results: list[Record]) -> None:
        """The contenders alternate, so that a slow spell of the machine does not fall on one of them."""
        with contextlib.ExitStack() as stack:
            models = dict.fromkeys(each.model for each in row.contenders)
            paths = {model: stack.enter_context(self.store.provide(model, row.streams_from_disk)) for model in models}
            if row.has_ballast and row.memory_gib:
                for path in paths.values():
                    machine.drop_from_page_cache(path)
                stack.enter_context(machine.only_memory_left(round(row.memory_gib * GIB) + HEADROOM_BYTES))
            stack.enter_context(machine.only_cores(self.cores))
            for _ in range(self.runs):
                for contender, result in zip(row.contenders, results, strict=True):
                    if "failed" in result:
                        continue
                    for path in paths.values():
                        machine.drop_from_page_cache(path)
                    try:
                        result["runs"].append(run_once(row, contender, paths[contender.model]))
                    except FAILURES as error:
                        result["failed"] = describe_failure(error)


def run_once(row: Row, contender: Contender, model: Path) -> Figures:
    command = [str(model) if word == MODEL else word for word in contender.command]
    environment = os.environ | contender.environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode and "cannot run the kernels" in done.stderr:
        raise CannotRun("the GPU lacks the extensions for these kernels")
    done.check_returncode()
    figures = contender.read_figures(done.stdout + done.stderr)
    if row.is_resident and figures.get("expert_hit_rate", 1) < 1:
        raise CannotRun("the model does not fit in memory")
    speeds = f"decode {figures[DECODE]:.1f}, prefill {figures[PREFILL]:.1f}"
    print(f"{row.label}, {contender.name}: {speeds}", file=sys.stderr)
    return figures
