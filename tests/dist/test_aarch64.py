"""Under qemu, with glibc 2.28."""

import shlex
import shutil

import pytest

from tests.dist.checks import check_answer, check_images, check_pdf, check_pull
from tests.dist.systems import DIST, Isolated, unpack

TARGET = DIST / "aarch64/tools/aarch64-conda-linux-gnu"


def emulate(program, launcher, libraries, cpu="cortex-a76"):
    qemu = ("qemu-aarch64", "-cpu", cpu, "-L", TARGET / "sysroot", "-E", f"LD_LIBRARY_PATH={libraries}", program)
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} "$@"\n')
    launcher.chmod(0o755)
    return launcher


@pytest.fixture(scope="session")
def unwinder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unwinder")
    shutil.copy(next(TARGET.parent.glob("**/*aarch64*/**/libgcc_s.so.1")), folder)
    return folder


@pytest.fixture(scope="session")
def archive(unwinder, tmp_path_factory):
    folder = unpack("aarch64", tmp_path_factory.mktemp("archive"))
    # qemu does not follow a program into its children.
    helper = folder / "libexec/sluice/sluice-pdf"
    emulate(helper.rename(helper.with_suffix(".arm64")), helper, unwinder)
    return folder


@pytest.fixture
def sluice(archive, unwinder, tmp_path):
    return Isolated(emulate(archive / "bin/sluice", tmp_path / "sluice", unwinder), tmp_path)


def test_the_archive_answers_with_neon(sluice):
    assert "CPU (neon" in sluice.run("info", "demo").stdout
    check_answer(sluice)


def test_a_core_without_dot_products_answers_too(archive, unwinder, tmp_path):
    check_answer(Isolated(emulate(archive / "bin/sluice", tmp_path / "sluice", unwinder, "cortex-a72"), tmp_path))


def test_the_archive_reads_files(sluice, seeing):
    check_pdf(sluice)
    check_images(sluice, seeing)


def test_the_archive_pulls_over_tls(sluice, hub):
    check_pull(sluice.with_environment(SSL_CERT_FILE=hub.certificate), hub)
