"""Writes a stand-in on all cores, and gives it its name only once it is whole."""

import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.standin.geometry import Geometry
from bench.standin.gguf_file import gguf_bytes, write_gguf
from bench.standin.mlx_folder import mlx_bytes, write_mlx
from bench.standin.qwen3_5 import Qwen35
from bench.standin.qwen4 import Qwen4


def write_standin(geometry: Geometry, out: Path, gguf_mix: str | None = None) -> None:
    """Without a mix, `out` becomes an MLX checkpoint."""
    if gguf_mix and geometry.qwen4:
        raise ValueError("Qwen4's stand-ins can be written only as MLX checkpoints")
    if out.exists():
        raise FileExistsError(f"{out} exists already")
    model = Qwen4(geometry, geometry.qwen4) if geometry.qwen4 else Qwen35(geometry)
    out.parent.mkdir(parents=True, exist_ok=True)
    needed, free = gguf_bytes(model, gguf_mix) if gguf_mix else mlx_bytes(model), shutil.disk_usage(out.parent).free
    if needed > free:
        raise OSError(f"the stand-in takes {needed / 1e9:.1f} GB, but {out.parent} has {free / 1e9:.1f} GB free")
    with (
        tempfile.TemporaryDirectory(prefix=f"{out.name}.partial-", dir=out.parent) as folder,
        ProcessPoolExecutor() as workers,
    ):
        partial = Path(folder, out.name)
        if gguf_mix:
            write_gguf(model, gguf_mix, partial, workers)
        else:
            write_mlx(model, partial, workers)
        partial.rename(out)
