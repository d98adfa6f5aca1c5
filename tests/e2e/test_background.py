"""`run`, `ps`, `stop`, `serve --detach`, and `chat` and `launch` beside them."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.chat_client import CHAT, user
from tests.support.saved_chats import saved_texts
from tests.support.server import HANG_SECONDS
from tests.support.stored_models import store_speaker

FIRST, SECOND = "acme/first-4bit", "acme/second-4bit"


@pytest.fixture(autouse=True)
def models(sluice):
    sluice.write_config('[options]\nthreads = 1\ndevice = "cpu"\n')
    yield [store_speaker(sluice, name, f"I am {name}") for name in (FIRST, SECOND)]
    sluice.run("stop")


def record(sluice):
    return json.loads((sluice.folder / "home/server/server.json").read_text())


def running(sluice):
    return sorted(model["name"] for model in sluice.json("ps")["models"])


def call(sluice, path, body=None, key=None):
    key = (sluice.folder / "home/server/key").read_text() if key is None else key
    method, url = "POST" if body else "GET", record(sluice)["url"] + path
    return httpx.request(method, url, json=body, headers={"x-api-key": key}, trust_env=False, timeout=HANG_SECONDS)


def completed(sluice, model):
    return call(sluice, f"/status?model={model}").json()["requests"]["completed"]


def test_run_starts_one_server_which_keeps_its_models(sluice):
    assert sluice.json("ps") == {"url": None, "models": []}
    with ThreadPoolExecutor(3) as pool:
        outputs = pool.map(lambda name: sluice.run("run", name, "Who", "are", "you?"), ["first", FIRST, "SECOND"])
        assert [output.stdout for output in outputs] == [f"I am {name}\n" for name in (FIRST, FIRST, SECOND)]
    assert (running(sluice), completed(sluice, FIRST)) == ([FIRST, SECOND], 2)
    assert saved_texts(sluice, "user") == ["Who are you?"] * 3
    assert FIRST in sluice.run("ps").stdout

    assert sluice.run("stop", "first").stdout == f"unloaded {FIRST}\n"
    assert "not found" in sluice.error("stop", "nothing")
    assert running(sluice) == [SECOND]
    url = record(sluice)["url"]
    assert sluice.json("stop") == {"stopped": url}
    assert sluice.json("ps")["url"] is None


def test_run_with_a_loading_option_loads_the_model_itself(sluice):
    result = sluice.run("run", "first", "--memory", "900M", "Who", "are", "you?")
    assert result.stdout == f"I am {FIRST}\n"
    assert "of the 900 MiB" in result.stderr
    assert sluice.json("ps")["url"] is None


def test_run_takes_piped_text_as_one_message_and_a_path_as_a_model(sluice, models):
    relative = models[0].relative_to(sluice.folder)
    assert sluice.run("run", relative, stdin="two\nlines\n").stdout == f"I am {FIRST}\n"
    sluice.run("run", relative, "and this", stdin="that")
    assert [text.strip() for text in saved_texts(sluice, "user")] == ["two\nlines", "that\n\nand this"]
    assert "fits several models" in sluice.error("run", "4bit", "Hi")
    assert "there is no model at" in sluice.error("run", "fourth", "Hi")
    assert "MODEL is required" in sluice.error("run", status=2)


def test_the_background_server_is_its_owners_alone(sluice):
    sluice.with_environment(SLUICE_API_KEY="for-another-server").run("run", FIRST, "Hi")
    folder = sluice.folder / "home/server"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "key")] == [0o700, 0o600]
    for key in ("", "for-another-server"):
        for path, body in ((CHAT, {"messages": user("Hi")}), ("/v1/models", None), ("/api/pull", {"model": FIRST})):
            assert call(sluice, path, body, key).status_code == 401
    assert FIRST not in call(sluice, "/health", key="").text
    with open(f"/proc/{record(sluice)['pid']}/cmdline") as words:
        assert (folder / "key").read_text() not in words.read()


def test_the_record_of_a_killed_server_is_not_trusted(sluice):
    sluice.run("run", FIRST, "Hi")
    killed = record(sluice)
    os.kill(killed["pid"], signal.SIGKILL)
    deadline = time.monotonic() + HANG_SECONDS
    while sluice.attempt("ps", "--json").stdout != '{"url":null,"models":[]}\n':
        assert time.monotonic() < deadline
    assert sluice.json("stop") == {"stopped": None}
    assert sluice.run("run", FIRST, "Hi").stdout == f"I am {FIRST}\n"
    assert record(sluice)["pid"] != killed["pid"]


def test_detach_takes_the_options_of_serve(sluice):
    assert "the smallest that works" in sluice.error("serve", FIRST, "--detach", "--port", 0, "--memory", "1M")
    ready = sluice.json("serve", FIRST, "--detach", "--port", 0, "--max-context", 512, "--api-key", "sesame")
    assert (ready["url"], ready["model"]) == (record(sluice)["url"], FIRST)
    assert call(sluice, "/v1/models", key="sesame").json()["data"][0]["context_length"] == 512
    assert "already runs" in sluice.error("serve", "--detach", "--port", 0)
    for other in (SECOND, "demo"):
        assert "does not offer" in sluice.error("run", other, "Hi")


def test_chat_uses_the_background_server_unless_something_conflicts(sluice):
    assert sluice.run("chat", FIRST, "Hi").stdout == f"I am {FIRST}\n"
    assert sluice.json("ps")["url"] is None
    sluice.run("run", FIRST, "Hi")
    for options in ((), ("--temperature", 0)):
        assert "background server" in sluice.run("chat", FIRST, "Hi", *options).stderr
    for options in (("--memory", "1G"), ("--no-save",), ("--kv-bits", 8)):
        assert sluice.run("chat", FIRST, "Hi", *options).stdout == f"I am {FIRST}\n"
    # That chat was the last, and keeps its --kv-bits.
    assert "--kv-bits 8 changes" in sluice.run("chat", "--resume", "last", FIRST, "Hi").stderr
    assert completed(sluice, FIRST) == 3

    sluice.run("stop")
    sluice.run("serve", "--detach", "--port", 0, "--temperature", 2)
    assert "background server" not in sluice.run("chat", FIRST, "Hi").stderr


def test_launch_gives_the_agent_the_background_server(sluice):
    agent = sluice.folder / "bin/claude"
    agent.parent.mkdir()
    agent.write_text(f"#!{sys.executable} -IS\nimport json, os\nprint(json.dumps(dict(os.environ)))\n")
    agent.chmod(0o755)
    launcher = sluice.with_environment(PATH=f"{agent.parent}:{os.environ['PATH']}")
    assert "starts none" in launcher.error("launch", "claude", "--model", "first", "--dry-run")
    variables = json.loads(launcher.run("launch", "claude", "--model", "first").stdout)
    assert variables["ANTHROPIC_BASE_URL"] == record(sluice)["url"]
    request = {"model": variables["CLAUDE_CODE_SUBAGENT_MODEL"], "messages": user("Hi"), "max_tokens": 9}
    assert f"I am {FIRST}" in call(sluice, "/v1/messages", request, variables["ANTHROPIC_AUTH_TOKEN"]).text

    script = launcher.run("launch", "claude", "--model", "first", "--dry-run").stdout
    assert variables["ANTHROPIC_AUTH_TOKEN"] not in script
    shell = subprocess.run(["sh", "-c", script], env=launcher.environment(), capture_output=True, check=True)
    assert json.loads(shell.stdout)["ANTHROPIC_AUTH_TOKEN"] == variables["ANTHROPIC_AUTH_TOKEN"]


def test_ollamas_names_for_commands_and_removal_by_whole_names_only(sluice):
    assert sluice.json("ls") == sluice.json("list")
    assert sluice.json("show", "first")["layers"] == sluice.json("info", FIRST)["layers"]
    sluice.run("run", FIRST, "Hi")
    assert "is not a stored model" in sluice.error("rm", "first")
    sluice.run("rm", FIRST)
    assert running(sluice) == []
    assert [model["name"] for model in sluice.json("ls")["models"]] == [SECOND]
    assert not list((sluice.folder / "home/prefix-cache").rglob("*.page"))
