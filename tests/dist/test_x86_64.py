import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.dist.checks import FRANCE, PARIS, check_answer, check_images, check_pdf, check_pull
from tests.dist.systems import DIST, VERSION, System, debian_13, unpack
from tests.support.paths import ROOT
from tests.support.terminal import Terminal

CERTIFICATE_FILES = {
    "debian-and-arch": "/etc/ssl/certs/ca-certificates.crt",
    "fedora-and-rhel": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "suse": "/etc/ssl/ca-bundle.pem",
}
INSTALL = "apt-get update -qq && apt-get install -qq -y --no-install-recommends"


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    return unpack("x86_64", tmp_path_factory.mktemp("archive"))


@pytest.fixture
def debian(tmp_path, tmp_path_factory):
    return System(debian_13(), tmp_path_factory.getbasetemp(), tmp_path)


@pytest.fixture
def sluice(debian, archive):
    (debian.folder / "link").symlink_to(archive / "bin/sluice")
    return debian.program(debian.folder / "link")


def as_on_this_network(system, program):
    """Passes on this machine's mirrors, proxies and certificates."""
    variables = {name: value for name, value in os.environ.items() if re.search(r"(?i)^HF_HUB_|_proxy$|_URL$", name)}
    if certificates := os.environ.get("SSL_CERT_FILE"):
        copy = shutil.copy(certificates, system.folder / "certificates.pem")
        variables |= {"SSL_CERT_FILE": copy, "PIP_CERT": copy}
    return program.with_environment(**variables)


def shell(system):
    return as_on_this_network(system, system.program("sh")).with_environment(DEBIAN_FRONTEND="noninteractive")


def test_the_archive_answers_and_reads_files(sluice, seeing):
    check_answer(sluice)
    check_pdf(sluice)
    check_images(sluice, seeing)


def test_the_archive_runs_on_glibc_2_28_alone(archive, seeing, tmp_path, tmp_path_factory):
    tools = DIST / "x86_64/tools"
    system = System(tools / "x86_64-conda-linux-gnu/sysroot", tmp_path_factory.getbasetemp(), tmp_path)
    assert list(system.image.glob("**/libc-2.28.so"))
    (tmp_path / "unwinder").mkdir()
    shutil.copy(tools / "lib/libgcc_s.so.1", tmp_path / "unwinder")
    sluice = system.program(archive / "bin/sluice").with_environment(LD_LIBRARY_PATH=tmp_path / "unwinder", TMPDIR=".")
    check_answer(sluice)
    check_pdf(sluice)
    check_images(sluice, seeing)


@pytest.mark.parametrize(("device", "missing"), [("cuda", "NVIDIA driver"), ("vulkan", "loader is not installed")])
def test_each_back_end_is_there_and_names_its_driver(sluice, device, missing):
    assert missing in sluice.error("generate", "demo", "--prompt", "Hello", "--device", device)


@pytest.mark.parametrize("folder", ["/usr/share/terminfo", "/etc/terminfo"])
def test_the_line_editor_finds_the_systems_terminals(debian, sluice, folder):
    debian.write(f"{folder}/m/made-up", (debian.image / "usr/share/terminfo/x/xterm").read_bytes())
    terminal = Terminal(sluice.with_environment(TERM="made-up"), "chat", "demo", "--temperature", 0)
    try:
        terminal.wait_for_prompt()
        assert PARIS in terminal.enter(FRANCE)
        assert "dumb" not in terminal.text
    finally:
        terminal.close()


@pytest.mark.parametrize("system", CERTIFICATE_FILES)
def test_tls_trusts_the_systems_certificates(debian, sluice, hub, system):
    debian.write(CERTIFICATE_FILES[system], hub.certificate.read_bytes())
    check_pull(sluice, hub)


def test_tls_trusts_the_file_that_a_variable_names(sluice, hub):
    check_pull(sluice.with_environment(SSL_CERT_FILE=hub.certificate), hub)


def test_tls_uses_the_archives_certificates_only_on_a_system_without_any(debian, archive, hub):
    copy = shutil.copytree(archive, debian.folder / "copy")
    bundled = copy / "share/sluice/certificates/cacert.pem"
    mozillas = bundled.read_bytes()
    assert b"ISRG Root X1" in mozillas
    sluice = debian.program(copy / "bin/sluice").with_environment(HF_ENDPOINT=hub.url)
    assert "self-signed certificate" in sluice.error("pull", "test/demo")

    bundled.write_bytes(mozillas + hub.certificate.read_bytes())
    check_pull(sluice, hub)
    debian.write(CERTIFICATE_FILES["suse"], mozillas)
    assert "self-signed certificate" in sluice.error("pull", "test/demo", "--force")


