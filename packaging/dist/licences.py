"""Collects the licence of everything that a release carries, from the packages that it came in."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

# The sources of these go out with each release.
LGPL_LIBRARIES = ("libde265", "libheif")
# Debian's copyright files and GCC's exception refer to these, and Mozilla's certificates are under the last.
COMMON_LICENCES = ("Apache-2.0", "GPL-2", "GPL-3", "LGPL-2.1", "LGPL-3", "MPL-2.0")
LICENCE_FILE = re.compile(r"(LICEN[CS]E|COPYING)(\.\w+)?|README\.ijg|RUNTIME\.LIBRARY\.EXCEPTION")

PREFACE = """\
Sluice is under the Apache License 2.0. This release also carries the software below, each under the licence in the
folder of its name. Texts that those refer to are in common/.

libheif and libde265 are under the LGPL 3. They are the files lib/sluice/libheif-* and lib/sluice/libde265-*,
which you may replace with your own builds. Their sources and the script that builds them are in {sources},
which is published with this release.

This software is based in part on the work of the Independent JPEG Group.
The certificates in share/sluice/certificates are Mozilla's, under the Mozilla Public License 2.0.

"""


@dataclass(frozen=True)
class Component:
    name: str
    origin: str
    texts: list[Path]


def conda_components(prefix: Path, wanted: str = "", files: frozenset[Path] = frozenset()) -> list[Component]:
    """The packages whose name matches `wanted`, or that hold one of the files."""
    components = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        held = [prefix / file for file in package["files"]]
        if not re.fullmatch(wanted, package["name"]) and files.isdisjoint(held):
            continue
        if "GPL" in package["license"] and "GCC-exception" not in package["license"]:
            raise SystemExit(f"A release cannot carry {package['name']}, which is under {package['license']}.")
        texts = [path for path in Path(package["link"]["source"]).glob("info/licenses/**/*") if path.is_file()]
        texts += [path for path in held if LICENCE_FILE.fullmatch(path.name)]
        components.append(Component(package["name"], f"{package['version']}, from conda-forge", texts))
    return components


def source_components(sources: Path) -> list[Component]:
    components = []
    for description in sorted(sources.glob("*/*.dsc")):
        name, version = description.stem.split("_")
        tree = description.parent / "tree"
        texts = [path for path in tree.iterdir() if LICENCE_FILE.fullmatch(path.name)]
        components.append(Component(name, f"{version}, from Debian's sources", [*texts, tree / "debian/copyright"]))
    return components


def write_licences(work: Path, libraries: list[Path], documents: Path, sources_archive: str) -> None:
    """Fills documents/licenses, and moves there what `cmake --install` wrote."""
    installed = [*documents.glob("NOTICE.*"), documents / "pdfium-licenses"]
    pdfium = [path for path in installed[-1].rglob("*") if path.is_file()]
    components = [
        *conda_components(work / "root/usr", "ca-certificates", frozenset(libraries)),
        *conda_components(work / "headers", "(?!libboost-devel).*"),
        *conda_components(work / "tools", "gcc_impl_.*|cuda-cudart-static"),
        *source_components(work / "sources"),
        *(
            Component(name, "in the chat page, from Debian", [documents / f"NOTICE.{name}"])
            for name in ("highlight.js", "katex", "marked")
        ),
        Component("pdfium", "and what it holds, from pypdfium2", pdfium),
        Component("ggml", "the codebooks of GGUF's IQ types", [documents / "NOTICE.ggml"]),
        Component("demo", "the model", [documents / "NOTICE.demo"]),
    ]
    common = Component("common", "", [Path("/usr/share/common-licenses", name) for name in COMMON_LICENCES])
    for component in (*components, common):
        if not component.texts:
            raise SystemExit(f"The licence of {component.name} is missing.")
        folder = documents / "licenses" / component.name
        folder.mkdir(parents=True)
        for text in component.texts:
            copy = folder / text.name
            shutil.copyfile(text, folder / f"{text.parent.name}-{text.name}" if copy.exists() else copy)
    lines = sorted(f"{component.name:28}{component.origin}\n" for component in components)
    (documents / "licenses/README").write_text(PREFACE.format(sources=sources_archive) + "".join(lines))
    shutil.rmtree(installed.pop())
    for notice in installed:
        notice.unlink()
