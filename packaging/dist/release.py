"""Turns the build in a folder of build.sh into the release's files, beside that folder: release.py FOLDER"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

from binaries import Bundler, faults_of, output_of
from licences import LGPL_LIBRARIES, write_licences

SCRIPTS = Path(__file__).resolve().parent
ROOT = SCRIPTS.parents[1]
WHEEL_TAG = "manylinux_2_28_x86_64"


def stage(work: Path, tree: Path, sources_archive: str) -> None:
    output_of("cmake", "--install", work / "build", "--prefix", tree)
    if not (tree / "libexec/sluice/libpdfium.so").exists():
        raise SystemExit("PDFium could not be downloaded, and a release must read PDFs.")
    prefix, tools = work / "root/usr", work / "tools/bin"
    libraries = Bundler(prefix / "lib", tools / "patchelf", tools / f"{work.name}-conda-linux-gnu-strip").bundle(tree)
    if faults := faults_of(tree):
        raise SystemExit("\n".join(faults))
    (tree / "share/sluice/certificates").mkdir()
    shutil.copyfile(prefix / "ssl/cacert.pem", tree / "share/sluice/certificates/cacert.pem")
    write_licences(work, libraries, tree / "share/doc/sluice", sources_archive)


def write_archive(tree: Path, archive: Path) -> None:
    # The dictionary is long enough to find the program's code again in the library.
    packer = "--use-compress-program=xz --threads=1 --lzma2=preset=3,dict=64MiB"
    plain = ("--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go-w,a+rX")
    output_of("tar", "--create", "--file", archive, packer, *plain, "--directory", tree.parent, tree.name)


def write_sources(work: Path, archive: Path) -> None:
    files = [file for name in LGPL_LIBRARIES for file in sorted(work.glob(f"sources/{name}/{name}_*"))]
    with tarfile.open(archive, "w") as packed:
        for file in (*files, *SCRIPTS.glob("*.sh"), *SCRIPTS.glob("*.cmake"), *SCRIPTS.glob("*.map")):
            packed.add(file, f"{archive.stem}/{file.name}")


def write_wheel(tree: Path, version: str, folder: Path) -> Path:
    """Adds the tree to a wheel of the Python package alone, in the places where `make wheel` puts it."""
    scratch, tool = tree.parent, (sys.executable, "-m")
    without_cmake = ("--config-settings=wheel.cmake=false", "--config-settings=wheel.platlib=true")
    tag = f"--config-settings=wheel.tags=py3-none-{WHEEL_TAG}"
    build_dir = f"--config-settings=build-dir={scratch / 'python'}"
    output_of(*tool, "pip", "wheel", "--quiet", "--wheel-dir", scratch, *without_cmake, tag, build_dir, ROOT)
    [bare] = scratch.glob("*.whl")
    output_of(*tool, "wheel", "unpack", "--dest", scratch, bare)

    name = f"sluice-{version}"
    unpacked = scratch / name
    for part in ("bin", "lib/sluice", "libexec", "share/sluice/demo", "share/sluice/certificates"):
        shutil.copytree(tree / part, unpacked / "sluice/native" / part)
    shutil.copy(tree / "lib/libsluice.so.0", unpacked / "sluice/native/lib")
    for part in ("man", "bash-completion", "fish", "zsh/site-functions"):
        shutil.copytree(tree / "share" / part, unpacked / f"{name}.data/data/share" / part)
    shutil.copytree(tree / "share/doc/sluice/licenses", unpacked / f"{name}.dist-info/licenses", dirs_exist_ok=True)
    output_of(*tool, "wheel", "pack", "--dest-dir", scratch, unpacked)

    verdict = json.loads(output_of(*tool, "auditwheel", "show", "--json", bare))
    if verdict["overall_tag"] != WHEEL_TAG:
        raise SystemExit(f"The wheel is tagged {WHEEL_TAG}, but auditwheel finds:\n{json.dumps(verdict, indent=2)}")
    return bare.replace(folder / bare.name)


def main() -> None:
    work = Path(sys.argv[1]).resolve()
    cache = (work / "build/CMakeCache.txt").read_text()
    version = cache.partition("CMAKE_PROJECT_VERSION:STATIC=")[2].split()[0]
    tree = work / f"stage/sluice-{version}-linux-{work.name}"
    files = [work.parent / f"{tree.name}.tar.xz", work.parent / f"{tree.name}-lgpl-sources.tar"]
    shutil.rmtree(tree.parent, ignore_errors=True)
    stage(work, tree, files[1].name)
    write_archive(tree, files[0])
    write_sources(work, files[1])
    if work.name == "x86_64":
        files.append(write_wheel(tree, version, work.parent))
    for file in files:
        print(f"{file} ({file.stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
