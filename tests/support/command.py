"""Runs the sluice binary and reads what it prints."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.paths import ROOT

HANG_SECONDS = 900
UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Scores:
    """The output of `score --json`."""

    lines: list[str]

    @property
    def positions(self) -> list[dict[str, Any]]:
        rows = [json.loads(line) for line in self.lines[:-1]]
        assert [row["position"] for row in rows] == list(range(len(rows)))
        return rows

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.lines[-1])

    def logits(self) -> np.ndarray:
        """[position, id], from a run whose --top was the whole vocabulary."""
        rows = self.positions
        ids = np.array([row["top_ids"] for row in rows])
        assert (np.sort(ids) == np.arange(ids.shape[1])).all(), "a row does not list every id once"
        return np.take_along_axis(np.array([row["top_logits"] for row in rows]), np.argsort(ids), axis=1)

    def differing_lines(self, other: "Scores") -> list[int]:
        """Compared instead of the lines themselves, which pytest would take minutes to diff."""
        return [index for index, (a, b) in enumerate(zip(self.lines, other.lines, strict=True)) if a != b]


@dataclass(frozen=True)
class Sluice:
    binary: Path
    folder: Path  # The working directory, which also stands in for the user's own folders.
    options: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()

    def on(self, device: str) -> "Sluice":
        return replace(self, options=("--device", device))

    def with_environment(self, **variables: object) -> "Sluice":
        return replace(self, variables=(*self.variables, *((name, str(value)) for name, value in variables.items())))

    def command_line(self, *arguments: object) -> list[str]:
        return [str(part) for part in (self.binary, *arguments, *self.options)]

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own = {"SLUICE_HOME": str(self.folder / "home"), "HF_HOME": str(self.folder / "hf"), "HF_HUB_OFFLINE": "1"}
        own["XDG_CONFIG_HOME"] = str(self.folder / "config")
        stores = {"OLLAMA_MODELS": "ollama", "LLAMA_CACHE": "llama.cpp", "SLUICE_LM_STUDIO_HOME": "lm-studio"}
        own |= {name: str(self.folder / "others" / folder) for name, folder in stores.items()}
        return inherited | own | dict(self.variables)

    def attempt(self, *arguments: object, stdin: str | bytes = b"", launcher: Iterable[str] = ()) -> Output:
        done = subprocess.run(
            [*launcher, *self.command_line(*arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            cwd=self.folder,
            env=self.environment(),
            timeout=HANG_SECONDS,
        )
        # Strict decoding makes every test a check that results are valid UTF-8.
        return Output(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"))

    def run(self, *arguments: object, stdin: str | bytes = b"", launcher: Iterable[str] = ()) -> Output:
        output = self.attempt(*arguments, stdin=stdin, launcher=launcher)
        assert output.status == 0, f"{' '.join(self.command_line(*arguments))}: status {output.status}\n{output.stderr}"
        return output

    def json(self, *arguments: object, stdin: str | bytes = b"") -> dict[str, Any]:
        return json.loads(self.run(*arguments, "--json", stdin=stdin).stdout)

    def error(self, *arguments: object, status: int = 1, stdin: str | bytes = b"") -> str:
        """The last line on standard error of a run that must fail with `status` and print no result."""
        output = self.attempt(*arguments, stdin=stdin)
        assert output.status == status, f"status {output.status} instead of {status}\n{output.stderr}"
        assert output.stdout == ""
        assert output.stderr.strip(), "it failed without a message"
        return output.stderr if status == 2 else output.stderr.strip().splitlines()[-1]

    def write_config(self, text: str | bytes) -> Path:
        path = self.folder / "config/sluice/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def ids_file(self, ids: Iterable[int]) -> Path:
        path = self.folder / "ids.txt"
        path.write_text(" ".join(map(str, ids)) + "\n")
        return path

    def score(self, model: Path | str, ids: Iterable[int], *options: object) -> Scores:
        return Scores(self.run("score", model, "--ids", self.ids_file(ids), "--json", *options).stdout.splitlines())

    def smallest_budget(self, option: str, *arguments: object) -> int:
        """The bytes that the refusal of a hopeless budget names."""
        message = self.error(*arguments, option, "1K")
        match = re.search(rf"the smallest that works is {option} ([\d.]+)([KMG]?)", message)
        assert match, message
        return int(float(match[1]) * UNITS[match[2]])

    def run_measured(self, *arguments: object) -> tuple[Output, int]:
        """Also returns the peak resident bytes, as the kernel counted them."""
        report = self.folder / "peak.txt"
        launcher = [sys.executable, "-I", "-S", str(ROOT / "tests/support/peak_memory.py"), str(report)]
        return self.run(*arguments, launcher=launcher), int(report.read_text())


def size_text(size_bytes: int) -> str:
    """Rounded up to whole KiB."""
    return f"{-(-size_bytes // 1024)}K"
