"""Throw-away systems to try a release in. Entering one needs root."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import Sluice
from tests.support.paths import ROOT

DIST = ROOT / "build-dist"
VERSION = re.search(r"project\(sluice VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Isolated(Sluice):
    """Inherits no variable, and so none that names certificates or libraries."""

    def environment(self) -> dict[str, str]:
        return {"PATH": PATH, "HOME": str(self.folder), "LANG": "C.UTF-8"} | dict(self.variables)


def unpack(architecture: str, folder: Path) -> Path:
    name = f"sluice-{VERSION}-linux-{architecture}"
    subprocess.run(["tar", "-xf", DIST / f"{name}.tar.xz", "-C", folder], check=True)
    return (folder / name).rename(folder / "moved elsewhere")


def debian_13() -> Path:
    root = DIST / "debian-13"
    if not root.exists():
        partial = root.with_suffix(".partial")
        subprocess.run(["/usr/sbin/debootstrap", "--variant=minbase", "trixie", partial], check=True)
        partial.rename(root)
    return root


@dataclass(frozen=True)
class System:
    """Sees `image` as its root, and `shared` where it is here. What it writes goes to `folder`/changes."""

    image: Path
    shared: Path
    folder: Path

    def write(self, path: str | Path, content: bytes) -> None:
        file = self.folder / "changes" / Path(path).relative_to("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)

    def program(self, path: str | Path) -> Isolated:
        for name in ("changes", "overlay", "root"):
            (self.folder / name).mkdir(exist_ok=True)
        shared, inside = shlex.quote(str(self.shared)), shlex.quote(f"root{self.shared}")
        # The mounts are in a namespace of the command's own, and end with it.
        launcher = self.folder / f"inside-{Path(path).name}"
        launcher.write_text(f"""#!/usr/bin/env -S unshare --mount sh -e
mount -t overlay overlay -o lowerdir={shlex.quote(str(self.image))},upperdir=changes,workdir=overlay root
for folder in dev proc sys; do mkdir -p root/$folder && mount --rbind /$folder root/$folder; done
mkdir -p {inside} && mount --bind {shared} {inside}
exec unshare --root=root --wd="$PWD" {shlex.quote(str(path))} "$@"
""")
        launcher.chmod(0o755)
        return Isolated(launcher, self.folder)
