"""A server fills its expert cache from what the last run used."""

import pytest

from tests.support.chat_client import ask

EXPERT_BYTES = 28672


def run_once(serve, *options):
    server = serve("demo", *options)
    ask(server, "Tell me a story.", temperature=0)
    read = server.status()["experts"]["disk_bytes_read"]
    assert server.stop() == 0
    return read


def test_the_next_run_misses_nothing(serve):
    read = run_once(serve)
    server = serve("demo")
    server.wait_until(lambda status: status["experts"]["disk_bytes_read"] == read)
    ask(server, "Tell me a story.", temperature=0)
    experts = server.status()["experts"]
    assert experts["misses"] == 0 < experts["hits"]


def test_a_small_cache_is_filled_once(serve):
    run_once(serve)
    server = serve("demo", "--expert-cache", "1M")
    full = server.status()["experts"]["slots"] * EXPERT_BYTES
    assert (
        server.wait_until(lambda status: status["experts"]["disk_bytes_read"] >= full)["experts"]["disk_bytes_read"]
        == full
    )


@pytest.mark.parametrize("damage", [b"", b"sluice-expert-uses 1\n3\nx", b"sluice-expert-uses 2\n" + b"1\n" * 96])
def test_a_damaged_record_is_replaced(serve, sluice, damage):
    run_once(serve)
    [record] = (sluice.folder / "home/prefix-cache/expert-uses").iterdir()
    record.write_bytes(damage)
    run_once(serve)
    assert record.read_text().startswith("sluice-expert-uses 1\n")
    assert len(record.read_text().splitlines()) == 1 + 96
