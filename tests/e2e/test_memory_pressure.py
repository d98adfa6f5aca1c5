"""An automatic budget gives way to other programs. The system's figure is dictated through tests/faults/faults.cpp."""

import shutil

import pytest

from tests.support.paths import DEMO_CHECKPOINT
from tests.support.server import Server

MIB = 1 << 20


@pytest.fixture
def set_available(tmp_path):
    def write(mebibytes):
        (tmp_path / "next").write_text(f"MemAvailable: {mebibytes * 1024} kB\n")
        (tmp_path / "next").replace(tmp_path / "meminfo")

    write(2048)
    return write


@pytest.fixture
def squeezed(sluice, set_available, tmp_path):
    return sluice.with_environment(
        LD_PRELOAD=sluice.binary.with_name("libfaults.so"),
        ASAN_OPTIONS="verify_asan_link_order=0",
        FAULT_MEMINFO=tmp_path / "meminfo",
    )


def choice(server):
    request = {"prompt": list(range(200)), "max_tokens": 8, "temperature": 0, "logprobs": 2}
    return server.post("/v1/completions", request).json()["choices"][0]


def test_the_cache_shrinks_and_grows_back(squeezed, set_available, checkpoint_copy):
    model = checkpoint_copy("bulky")
    shutil.copy(DEMO_CHECKPOINT / "tokenizer.json", model)
    with Server(squeezed, model) as server:
        expected = choice(server)
        roomy = server.status()

        set_available(0)
        tight = server.wait_until(lambda status: status["experts"]["slots"] < roomy["experts"]["slots"] / 8)
        assert tight["memory_actual"]["current_bytes"] < roomy["memory_actual"]["current_bytes"] - 64 * MIB
        assert choice(server) == expected
        assert server.status()["experts"]["slots"] < roomy["experts"]["slots"] / 8

        set_available(2048)
        server.wait_until(lambda status: status["experts"]["slots"] == roomy["experts"]["slots"])
        assert choice(server) == expected
