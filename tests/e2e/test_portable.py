"""SLUICE_OS=posix: what Sluice does on a system whose own calls it does not know."""

import os

import pytest

from tests.support.chat_client import CHAT, ask, user
from tests.support.edits import file_contents
from tests.support.server import Server


@pytest.fixture
def portable(sluice):
    return sluice.with_environment(SLUICE_OS="posix")


def test_packs_and_logits_are_the_same(sluice, portable, checkpoint, tmp_path):
    sluice.run("pack", checkpoint("qwen3_5_moe"), "native")
    portable.run("pack", checkpoint("qwen3_5_moe"), "portable")
    assert file_contents(tmp_path / "native") == file_contents(tmp_path / "portable")
    run = ("native", range(40), "--device", "cpu", "--expert-cache", "128K", "--prefill", 20)
    assert portable.score(*run).differing_lines(sluice.score(*run)) == []


def test_a_pull_replaces_the_stored_model(online, hub, checkpoint):
    portable = online.with_environment(SLUICE_OS="posix")
    hub.publish("someone/tiny", checkpoint("qwen3_5_moe"))
    first = portable.json("pull", "someone/tiny")
    assert portable.json("pull", "someone/tiny", "--force", "--experts", 4)["bytes"] < first["bytes"]
    assert portable.json("verify", "someone/tiny")["intact"]


def test_demo_is_found_through_a_link_on_the_path(portable, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/linked").symlink_to(portable.binary)
    by_name = ["sh", "-c", 'shift; exec linked "$@"', "sh"]
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    assert "qwen3_5_moe" in portable.with_environment(PATH=path).run("info", "demo", launcher=by_name).stdout


def test_the_server_answers_keeps_its_state_and_stops(portable):
    for restarted in (False, True):
        with Server(portable, "demo", "--temperature", 0) as server:
            reply = ask(server, "What is the capital of France?")
            assert "Paris" in reply["choices"][0]["message"]["content"]
            assert (reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0) == restarted
            assert (
                server.status()["memory_plan"]["budget_bytes"]
                < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2
            )


def test_a_client_that_leaves_is_noticed(portable):
    with Server(portable, "demo") as server:
        connection = server.send("POST", CHAT, {"messages": user("Rule 1 is kept. " * 400)})
        server.wait_until(lambda status: status["requests"]["submitted"])
        connection.close()
        ended = server.wait_until(lambda status: status["requests"]["cancelled"] + status["requests"]["completed"])
        assert ended["requests"]["cancelled"] == 1
