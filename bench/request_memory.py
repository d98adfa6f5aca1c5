"""Measures the memory that the server's heaviest requests take, against what it sets aside for them.

For each shape it finds about the largest request that is not refused for its size, and sends that to a new server.
From the repository's root: python -m bench.request_memory [MODEL]
"""

import sys
import tempfile
from pathlib import Path

from tests.support.command import Sluice
from tests.support.heavy_requests import HEAVY_REQUESTS
from tests.support.paths import BINARY
from tests.support.server import Server

MIB = 1 << 20


def measure(sluice: Sluice, model: str, kind: str) -> bool:
    path, make = HEAVY_REQUESTS[kind]
    options = ("--max-context", 256)
    size = 16 * MIB - 1024
    with Server(sluice, model, *options) as server:
        while server.post(path, make(size)).status == 413:
            size = size * 4 // 5
    with Server(sluice, model, *options) as server:
        server.post(path, make(100))
        before = server.status()["memory_actual"]["current_bytes"]
        server.post(path, make(size))
        status = server.wait_until(lambda status: not status["http"]["request_bytes"])
    peak, kept = (status["memory_actual"][name] - before for name in ("peak_bytes", "current_bytes"))
    limit = status["http"]["request_limit_bytes"]
    print(f"{kind:16}body {size / MIB:5.2f} MiB, peak {peak / MIB:5.1f} of {limit / MIB:.0f}, kept {kept / MIB:4.1f}")
    return peak <= limit


def main() -> None:
    model = str(Path(sys.argv[1]).resolve()) if len(sys.argv) > 1 else "demo"
    with tempfile.TemporaryDirectory() as folder:
        fits = [measure(Sluice(BINARY, Path(folder)), model, kind) for kind in HEAVY_REQUESTS]
    sys.exit(0 if all(fits) else 1)


if __name__ == "__main__":
    main()
