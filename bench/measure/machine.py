"""Describes this Linux machine, and makes it behave like one with fewer cores or less memory."""

import contextlib
import json
import mmap
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

GIB = 2**30


class CannotRun(Exception):
    """The machine lacks something that a row needs."""


def meminfo_bytes(field: str) -> int:
    values = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(values[field].split()[0]) * 1024


def usable_cores() -> list[int]:
    """One hardware thread of each core."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def describe_machine(sluice: Path) -> dict[str, Any]:
    def output_of(*arguments: str) -> str:
        return subprocess.run([sluice, *arguments], capture_output=True, text=True, check=True).stdout.strip()

    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    devices = json.loads(output_of("devices", "--json"))
    return {
        "cpu": name[1] if name else platform.machine(),
        "cores": len(usable_cores()),
        "memory_bytes": meminfo_bytes("MemTotal"),
        "system": f"{platform.system()} {platform.release()}",
        "sluice": output_of("--version"),
        **devices,
    }


def usual_threads(machine: dict[str, Any]) -> int:
    """Sluice's own choice, which leaves out slow cores. It is part of the CPU's name."""
    return int(re.findall(r"(\d+) thread", machine["devices"][0]["name"])[0])


def require_gpu(machine: dict[str, Any], backend: str, size_bytes: int) -> None:
    if backend in machine["unavailable"]:
        raise CannotRun(machine["unavailable"][backend])
    listed = [gpu for gpu in machine["devices"] if gpu["device"].startswith(backend + ":")]
    usable = [gpu for gpu in listed if not gpu["problem"] and gpu["kind"] != "software"]
    if not usable:
        raise CannotRun(f"`sluice devices` lists no usable GPU for {backend}")
    if all(0 < gpu["memory_bytes"] < size_bytes for gpu in usable):
        raise CannotRun(f"the GPU has less than {size_bytes / GIB:.1f} GiB of memory")


def require_memory(size_bytes: int) -> None:
    if meminfo_bytes("MemAvailable") < size_bytes:
        raise CannotRun(f"less than {size_bytes / GIB:.1f} GiB of memory is available")


def drop_from_page_cache(model: Path) -> None:
    for path in [model] if model.is_file() else filter(Path.is_file, model.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Dirty pages cannot be dropped.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def only_cores(cores: list[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def require_no_swap() -> None:
    if meminfo_bytes("SwapTotal"):
        raise CannotRun("swap would give the peer more memory than the budget; turn it off with `swapoff -a`")


@contextlib.contextmanager
def only_memory_left(size_bytes: int) -> Iterator[None]:
    """Holds all other memory as ballast, so that an engine which maps its file has `size_bytes` with the page cache."""
    Path("/proc/self/oom_score_adj").write_text("1000")  # If memory runs out, the benchmark is what dies.
    ballast_bytes = max(mmap.PAGESIZE, meminfo_bytes("MemAvailable") - size_bytes)
    with mmap.mmap(-1, ballast_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as ballast:

        def touch_pages(first: int) -> None:
            np.frombuffer(ballast, np.uint8)[first : first + GIB : mmap.PAGESIZE].fill(1)

        with ThreadPoolExecutor() as threads:  # One thread would take a minute for 100 GiB.
            list(threads.map(touch_pages, range(0, ballast_bytes, GIB)))
        yield
