"""Makes and packs the stand-ins that the rows run on."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.standin.geometry import Geometry
from bench.standin.mixes import MIXES
from bench.standin.write import write_standin


@dataclass(frozen=True)
class Model:
    name: str
    geometry: Geometry
    gguf_mix: str | None = None  # Without one, the model is packed.
    is_kept: bool = True  # Otherwise one row uses it, and it is deleted after that.

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.geometry.layers}-layers" + (f"-{self.gguf_mix}.gguf" if self.gguf_mix else "")

    @property
    def expert_bytes(self) -> int:
        """At the least, since a mix has some larger types."""
        g, kind = self.geometry, MIXES[self.gguf_mix or "Q4_0"].gate_and_up  # A packed model has Q4_0's size.
        return g.layers * g.experts * 3 * g.expert_width * g.hidden // kind.weights * kind.size_bytes


@dataclass(frozen=True)
class Store:
    sluice: Path
    folder: Path  # On the disk that is being measured.
    scratch: Path  # For files that are read only before the timing starts.

    @contextlib.contextmanager
    def provide(self, model: Model, is_streamed: bool) -> Iterator[Path]:
        path = self.folder / model.file_name
        if model.is_kept:
            if not path.exists():
                self.make(model, path)
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="partial-", dir=self.folder if is_streamed else self.scratch) as folder:
            path = Path(folder, model.file_name)
            self.make(model, path)
            yield path

    def make(self, model: Model, path: Path) -> None:
        print(f"Making {path}", file=sys.stderr)
        if model.gguf_mix:
            write_standin(model.geometry, path, model.gguf_mix)
            return
        with (
            tempfile.TemporaryDirectory(prefix="partial-", dir=self.scratch) as sources,
            tempfile.TemporaryDirectory(prefix="partial-", dir=path.parent) as results,
        ):
            source, packed = Path(sources, path.name), Path(results, path.name)
            write_standin(model.geometry, source)
            subprocess.run([self.sluice, "pack", source, packed], capture_output=True, text=True, check=True)
            packed.rename(path)
