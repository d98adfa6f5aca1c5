"""Turns figures.json into Markdown."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bench.measure.engines import DECODE, PREFILL, Figures
from bench.measure.machine import GIB

# The bytes that a token of the whole 35B read when these were fixed, by the budget in GiB. They do not follow the
# engine, so better caching counts as a gain, and wasted reads do not lower the limit.
REFERENCE_BYTES = {4: 176e6, 8: 87e6, 12: 42e6}
REFERENCE_MODEL = {"geometry": "35b", "layers": 40}

Record = dict[str, Any]
Column = Callable[[Record, Record], str]  # From a table and one of its rows to a cell.


def median_of(row: Record, name: str, figure: Callable[[Figures], float]) -> float | None:
    """Where an engine ran with several sets of flags, its best median counts."""
    runs = [result["runs"] for result in row["results"] if result["name"] == name and result["runs"]]
    return max((statistics.median(map(figure, each)) for each in runs), default=None)


def speed_of(row: Record, name: str, phase: str) -> float | None:
    return median_of(row, name, lambda run: run[phase])


def speed(phase: str, name: str = "Sluice") -> Column:
    def cell(_: Record, row: Record) -> str:
        value = speed_of(row, name, phase)
        return "" if value is None else f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"

    return cell


def whole_number(figure: Callable[[Figures], float], unit: str = "") -> Column:
    def cell(_: Record, row: Record) -> str:
        value = median_of(row, "Sluice", figure)
        return "" if value is None else f"{value:.0f}{unit}"

    return cell


def milliseconds(*activities: str) -> Column:
    return whole_number(lambda run: 1000 * sum(run["decode"]["seconds_per_token"][each] for each in activities))


def share_of_limit(table: Record, row: Record) -> str:
    """If reading and computing overlapped perfectly, a token would take the longer of the two."""
    resident = next((speed_of(each, "Sluice", DECODE) for each in table["rows"] if each["resident"]), None)
    token_bytes = REFERENCE_BYTES.get(row["memory_gib"])
    if not resident or not token_bytes or row["warm"] or not REFERENCE_MODEL.items() <= table.items():
        return ""
    share = whole_number(lambda run: 100 * run[DECODE] / min(resident, run["disk_bytes_per_second"] / token_bytes), "%")
    return share(table, row)


def side_by_side(*names: str) -> dict[str, Column]:
    phases = (("decode", DECODE), ("prefill", PREFILL))
    return {f"{name} {word}": speed(phase, name) for word, phase in phases for name in names}


SPEEDS = {"decode": speed(DECODE), "prefill": speed(PREFILL)}
HIT_RATE = {"hit rate": whole_number(lambda run: 100 * run["expert_hit_rate"], "%")}
DISK_READS = {"MB a token": whole_number(lambda run: run["decode"]["disk_bytes_read"] / run["generated_tokens"] / 1e6)}
TIMES = {
    "computing, ms": milliseconds("dense", "experts"),
    "waiting, ms": milliseconds("waiting_for_disk"),
    "handling reads, ms": milliseconds("handling_reads"),
}


@dataclass(frozen=True)
class Layout:
    title: str
    first_header: str
    columns: dict[str, Column]


LAYOUTS = {
    "cpu": Layout("Speed against memory", "memory", SPEEDS | {"of the limit": share_of_limit} | TIMES | DISK_READS),
    "peer": Layout("Beside ik_llama.cpp", "memory", side_by_side("Sluice", "ik_llama.cpp")),
    "cuda": Layout("CUDA", "budget", SPEEDS | HIT_RATE | DISK_READS),
    "vulkan": Layout("Vulkan", "setting", side_by_side("Sluice", "llama.cpp")),
    "gguf": Layout("GGUF files in memory", "mix", side_by_side("Sluice", "ik_llama.cpp")),
    "gguf-streamed": Layout("GGUF files streamed in place", "file", {"decode": speed(DECODE)} | HIT_RATE | TIMES),
    "qwen4": Layout("Qwen4", "setting", side_by_side("Qwen3.6", "Qwen4")),
}


def problems(row: Record) -> Iterator[str]:
    if "skipped" in row:
        yield f"{row['label']}: skipped: {row['skipped']}"
    for each in (row, *row["results"]):
        if "failed" in each:
            yield f"{row['label']}: failed: {each['failed']}"


def machine_lines(machine: Record) -> Iterator[str]:
    yield f"- {machine['cpu']}, {machine['cores']} cores, {machine['memory_bytes'] / GIB:.0f} GiB of memory"
    for device in machine["devices"]:
        yield f"- {device['device']}: " + ", ".join(filter(None, (device["name"], device.get("driver"))))
    yield f"- {machine['sluice']} on {machine['system']}"


def caption(table: Record) -> str:
    text = "Stand-in: {geometry}, {layers} layers. Threads: {threads}. Runs for each median: {runs}.".format_map(table)
    if disk := table["disk_bytes_per_second"]:
        text += f" Disk: {min(disk) / 1e9:.1f} to {max(disk) / 1e9:.1f} GB/s."
    return text


def table_lines(layout: Layout, table: Record) -> Iterator[str]:
    yield from ("", f"## {layout.title}", "", caption(table))
    if measured := [row for row in table["rows"] if row["results"]]:
        headers = [layout.first_header, *layout.columns]
        rows = [[row["label"], *(column(table, row) for column in layout.columns.values())] for row in measured]
        yield ""
        yield from ("| " + " | ".join(cells) + " |" for cells in (headers, len(headers) * ["---"], *rows))
    if notes := [f"- {problem}" for row in table["rows"] for problem in problems(row)]:
        yield from ("", *notes)


def markdown(figures: Record) -> str:
    lines = ["# Measured speed, in tokens/s", "", *machine_lines(figures["machine"])]
    for section, layout in LAYOUTS.items():
        if section in figures["tables"]:
            lines += table_lines(layout, figures["tables"][section])
    return "\n".join(lines) + "\n"
