"""Gives an installed tree the libraries that it needs, and checks that it then needs only glibc."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

# glibc's own libraries, and the unwinder that it loads.
SYSTEM_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|libgcc_s|ld-linux-[\w-]+)\.so\.\d")
# The newest symbol versions that manylinux_2_28 allows of them.
NEWEST_VERSIONS = {"GLIBC": (2, 28), "GCC": (7, 0, 0)}
LIBRARY_FOLDER = "lib/sluice"


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def binaries_in(tree: Path) -> list[Path]:
    files = (path for path in sorted(tree.rglob("*")) if path.is_file() and not path.is_symlink())
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def needed_libraries(binary: Path) -> list[str]:
    """Apart from the system's."""
    names = re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", binary))
    return [name for name in names if not SYSTEM_LIBRARY.fullmatch(name)]


def private_name(library: str) -> str:
    """Under its usual name, the loader would give our copy to a GPU's driver, or Python's copy to us."""
    return library.replace(".so", "-sluice.so", 1)


@dataclass(frozen=True)
class Bundler:
    libraries: Path
    patchelf: Path
    strip: Path

    def bundle(self, tree: Path) -> list[Path]:
        """Returns the files that it took from `libraries`."""
        folder = tree / LIBRARY_FOLDER
        folder.mkdir()
        taken, waiting = [], binaries_in(tree)
        while waiting:
            binary = waiting.pop()
            output_of(self.strip, "--strip-unneeded", binary)
            for name in needed_libraries(binary):
                source, copy = self.libraries / name, folder / private_name(name)
                if not source.exists():
                    continue  # faults_of() reports it.
                output_of(self.patchelf, "--replace-needed", name, copy.name, binary)
                if not copy.exists():
                    shutil.copy(source, copy)
                    waiting.append(copy)
                    taken.append(source.resolve())
            if binary.parent == folder:
                output_of(self.patchelf, "--set-soname", binary.name, binary)
            if needed_libraries(binary):
                output_of(self.patchelf, "--set-rpath", search_path(binary, tree), binary)
            else:
                output_of(self.patchelf, "--remove-rpath", binary)
        return taken


def search_path(binary: Path, tree: Path) -> str:
    return f"$ORIGIN/{os.path.relpath(tree / LIBRARY_FOLDER, binary.parent)}"


def faults_of(tree: Path) -> list[str]:
    """Why the tree would not run on a system that has only glibc 2.28."""
    faults = []
    for binary in binaries_in(tree):
        name = binary.relative_to(tree)
        for library in needed_libraries(binary):
            if not (tree / LIBRARY_FOLDER / library).is_file():
                faults.append(f"{name} needs {library}, which is not bundled")
        for folders in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", binary)):
            if folders != search_path(binary, tree):
                faults.append(f"{name} looks for libraries in {folders}")
        symbols = output_of("readelf", "--dyn-syms", "--wide", binary)
        # What is in libexec runs in a process of its own.
        if name.parts[0] != "libexec" and (found := re.search(r" \d+ (_Z\w+)", symbols)):
            faults.append(f"{name} exports C++ symbols, such as {found[1]}, which a driver could take for its own")
        _, _, needs = output_of("readelf", "--version-info", binary).partition("Version needs section")
        for family, version in re.findall(r"Name: (GLIBC|GCC)_(\S+)", needs):
            # A word, such as ABI_DT_RELR, names a feature of a later loader.
            if version[0].isalpha() or tuple(map(int, version.split("."))) > NEWEST_VERSIONS[family]:
                faults.append(f"{name} needs {family}_{version}, which a system with glibc 2.28 lacks")
    return faults
