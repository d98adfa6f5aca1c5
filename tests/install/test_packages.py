import configparser
import os
import plistlib
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.support.chat_client import ask
from tests.support.command import Sluice
from tests.support.paths import ROOT
from tests.support.pdf_files import pdf
from tests.support.server import Server

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
VERSION = re.search(r"project\(sluice VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def check_command(program, folder):
    installed = Sluice(program, folder)
    assert installed.run("--version").stdout == f"sluice {VERSION}\n"
    assert installed.json("chat", "demo", "--temperature", 0, FRANCE)["text"] == PARIS
    (folder / "a.pdf").write_bytes(pdf("Total: 12"))
    assert installed.json("generate", "demo", "--file", "a.pdf", "--tokens", 1)["prompt_tokens"] > 10


def test_cmake_install(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/sluice")
    check_command(tmp_path / "link", tmp_path)
    assert list(prefix.glob("share/doc/sluice/pdfium-licenses/**/pdfium.txt"))


def test_a_program_without_its_demo_does_not_use_the_checkouts(prefix, tmp_path):
    alone = Path(shutil.copy(prefix / "bin/sluice", tmp_path))
    assert "share/sluice/demo is missing" in Sluice(alone, tmp_path).error("info", "demo")


def test_the_example_builds_with_pkg_config(compile_c, run):
    assert run(compile_c("examples/chat.c"), "demo", FRANCE) == f"{PARIS}\n"


def test_the_installed_example_builds_with_cmake(prefix, run, tmp_path):
    run("cmake", "-S", prefix / "share/doc/sluice/examples", "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "chat", "demo", FRANCE) == f"{PARIS}\n"


def test_deb(binary, run, compile_c, tmp_path):
    run("cpack", "--config", binary.parent / "CPackConfig.cmake", "-B", tmp_path)
    [deb] = tmp_path.glob(f"sluice_{VERSION}_*.deb")
    needed = set(re.findall(r"\blib[a-z]+", run("dpkg-deb", "--field", deb, "Depends")))
    assert {"libcurl", "libedit", "liburing", "libzstd", "libgif", "libtiff", "libavif", "libheif"} <= needed
    assert "Inst sluice" in run("apt-get", "install", "--simulate", "--reinstall", deb)
    run("dpkg-deb", "--extract", deb, tmp_path / "root")
    check_command(tmp_path / "root/usr/bin/sluice", tmp_path)
    [library] = tmp_path.glob("root/usr/lib*/**/libsluice.so")
    assert run(compile_c("examples/chat.c", library.parent), "demo", FRANCE) == f"{PARIS}\n"


def test_wheel_from_a_git_url(binary, run, tmp_path):
    """Builds the last commit. With the same compiler and relative paths, ccache has all of it from the main build."""
    compiler = re.search(r"CMAKE_CXX_COMPILER:\w+=(.*)", (binary.parent / "CMakeCache.txt").read_text())[1]
    same_build = {"CXX": compiler, "TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path}
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}", **same_build)
    [wheel] = tmp_path.glob(f"sluice-{VERSION}-py3-none-linux_*.whl")
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-index", wheel)

    check_command(venv / "bin/sluice", tmp_path)
    assert (venv / "share/man/man1/sluice.1").is_file()
    script = tmp_path / "script.py"
    script.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1])
    assert PARIS in run(venv / "bin/python", script)
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", venv / "bin/python", script)


@dataclass(frozen=True)
class Service(Sluice):
    """Starts as a service manager would: by its file's command, and with only its file's variables."""

    command: tuple[str, ...] = ()

    def command_line(self, *_):
        return list(self.command)

    def environment(self):
        return dict(self.variables)


def check_service(command, variables, folder):
    with Server(replace(Service(Path(), folder), command=command, variables=variables.items()), "demo") as server:
        assert ask(server, FRANCE, temperature=0)["choices"][0]["message"]["content"] == PARIS


def test_systemd_unit(prefix, run, tmp_path):
    text = (prefix / "lib/systemd/system/sluice.service").read_text()
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(text.replace("%S", str(tmp_path)))
    variables = dict(word.split("=", 1) for word in shlex.split(unit["Service"]["Environment"]))
    # systemd splits these two kinds of variable into words as a shell does, if the first holds no space.
    command = ("/bin/sh", "-c", f"exec {unit['Service']['ExecStart']}")
    check_service(command, variables | {"PATH": str(prefix / "bin"), "SLUICE_OPTIONS": "--port 0"}, tmp_path)
    assert (tmp_path / unit["Service"]["StateDirectory"] / "prefix-cache").is_dir()

    if not shutil.which("systemd-analyze"):
        pytest.skip("the command works, but there is no systemd to check the rest")
    (tmp_path / "sluice.service").write_text(text.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    # It only warns of a key that it does not know.
    verify = f"systemd-analyze verify {tmp_path}/sluice.service 2>&1"
    assert "sluice" not in run("sh", "-c", verify, MANPATH=prefix / "share/man")


def test_launchd_plist(prefix, tmp_path):
    job = plistlib.loads((prefix / "share/sluice/sluice.plist").read_bytes())
    (tmp_path / "Library/Logs").mkdir(parents=True)
    variables = job["EnvironmentVariables"] | {"HOME": str(tmp_path), "SLUICE_OPTIONS": "--port 0"}
    variables["PATH"] = f"{prefix / 'bin'}{os.pathsep}{variables['PATH']}"
    check_service(job["ProgramArguments"], variables, tmp_path)
    assert "Running demo" in (tmp_path / "Library/Logs/sluice.log").read_text()
