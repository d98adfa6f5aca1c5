"""`sluice doctor` on this machine. tests/cli has its findings for other machines."""

import json
import os
import platform
import shutil
from pathlib import Path

import pytest

MIB = 1 << 20


def ids_of(report):
    return {finding["id"] for finding in report["findings"]}


def with_faults(sluice, **variables):
    library = sluice.binary.with_name("libfaults.so")
    return sluice.with_environment(LD_PRELOAD=library, ASAN_OPTIONS="verify_asan_link_order=0", **variables)


def test_it_agrees_with_the_system_and_the_other_commands(sluice):
    before = set(sluice.folder.iterdir())
    report = sluice.json("doctor")
    assert set(sluice.folder.iterdir()) - before <= {sluice.folder / "home"}
    assert sluice.run("--version").stdout == f"sluice {report['version']}\n"
    assert report["system"]["kernel"] == f"Linux {platform.release()}"
    assert report["memory"]["total_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert report["store"]["free_bytes"] == pytest.approx(shutil.disk_usage(sluice.folder).free, rel=0.2)
    assert report["store"]["read_bytes_per_second"] > 0
    devices = sluice.json("devices")
    assert report["gpus"]["devices"][1:] == devices["devices"][1:]
    assert report["gpus"]["unavailable"] == devices["unavailable"]
    assert devices["devices"][0]["name"].startswith("CPU ({instruction_set}, {threads} ".format(**report["processor"]))


def test_the_budget_is_the_planners(sluice, tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 16777216 kB\nMemAvailable: 1048576 kB\n")
    squeezed = with_faults(sluice, FAULT_MEMINFO=tmp_path / "meminfo")
    report = squeezed.json("doctor")
    assert report["memory"]["available_bytes"] == 1024 * MIB
    planned = squeezed.json("info", "demo", "--device", "cpu")["plan"]["memory_bytes"]
    assert report["memory"]["budget_bytes"] == pytest.approx(planned, abs=64 * MIB)
    assert {"memory-in-use", "memory-small"} <= ids_of(report)


def test_the_config_file_sets_the_budget_and_the_threads(sluice):
    sluice.write_config('[options]\nmemory = "1G"\nthreads = 1\n')
    report = sluice.json("doctor")
    assert (report["memory"]["budget_bytes"], report["processor"]["threads"]) == (1024 * MIB, 1)
    [small] = (finding for finding in report["findings"] if finding["id"] == "memory-small")
    assert "config.toml" in small["way_out"]


@pytest.mark.parametrize("form", [(), ("--json",)], ids=["text", "json"])
def test_it_shows_no_secret_and_no_user_name(sluice, form):
    sluice.write_config('api_key = "hunter2\n')
    secretive = sluice.with_environment(
        HOME=sluice.folder,
        HF_HOME=sluice.folder,
        HF_TOKEN="hf_hunter2",
        SLUICE_API_KEY="hunter2",
        HF_ENDPOINT="http://me:hunter2@127.0.0.1",
        https_proxy="http://me:hunter2@127.0.0.1",
    )
    output = secretive.run("doctor", *form)
    assert "hunter2" not in output.stdout + output.stderr
    assert str(sluice.folder) not in output.stdout
    assert "HF_TOKEN" in output.stdout
    assert "~/config/sluice/config.toml has an error" in output.stdout
    assert "not valid TOML" in sluice.attempt("info", "demo").stderr


def test_it_goes_on_past_a_broken_set_up(sluice, tmp_path):
    (tmp_path / "file").touch()
    report = sluice.with_environment(SLUICE_HOME=tmp_path / "file", SLUICE_ISA="mmx", SLUICE_IO="pool").json("doctor")
    assert {"store-unwritable", "isa-variable", "no-io-uring"} <= ids_of(report)
    homeless = sluice.with_environment(SLUICE_HOME="", XDG_DATA_HOME="", HOME="")
    assert "HOME is not set" in homeless.run("doctor").stdout


def test_a_disk_that_fills_up_has_no_speed_and_keeps_no_file(sluice, tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    (tmp_path / "log").touch()
    full = with_faults(sluice, FAULT="full", FAULT_PATH=store / ".disk-speed", FAULT_LOG=tmp_path / "log")
    assert full.with_environment(SLUICE_HOME=store).json("doctor")["store"]["read_bytes_per_second"] is None
    assert not list(store.glob(".*"))


@pytest.fixture
def cgroup():
    """A new memory cgroup within this process's own, limited to 400 MiB. Yields the file with the limit."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_version_1 = "memory" in groups
    own = "/sys/fs/cgroup/memory" + groups["memory"] if is_version_1 else "/sys/fs/cgroup" + groups.get("", "")
    limit = Path(own, f"sluice-test-{os.getpid()}", "memory.limit_in_bytes" if is_version_1 else "memory.max")
    try:
        limit.parent.mkdir()
    except OSError:
        pytest.skip("this user cannot create a cgroup")
    try:
        if not limit.exists():
            pytest.skip("a new cgroup gets no memory controller here")
        limit.write_text(str(400 * MIB))
        yield limit
    finally:
        limit.parent.rmdir()


def test_a_real_cgroup_sets_the_budget_though_it_is_full_of_page_cache(sluice, cgroup):
    # The shell joins the group, and fills it by reading a file with holes.
    script = 'echo $$ > "$0" && truncate -s 500M holes && cat holes > /dev/null && exec "$@"'
    launcher = ("sh", "-c", script, str(cgroup.with_name("cgroup.procs")))
    report = json.loads(sluice.run("doctor", "--json", launcher=launcher).stdout)
    assert report["memory"]["cgroup"] == {"file": str(cgroup), "limit_bytes": 400 * MIB}
    assert 300 * MIB < report["memory"]["available_bytes"] < 400 * MIB
    assert 150 * MIB < report["memory"]["budget_bytes"] < 250 * MIB
    assert "memory-cgroup" in ids_of(report)
