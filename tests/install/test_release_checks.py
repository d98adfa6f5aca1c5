"""What makes `make dist` fail when a binary would not start on a user's system."""

import runpy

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
