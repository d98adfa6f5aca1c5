"""A disk that fails, fills up or loses files, kill -9 at any point, and several processes on one home."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL

import pytest

from tests.support.chat_client import CHAT, ask, user
from tests.support.edits import file_contents
from tests.support.saved_chats import chat_files, saved_texts
from tests.support.server import Server

NAME = "someone/tiny"
TELL, ASK, RECALL = "My name is Rosalind.", "What is my name?", "Your name is Rosalind."
GREEDY = ("--threads", 1, "--device", "cpu", "--temperature", 0)
# So small that every token reads experts.
STREAMING = (*GREEDY, "--expert-cache", "128K", "--cache-disk", 0)


class Faults:
    """Steers tests/faults/faults.cpp."""

    def __init__(self, sluice):
        self.sluice = sluice
        self.log = sluice.folder / "faults.log"

    def causing(self, fault, path, after=0):
        self.log.write_bytes(b"")
        return self.sluice.with_environment(
            LD_PRELOAD=self.sluice.binary.with_name("libfaults.so"),
            ASAN_OPTIONS="verify_asan_link_order=0",
            SLUICE_IO="pool",
            FAULT=fault,
            FAULT_PATH=path,
            FAULT_AFTER=after,
            FAULT_LOG=self.log,
        )

    def calls(self):
        return self.log.stat().st_size

    def points(self, path, *command):
        """Runs the command. Of its changes to the disk, picks the first, the last and some in between."""
        self.causing("count", path).run(*command)
        total = self.calls()
        assert total >= 10
        return [n for n in range(total) if n < 3 or n >= total - 16 or n % (total // 6) == 0]


@pytest.fixture
def demo_copy(binary, tmp_path):
    return shutil.copytree(binary.parent / "share/sluice/demo", tmp_path / "model")


def answer(server):
    return ask(server, "Hello! Who are you?")["choices"][0]["message"]


@pytest.mark.parametrize("system", ["native", "posix"])
def test_short_and_interrupted_reads_change_nothing(sluice, demo_copy, system):
    faults = Faults(sluice.with_environment(SLUICE_OS=system))
    command = ("score", demo_copy, "--ids", sluice.ids_file(range(20)), "--json", "--device", "cpu")
    assert faults.causing("short", demo_copy).run(*command).stdout == sluice.run(*command).stdout
    assert faults.calls() > 1000


@pytest.mark.parametrize(("fault", "cause"), [("error", "Input/output error"), ("end", "is truncated")])
def test_a_read_that_fails_in_mid_answer_fails_only_that_request(sluice, demo_copy, fault, cause):
    faults = Faults(sluice)
    faulty = faults.causing(fault, demo_copy / "experts.bin", after=250)
    faults.log.unlink()
    with Server(faulty, demo_copy, *STREAMING) as server:
        expected = answer(server)
        faults.log.touch()
        events = server.post(CHAT, {"messages": user("Hello! Who are you?"), "stream": True}).events()
        *chunks, last = [data for _, data in events]
        assert any(set(chunk["choices"][0]["delta"]) & {"content", "reasoning_content"} for chunk in chunks[1:])
        assert "experts.bin" in last["error"]["message"]
        assert cause in last["error"]["message"]
        faults.log.unlink()
        assert answer(server) == expected
        assert server.status()["requests"]["failed"] == 1


def test_a_model_file_that_is_emptied_fails_requests_until_it_is_back(serve, demo_copy):
    server = serve(demo_copy, *STREAMING)
    expected, experts = answer(server), demo_copy / "experts.bin"
    content = experts.read_bytes()
    os.truncate(experts, 0)
    response = server.post(CHAT, {"messages": user(TELL)})
    assert response.status == 500
    assert "experts.bin is truncated" in response.text
    experts.write_bytes(content)
    assert answer(server) == expected


def test_a_model_and_a_home_that_vanish_are_not_missed(serve, sluice, demo_copy):
    server = serve(demo_copy, *GREEDY, "--expert-cache", "128K")
    expected = answer(server)
    shutil.rmtree(demo_copy)
    (sluice.folder / "home").rename(sluice.folder / "gone")
    assert answer(server) == expected


def check_ending(output, fault):
    """A command may finish although the disk is full, if only its clean-up or its cache met that."""
    assert output.status in ((-SIGKILL,) if fault == "kill" else (0, 1)), output.stderr
    assert output.status != 1 or "No space left" in output.stderr, output.stderr


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_pack_appears_whole_or_not_at_all(sluice, checkpoint, tmp_path, fault):
    faults, out = Faults(sluice), tmp_path / "models" / "out"
    command = ("pack", checkpoint("qwen3_5_moe"), out, "--threads", 1)
    points = faults.points(out.parent, *command)
    whole = file_contents(out)
    for point in points:
        shutil.rmtree(out.parent)
        check_ending(faults.causing(fault, out.parent, point).attempt(*command), fault)
        if not out.exists():
            sluice.run(*command)
        assert file_contents(out) == whole, point
        assert list(out.parent.iterdir()) == [out], point


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_pull_never_costs_the_model_that_it_replaces(online, hub, checkpoint, tmp_path, fault):
    hub.publish(NAME, checkpoint("qwen3_5_moe"))
    faults, home, before = Faults(online), tmp_path / "home", tmp_path / "before"
    online.run("pull", NAME)
    shutil.copytree(home, before)
    for point in faults.points(home, "pull", NAME, "--force"):
        shutil.rmtree(home)
        shutil.copytree(before, home)
        check_ending(faults.causing(fault, home, point).attempt("pull", NAME, "--force"), fault)
        assert online.with_environment(HF_HUB_OFFLINE=1).json("verify", NAME)["intact"], point
    online.run("pull", NAME, "--force")
    assert [model["state"] for model in online.json("list")["models"]] == ["ready"]


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_chat_and_its_cached_state_survive(sluice, tmp_path, fault):
    faults, home, before = Faults(sluice), tmp_path / "home", tmp_path / "before"
    sluice.run("chat", "demo", *GREEDY, "--no-think", TELL)
    [chat] = chat_files(sluice)
    complete = chat.read_bytes()
    shutil.copytree(home, before)
    command = ("chat", "demo", *GREEDY, "--no-think", "--json", ASK, "--resume")
    for point in faults.points(home, *command):
        shutil.rmtree(home)
        shutil.copytree(before, home)
        output = faults.causing(fault, home, point).attempt(*command)
        # The cache writes beside the answer, so runs differ a little in their number of changes.
        if faults.calls() > point:
            check_ending(output, fault)
        assert chat.read_bytes().startswith(complete), point
        assert json.loads(sluice.run(*command).stdout)["text"] == RECALL, point


def test_processes_share_a_home(online, hub, checkpoint):
    hub.publish(NAME, checkpoint("qwen3_5_moe"))
    chats = [("chat", "demo", *GREEDY, "--no-think", TELL, ASK)] * 3
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda command: online.attempt(*command), chats + [("pull", NAME)] * 3))
    assert all(output.status == 0 and RECALL in output.stdout for output in outputs[:3]), outputs
    assert all(output.status == 0 or "another process" in output.stderr for output in outputs[3:]), outputs
    assert len(chat_files(online)) == 3
    assert saved_texts(online, "assistant").count(RECALL) == 3
    assert online.json("verify", NAME)["intact"]
