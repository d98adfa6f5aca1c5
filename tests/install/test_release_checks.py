"""What stops `make dist` when a binary would not start on a user's system, and pip when packages are missing."""

import os
import re
import runpy
import subprocess

import pytest

from tests.support.paths import ROOT

faults_of = runpy.run_path(str(ROOT / "packaging/dist/binaries.py"))["faults_of"]


@pytest.fixture
def faults_with(run, tmp_path):
    def build(call, *options):
        (tmp_path / "a.c").write_text(f"int {call}(); int f() {{ return {call}(); }}")
        run("cc", "-shared", "-fPIC", tmp_path / "a.c", *options, "-o", tmp_path / "a.so")
        return faults_of(tmp_path)

    return build


def test_a_function_of_glibc_2_28_passes(faults_with):
    assert faults_with("statx") == []


def test_a_later_function_fails(faults_with):
    assert faults_with("gettid") == ["a.so needs GLIBC_2.30, which a system with glibc 2.28 lacks"]


def test_a_library_that_is_not_bundled_fails(faults_with):
    assert faults_with("zlibCompileFlags", "-lz") == ["a.so needs libz.so.1, which is not bundled"]


def test_an_exported_cxx_symbol_fails(faults_with):
    [fault] = faults_with("statx", "-Df=_Z1fv")
    assert "exports C++ symbols, such as _Z1fv" in fault


def test_a_search_outside_the_tree_fails(faults_with):
    assert faults_with("statx", "-Wl,-rpath,/tmp/build") == ["a.so looks for libraries in /tmp/build"]


def test_pips_configuration_stops_with_one_command_for_all_missing_packages(tmp_path):
    hidden = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "SETUP": "1"}
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-DSKBUILD=2"], env=hidden, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert re.search(r"apt-get install .*libfmt-dev .*libheif-dev", done.stderr)
    assert "compiler identification" not in done.stdout
