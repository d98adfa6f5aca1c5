"""Ollama's own command line against a server. It needs `ollama` on the PATH, such as conda-forge's."""

import shutil
import subprocess

import pytest

from tests.support.loopback_hub import LoopbackHub
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.server import HANG_SECONDS, Server

NAME = "hf.co/acme/demo"


@pytest.mark.skipif(not shutil.which("ollama"), reason="there is no ollama on the PATH")
def test_it_pulls_runs_stops_and_removes(sluice, request):
    hub = LoopbackHub()
    request.addfinalizer(hub.close)
    hub.publish("acme/demo", DEMO_CHECKPOINT)
    online = sluice.with_environment(HF_HUB_OFFLINE=0, HF_ENDPOINT=hub.url, no_proxy="*")
    with Server(online, None, "--temperature", 0) as server:

        def ollama(*words):
            command = [shutil.which("ollama"), *words]
            variables = {"OLLAMA_HOST": server.url, "HOME": str(sluice.folder)}
            done = subprocess.run(
                command, env=variables, input="", capture_output=True, text=True, timeout=HANG_SECONDS
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        ollama("pull", NAME)
        assert "acme/demo" in ollama("list")
        assert "qwen3_5_moe" in ollama("show", NAME)
        assert "Paris" in ollama("run", NAME, "What is the capital of France?")
        assert "minutes from now" in ollama("ps")
        ollama("stop", NAME)
        assert "acme/demo" not in ollama("ps")
        ollama("rm", NAME)
        assert online.json("list")["models"] == []
        assert "Paris" in ollama("run", NAME, "What is the capital of France?")
