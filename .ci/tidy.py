"""Runs clang-tidy on the C++ files that changed, or whose headers did: tidy.py BUILD_FOLDER

The base is $LINT_BASE, else the commit where this branch left its upstream. Without one, every file counts as changed.
A file whose exact inputs have passed on this machine before is not checked again.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Since version 21 the checks skip system headers, which took most of the time.
CLANG_TIDY, CLANG = "clang-tidy-22", "clang++-22"
PRECOMPILED = Path(".ci/precompiled.h")
# A precompiled header serves only files that agree with it in these.
COMMON_FLAGS = ["-std=c++20", "-O0", "-fPIC", "-DFMT_SHARED"]
SETTINGS = Path(".clang-tidy")
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sluice-tidy"


def git(*arguments: str) -> list[str]:
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout.splitlines()


@functools.cache
def project_files() -> list[Path]:
    return [path for path in map(Path, git("ls-files", "--cached", "--others", "--exclude-standard")) if path.is_file()]


def find_base() -> str | None:
    if base := os.environ.get("LINT_BASE"):
        return base
    try:
        [base] = git("merge-base", "HEAD", "@{upstream}")
    except subprocess.CalledProcessError:
        return None
    # A fresh clone's upstream is the very commit under test, which says nothing about what has passed.
    return None if os.environ.get("CI") and [base] == git("rev-parse", "HEAD") else base


def changed_files() -> set[Path]:
    if (base := find_base()) is None:
        return set(project_files())
    return set(map(Path, git("diff", "--name-only", base) + git("ls-files", "--others", "--exclude-standard")))


@functools.cache
def files_ending_in(name: str) -> list[Path]:
    return [path for path in project_files() if f"/{path}".endswith(f"/{name}")]


@functools.cache
def included_by(file: Path) -> list[Path]:
    """Matches by the end of the path, which can find too many files but needs no include paths."""
    names = re.findall(r'^\s*#\s*include\s+["<](?:\.\./)*([^">]+)', file.read_text(errors="replace"), re.MULTILINE)
    return [path for name in names for path in files_ending_in(name)]


def inputs_of(source: Path) -> set[Path]:
    found, unread = {SETTINGS, source}, [source]
    while unread:
        headers = set(included_by(unread.pop())) - found
        found |= headers
        unread += headers
    return found


def precompile(build: Path) -> None:
    for kind, more in (("src", []), ("tests", ["-include", "gtest/gtest.h"])):
        header = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-x", "c++-header", str(PRECOMPILED)]
        subprocess.run([CLANG, *COMMON_FLAGS, *more, *header, "-o", build / f"tidy-{kind}.pch"], check=True)


def extra_flags(source: Path, command: str, build: Path) -> list[str]:
    flags = ["-Wno-unknown-warning-option", "-Wreserved-identifier", *COMMON_FLAGS]
    if not command or re.search(r" -m\w", command):
        return flags  # Perhaps for another instruction set.
    return [*flags, "-include-pch", str(build / ("tidy-tests.pch" if source.parts[0] == "tests" else "tidy-src.pch"))]


def record_of(source: Path, command: str) -> Path:
    digest = hashlib.sha256((CLANG_TIDY + command.replace(str(Path.cwd()), "")).encode())
    for path in sorted(inputs_of(source)):
        digest.update(bytes(path) + path.read_bytes())
    return PASSES / digest.hexdigest()


def check(source: Path, command: str, build: Path) -> bool:
    record = record_of(source, command)
    flags = [f"--extra-arg={flag}" for flag in extra_flags(source, command, build)]
    arguments = [CLANG_TIDY, "--quiet", f"-p={build}", *flags, str(source)]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"FAILED {source}\n{result.stdout}" if result.returncode else f"ok {source}", flush=True)
    if result.returncode == 0:
        record.touch()
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    changed = changed_files()
    sources = [path for path in project_files() if path.suffix == ".cpp" and inputs_of(path) & changed]
    # For any other file that this build leaves out, clang-tidy borrows the flags of a neighbour.
    for source in [path for path in sources if "cuda" in path.parts and path.resolve() not in commands]:
        print(f"not checked without CUDA=1: {source}")
        sources.remove(source)
    sources = [path for path in sources if path.stem != "macos"]  # This system lacks its headers.
    PASSES.mkdir(parents=True, exist_ok=True)
    unchecked = [source for source in sources if not record_of(source, commands.get(source.resolve(), "")).exists()]
    if unchecked:
        precompile(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda source: check(source, commands.get(source.resolve(), ""), build), unchecked))
    print(f"clang-tidy: {len(sources) - passed.count(False)} of {len(sources)} changed files pass")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
