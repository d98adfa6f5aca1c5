"""Each way to install, tried away from the checkout. `make test-install` runs these."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support.paths import ROOT


@pytest.fixture(scope="session")
def run(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., str]:
    """run(WORD..., VARIABLE=VALUE...) gives the standard output of a command that must succeed."""
    folder = tmp_path_factory.mktemp("elsewhere")
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_command(*command: object, **variables: object) -> str:
        environment = inherited | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}: status {done.returncode}\n{done.stdout}{done.stderr}"
        return done.stdout

    return run_command


@pytest.fixture(scope="session")
def prefix(binary: Path, run: Callable[..., str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """`cmake --install`, and moved afterwards."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", binary.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def library(prefix: Path) -> Path:
    [path] = prefix.glob("lib*/**/libsluice.so")
    return path


@pytest.fixture(scope="session")
def compile_c(library: Path, run: Callable[..., str], tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    def compile_file(source: str, folder: Path = library.parent) -> Path:
        program = tmp_path_factory.mktemp("c") / "program"
        flags = run("pkg-config", "--cflags", "--libs", "sluice", PKG_CONFIG_PATH=folder / "pkgconfig").split()
        strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread")
        run("cc", *strict, ROOT / source, *flags, f"-Wl,-rpath,{folder}", "-o", program)
        return program

    return compile_file
