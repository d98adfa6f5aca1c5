"""Measures this machine on the stand-ins, and writes figures.json, tables.md and speed.svg.

    python -m bench.measure
    python -m bench.measure --sections cpu peer --cores 8 --runs 1 --ik-llama PATH/llama-sweep-bench
    python -m bench.measure --redraw

It makes the stand-ins that it lacks, and skips the rows that the machine cannot run. The results are saved after each
row. A later call with the same --out replaces the sections that it measures, and keeps the others.
"""

import argparse
import json
import math
import os
import sys
import time
from pathlib import Path

from bench.measure.engines import Engines
from bench.measure.machine import describe_machine, usable_cores, usual_threads
from bench.measure.models import Store
from bench.measure.runner import FAILURES, Runner, describe_failure
from bench.measure.sections import SECTIONS, Plan
from bench.measure.tables import Record, markdown, problems
from bench.standin.geometry import GEOMETRIES

USUAL_SECTIONS = ["cpu", "cuda", "vulkan"]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def gib(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def program(text: str) -> Path:
    if not (os.path.isfile(text) and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.measure", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--sections", nargs="+", choices=SECTIONS, default=USUAL_SECTIONS, help="the default is cpu cuda vulkan")
    add("--runs", type=count, default=3, help="report the median of this many; the default is 3")
    add("--cores", type=count, help="run on this many cores; the default is what Sluice chooses")
    add("--budgets", type=gib, nargs="+", default=[4, 8, 12], metavar="GIB", help="on the CPU; the default is 4 8 12")
    add("--geometry", choices=GEOMETRIES, default="35b", help="the default is 35b")
    add("--layers", type=count, help="keep this many layers, a multiple of 4")
    add("--sluice", default="build/sluice", help="the default is %(default)s")
    add("--ik-llama", type=program, metavar="PATH", help="ik_llama.cpp's llama-sweep-bench, for peer and gguf")
    add("--llama-vulkan", type=program, metavar="PATH", help="llama.cpp's llama-bench, built for Vulkan")
    add("--models", type=Path, default="build/standins", help="keeps the stand-ins; the default is %(default)s")
    add("--scratch", type=Path, help="for files whose reading is not timed; the default is the models' folder")
    add("--out", type=Path, default="build/figures", help="for the results; the default is %(default)s")
    add("--redraw", action="store_true", help="measure nothing, and write the tables and the plot from figures.json")
    arguments = parser.parse_args()
    if "peer" in arguments.sections and not arguments.ik_llama:
        parser.error("the section peer needs --ik-llama")
    return arguments


def save(figures: Record, folder: Path) -> None:
    for name, text in (("figures.json", json.dumps(figures, indent=1)), ("tables.md", markdown(figures))):
        (folder / "partial").write_text(text)
        (folder / "partial").replace(folder / name)


def earlier_tables(machine: Record, folder: Path) -> Record:
    path = folder / "figures.json"
    if not path.exists():
        return {}
    earlier = json.loads(path.read_text())
    if any(earlier["machine"][key] != machine[key] for key in ("cpu", "cores", "sluice")):
        raise ValueError(f"{path} is from another machine or version of Sluice; choose another --out")
    return earlier["tables"]


def measure(arguments: argparse.Namespace) -> Record:
    sluice, cores = program(arguments.sluice), usable_cores()
    if arguments.cores and arguments.cores > len(cores):
        raise ValueError(f"--cores is {arguments.cores}, but this machine has {len(cores)}")
    machine = describe_machine(sluice)
    cores = cores[: arguments.cores] if arguments.cores else sorted(os.sched_getaffinity(0))
    threads = arguments.cores or usual_threads(machine)
    engines = Engines(sluice, arguments.ik_llama, arguments.llama_vulkan, threads)
    plan = Plan(engines, arguments.geometry, arguments.layers, sorted(arguments.budgets))
    rows = {section: list(SECTIONS[section](plan)) for section in arguments.sections}

    store = Store(sluice, arguments.models.absolute(), (arguments.scratch or arguments.models).absolute())
    for folder in (store.folder, store.scratch, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)
    runner = Runner(machine, store, cores, arguments.runs)
    figures = {"machine": machine, "tables": earlier_tables(machine, arguments.out)}
    settings = {"geometry": plan.geometry, "layers": plan.model().geometry.layers, "runs": runner.runs}
    settings |= {"threads": threads, "cores": cores}
    for section, section_rows in rows.items():
        print(f"Section {section}", file=sys.stderr)
        table: Record = {**settings, "disk_bytes_per_second": [], "rows": []}
        figures["tables"][section] = table
        for row in section_rows:
            start = time.monotonic()
            record: Record = runner.measure(row) | {"seconds": round(time.monotonic() - start, 1)}
            table["rows"].append(record)
            if row.memory_gib:
                runs = [run for result in record["results"] for run in result["runs"]]
                table["disk_bytes_per_second"] += filter(None, (run.get("disk_bytes_per_second") for run in runs))
            save(figures, arguments.out)
            for problem in problems(record):
                print(problem, file=sys.stderr)
    return figures


def draw(figures: Record, folder: Path) -> None:
    table = figures["tables"].get("peer") or figures["tables"].get("cpu")
    if table is None:
        return
    try:
        from bench.measure import plot
    except ModuleNotFoundError as error:
        print(f"The plot needs {error.name}. Install it, here or elsewhere, and use --redraw.", file=sys.stderr)
        return
    plot.draw(table, folder / "speed.svg")


def main() -> None:
    arguments = parse_arguments()
    try:
        figures = json.loads((arguments.out / "figures.json").read_text()) if arguments.redraw else measure(arguments)
        save(figures, arguments.out)
        draw(figures, arguments.out)
    except (*FAILURES, argparse.ArgumentTypeError) as error:
        sys.exit(f"python -m bench.measure: {describe_failure(error)}")
    print(markdown(figures), end="")
    measured = [] if arguments.redraw else [figures["tables"][section] for section in arguments.sections]
    if any("failed" in each for table in measured for row in table["rows"] for each in (row, *row["results"])):
        sys.exit("Some rows failed.")


if __name__ == "__main__":
    main()