def test_a_real_model_from_the_hub(debian, sluice):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    as_on_this_network(debian, sluice).run("pull", model)
    assert "Paris" in sluice.json("chat", model, "--temperature", 0, "--tokens", 20, FRANCE)["text"]


def test_a_c_program_links_with_the_archive(debian, archive):
    folder = archive / "lib"
    link = ["-I", archive / "include", "-L", folder, "-lsluice", f"-Wl,-rpath,{folder}"]
    subprocess.run(
        ["cc", archive / "share/doc/sluice/examples/chat.c", *link, "-o", debian.folder / "chat"], check=True
    )
    assert debian.program(debian.folder / "chat").run("demo", FRANCE).stdout == f"{PARIS}\n"


def test_the_archive_has_manuals_and_licences(archive):
    assert (archive / "share/man/man1/sluice.1").is_file()
    assert (archive / "share/bash-completion/completions/sluice.bash").is_file()
    licences = archive / "share/doc/sluice/licenses"
    for name, words in {
        "libheif": "LESSER GENERAL PUBLIC LICENSE",
        "libde265": "LESSER GENERAL PUBLIC LICENSE",
        "cuda-cudart-static": "NVIDIA",
        "pdfium": "PDFium Authors",
        "openssl": "Apache License",
        "pcre2": "University of Cambridge",
        "katex": "Khan Academy",
        "toml11": "MIT License",
    }.items():
        assert any(words in text.read_text(errors="replace") for text in (licences / name).iterdir()), name
    assert not [path for path in archive.glob("lib/sluice/*") if re.search("x26[45]|jbig", path.name)]


def test_no_binary_reads_from_where_it_was_built(archive):
    """Whoever can create that folder on a user's machine could otherwise put code there."""
    for binary in (archive / "bin/sluice", *archive.glob("libexec/sluice/*"), *archive.glob("lib/**/*.so*")):
        # Headers are only named, in the messages of assertions.
        assert not re.findall(rb"build-dist/x86_64/root/(?!usr/include/)[^\0]*", binary.read_bytes()), binary


def test_the_wheel(debian, hub, seeing):
    wheel = Path(shutil.copy(DIST / f"sluice-{VERSION}-py3-none-manylinux_2_28_x86_64.whl", debian.folder))
    shell(debian).run("-c", f"{INSTALL} python3-venv && python3 -m venv /venv && /venv/bin/pip install {wheel.name}")
    sluice = debian.program("/venv/bin/sluice")
    check_answer(sluice)
    check_pdf(sluice)
    check_images(sluice, seeing)
    debian.write(CERTIFICATE_FILES["debian-and-arch"], hub.certificate.read_bytes())
    check_pull(sluice, hub)

    # With Python's own OpenSSL in the process.
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1]
    python = debian.program("/venv/bin/python")
    assert PARIS in python.run("-c", "import ssl\n" + example.replace('"demo"', '"test/demo"')).stdout
    assert list((debian.folder / "changes/venv").glob("lib/*/site-packages/sluice-*/licenses/libheif/COPYING"))


def test_pip_from_git_names_the_one_command_that_it_needs(debian):
    """Builds the last commit. The copy is whole, because git fetches without end when pip clones a shallow one."""
    subprocess.run(["git", "clone", "--quiet", ROOT, debian.folder / "sluice"], check=True)
    pip = ("-c", f"/venv/bin/pip install git+file://{debian.folder}/sluice")
    shell(debian).run("-c", f"{INSTALL} g++ git python3-venv && python3 -m venv /venv")
    refusal = shell(debian).attempt(*pip)
    assert refusal.status != 0
    [command] = re.findall(r"^ *(apt-get update && apt-get install .*)$", refusal.stderr, re.MULTILINE)
    assert "Building CXX" not in refusal.stderr

    shell(debian).run("-c", command)
    # Without optimisation, it takes half as long.
    shell(debian).with_environment(SKBUILD_CMAKE_BUILD_TYPE="None").run(*pip)
    check_answer(debian.program("/venv/bin/sluice"))
    check_pdf(debian.program("/venv/bin/sluice"))
