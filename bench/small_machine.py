"""Makes this machine behave like one with less memory, for an engine that maps its file as for one with a budget."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path


def meminfo_bytes(field: str) -> int:
    values = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(values[field].split()[0]) * 1024


def drop_from_page_cache(model: Path) -> None:
    for path in [model] if model.is_file() else filter(Path.is_file, model.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Dirty pages cannot be dropped.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def only_memory_left(size_bytes: int) -> Iterator[None]:
    """Holds all other memory as ballast, so that `size_bytes` must also serve the page cache."""
    if meminfo_bytes("SwapTotal"):
        raise RuntimeError("this machine has swap, which would free the ballast: run `swapoff -a` first")
    ballast_bytes = meminfo_bytes("MemAvailable") - size_bytes
    if ballast_bytes <= 0:
        raise RuntimeError(f"less than {size_bytes / 2**30:.1f} GiB of memory is available")
    Path("/proc/self/oom_score_adj").write_text("1000")  # If memory runs out, the benchmark is what dies.
    with mmap.mmap(-1, ballast_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE):
        yield
