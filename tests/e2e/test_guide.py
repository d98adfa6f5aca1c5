"""Follows docs/guide.md from top to bottom, with `demo` in place of the real model and a script in place of the agent.

docs/testing.md says which of the guide's blocks are run.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.command import HANG_SECONDS
from tests.support.paths import DEMO_CHECKPOINT, ROOT
from tests.support.server import Server
from tests.support.terminal import ENTER, Terminal

GUIDE_URL = "http://127.0.0.1:8000"
AGENT = f"""#!{sys.executable} -IS
import json, os, sys, urllib.request
[model] = [word.removeprefix("--model=") for word in sys.argv if word.startswith("--model=")]
body = dict(model=model, max_tokens=100, messages=[dict(role="user", content="What is the capital of France?")])
key = dict(Authorization="Bearer " + os.environ["ANTHROPIC_AUTH_TOKEN"])
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode(), key)
print(json.load(urllib.request.urlopen(request))["content"][0]["text"])
"""
# The guide shows no output for these, since it depends on the model or the machine.
UNSHOWN_OUTPUT = {
    "sluice pull": "Qwen3.6-35B-A3B-4bit",
    "sluice run qwen3.6-35b": "I am demo",
    "sluice ps": "Qwen3.6-35B-A3B-4bit",
    "sluice stop": "stopped the background server",
    "sluice launch claude": "The capital of France is Paris.",
}


def sessions(block: str) -> list[list[str]]:
    """Each command of a console block, with the lines that follow it."""
    return [session.splitlines() for session in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]


@pytest.fixture
def reader(online, hub, tmp_path):
    """A user with `sluice`, an agent and Python on the PATH, and a hub that has the guide's model."""
    files = {path.name: path.read_bytes() for path in DEMO_CHECKPOINT.iterdir()}
    config = json.loads(files["config.json"])
    config.get("text_config", config)["max_position_embeddings"] = 262144  # As Qwen's. The agent refuses demo's.
    hub.publish("mlx-community/Qwen3.6-35B-A3B-4bit", files | {"config.json": json.dumps(config).encode()})

    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "sluice").symlink_to(online.binary)
    (programs / "claude").write_text(AGENT)
    (programs / "claude").chmod(0o755)
    user = online.with_environment(
        PATH=f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        XDG_CONFIG_HOME=tmp_path / ".config",
        PYTHONPATH=ROOT / "python",
        SLUICE_LIBRARY=online.binary.parent / "libsluice.so.0",
    )
    yield user
    user.run("stop")


def chat(reader, command: str, lines: list[str]) -> None:
    with closing(Terminal(reader, *shlex.split(command)[1:])) as terminal:
        terminal.wait_for_prompt()
        *turns, last = lines
        for typed, answer in zip(turns[::2], turns[1::2], strict=True):
            assert answer in terminal.enter(typed.removeprefix("> ")).splitlines()
        terminal.type(last.removeprefix("> "), ENTER)
        assert terminal.wait_for_exit() == 0


def shell(reader, command: str) -> str:
    place = {"cwd": reader.folder, "env": reader.environment()}
    done = subprocess.run(command, shell=True, input="", capture_output=True, text=True, timeout=HANG_SECONDS, **place)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


def test_the_guide_prints_what_it_shows(reader):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/guide.md").read_text(), re.MULTILINE | re.DOTALL)
    unshown = dict(UNSHOWN_OUTPUT)
    url = "http://no-server-yet.invalid"  # The test's server takes a free port.
    with ExitStack() as servers:
        for language, block in blocks:
            if language not in ("sh", "console"):
                path = reader.folder / re.match(r"# (?:~/)?(\S+)\n", block)[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block.replace(GUIDE_URL, url))
            for command, *shown in sessions(block) if language == "console" else ():
                if command.startswith("sluice serve"):
                    server = servers.enter_context(Server(reader, *shlex.split(command)[2:]))
                    url = server.url
                    assert [server.ready_line.replace(url, GUIDE_URL)] == shown
                elif shown and shown[0].startswith("> "):
                    chat(reader, command, shown)
                elif start := next(filter(command.startswith, unshown), None):
                    assert unshown.pop(start) in shell(reader, command)
                else:
                    assert shell(reader, command).splitlines() == shown
    assert not unshown, "the guide no longer has these commands"
