"""Writes a stand-in on all cores, and gives it its name only once it is whole."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.standin.geometry import Geometry
from bench.standin.gguf_file import write_gguf
from bench.standin.mlx_folder import write_mlx
from bench.standin.qwen3_5 import Qwen35

FORMATS = ("mlx", "gguf")


def write_standin(geometry: Geometry, file_format: str, out: Path) -> None:
    if out.exists():
        raise FileExistsError(f"{out} exists already")
    out.parent.mkdir(parents=True, exist_ok=True)
    write = write_mlx if file_format == "mlx" else write_gguf
    with (
        tempfile.TemporaryDirectory(prefix=f"{out.name}.partial-", dir=out.parent) as partial,
        ProcessPoolExecutor() as workers,
    ):
        write(Qwen35(geometry), Path(partial, out.name), workers)
        Path(partial, out.name).rename(out)
