"""One server loads models on demand, within one budget."""

import asyncio
import json
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import ollama
import pytest

from tests.support.chat_client import CHAT, ask, error_of, open_stream, user
from tests.support.edits import flip
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.scripted_models import write_speaker
from tests.support.server import HANG_SECONDS, Server
from tests.support.stored_models import store, store_speaker
from tests.support.tiny_cases import Case, decoder
from tests.support.tiny_models import write_checkpoint

MIB = 1 << 20
FIRST, SECOND, THIRD = "acme/first", "acme/second", "other/third"
# Its KV cache takes 128 KiB for each token.
WIDE = Case("qwen3", decoder(8, 32, 300, 16, 16, head_dim=256, intermediate_size=32, max_position_embeddings=8192))


@pytest.fixture
def stored(sluice):
    return {name: store_speaker(sluice, name, f"I am {name}") for name in (FIRST, SECOND, THIRD)}


def answer(server, model):
    reply = ask(server, model=model)
    return reply["model"], reply["choices"][0]["message"]["content"]


def loaded(server):
    return sorted(model["name"] for model in server.get("/api/ps").json()["models"])


def await_loaded(server, names):
    deadline = time.monotonic() + HANG_SECONDS
    while loaded(server) != names:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_without_a_model_all_stored_ones_are_offered_and_none_is_loaded(serve, stored):
    server = serve(None)
    listed = server.get("/v1/models").json()["data"]
    assert [(model["id"], model["sluice"]["state"]) for model in listed] == [
        (name, "stored") for name in (THIRD, SECOND, FIRST)
    ]
    assert "thinking" in server.post("/api/show", {"model": FIRST}).json()["capabilities"]
    assert server.status()["model"] is None
    assert "sluice_memory_budget_bytes" in server.get("/metrics").text
    assert error_of(server.post(CHAT, {"model": FIRST, "messages": 3}), 400)["param"] == "messages"
    assert loaded(server) == []

    for name in (FIRST, SECOND, "ACME/First:latest"):
        assert answer(server, name) == (SECOND if name == SECOND else FIRST, f"I am {name.lower().split(':')[0]}")
    assert loaded(server) == [FIRST, SECOND]
    assert server.status()["model"]["name"] == FIRST
    assert server.get(f"/status?model={SECOND}").json()["requests"]["completed"] == 1
    assert answer(server, "claude-haiku") == (THIRD, f"I am {THIRD}")


def test_every_api_loads_the_model_that_it_is_asked_for(serve, stored):
    server = serve(None)
    for path, body in {
        "/v1/messages": {"messages": user("Hi"), "max_tokens": 9},
        "/v1/responses": {"input": "Hi"},
        "/v1/completions": {"prompt": "Hi"},
        "/api/chat": {"messages": user("Hi"), "stream": False},
        "/api/generate": {"prompt": "Hi", "stream": False},
    }.items():
        for name in (FIRST, SECOND):
            response = server.post(path, body | {"model": name})
            assert response.json()["model"] == name
            assert f"I am {name}" in response.text


def test_named_models_are_the_only_ones(serve, stored, sluice):
    server = serve(SECOND, stored[FIRST])
    assert [model["name"] for model in server.get("/api/tags").json()["models"]] == [SECOND, "first"]
    assert loaded(server) == [SECOND]
    assert answer(server, FIRST) == answer(server, "first") == ("first", f"I am {FIRST}")
    for unknown in ("gpt-5", "", str(stored[THIRD]), "home/models/other/third", "acme/missing"):
        assert answer(server, unknown) == (SECOND, f"I am {SECOND}")
    error = error_of(server.post(CHAT, {"model": THIRD, "messages": user("Hi")}), 404)
    assert error["code"] == "model_not_found"
    assert f"does not offer {THIRD}; it offers {SECOND}, first" in error["message"]
    assert "two of the models are called" in sluice.error("serve", FIRST, FIRST, "--port", 0)


def test_a_server_with_nothing_stored_says_so(serve):
    server = serve(None)
    assert server.get("/v1/models").json()["data"] == []
    assert "sluice pull" in error_of(server.post(CHAT, {"messages": user("Hi")}), 404)["message"]
    assert answer(server, "demo")[0] == "demo"


def test_a_model_has_the_same_capabilities_before_it_is_loaded(serve, stored):
    server = serve(None)
    for name, can_insert in {"demo": True, FIRST: False}.items():
        before = server.post("/api/show", {"model": name}).json()["capabilities"]
        assert name not in loaded(server)
        assert ("insert" in before) == can_insert
        answer(server, name)
        assert server.post("/api/show", {"model": name}).json()["capabilities"] == before


def test_a_failed_load_leaves_the_others_serving(serve, stored):
    flip(stored[SECOND] / "dense.bin", 100)
    (stored[THIRD] / "config.json").write_text("{")
    server = serve(None)
    assert answer(server, FIRST)[0] == FIRST
    assert "dense.bin" in error_of(server.post(CHAT, {"model": SECOND, "messages": user("Hi")}), 500)["message"]
    assert "config.json" in error_of(server.post(CHAT, {"model": THIRD, "messages": user("Hi")}), 404)["message"]
    assert loaded(server) == [FIRST]
    assert answer(server, FIRST) == (FIRST, f"I am {FIRST}")


def test_a_model_that_was_pulled_anew_replaces_the_loaded_one(serve, stored, sluice):
    server = serve(None)
    answer(server, FIRST)
    shutil.rmtree(stored[FIRST])
    store(sluice, FIRST, write_speaker(sluice.folder / "newer", ["</think>", "I am newer"]))
    assert answer(server, FIRST) == (FIRST, "I am newer")
    await_loaded(server, [FIRST])


def test_idle_models_are_unloaded_as_keep_alive_says(serve, stored):
    server = serve(None, "--unload-after", "0.2s")
    client = ollama.Client(server.url, trust_env=False)
    assert client.generate(FIRST, keep_alive=-1).done_reason == "load"
    client.chat(SECOND, user("Hi"), keep_alive="1h30m")
    answer(server, THIRD)
    await_loaded(server, [FIRST, SECOND])
    left = {model["name"]: model["expires_in"] for model in server.get("/api/ps").json()["models"]}
    assert left[FIRST] is None
    assert 5400 - HANG_SECONDS < left[SECOND] <= 5400

    assert client.chat(SECOND, user("Hi"), keep_alive=0).message.content == f"I am {SECOND}"
    await_loaded(server, [FIRST])
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.generate("slip", keep_alive=0)
    assert client.generate(FIRST, keep_alive=0).done_reason == "unload"
    assert loaded(server) == []
    assert "keep_alive" in server.post("/api/generate", {"model": FIRST, "keep_alive": "soon"}).json()["error"]


def budget_for(sluice, model, *options):
    return sluice.on("cpu").smallest_budget("--memory", "serve", model, "--threads", 1, "--port", 0, *options)


def test_the_least_recently_used_gives_way_but_never_under_a_request(sluice, stored):
    endless = write_speaker(sluice.folder / "endless", ["</think>", "on"], end=None, loop=1)
    options = ("--max-request-size", "1M", "--max-context", 1024, "--cache-memory", "1M")
    alone = budget_for(sluice, FIRST, *options)
    # Each model's overhead is about 45 MiB, so two fit.
    budget = alone + 60 * MIB
    with Server(sluice, FIRST, SECOND, THIRD, endless, *options, "--memory", f"{budget // MIB}M") as server:
        for name in (SECOND, FIRST, THIRD):
            assert answer(server, name) == (name, f"I am {name}")
        assert loaded(server) == [FIRST, THIRD]
        with open_stream(server, model="endless") as stream:
            for name in (FIRST, SECOND, THIRD):
                assert answer(server, name) == (name, f"I am {name}")
            assert stream.read().decode().count('"content":"on"') > 900
        assert server.status()["memory_actual"]["peak_bytes"] <= budget
    assert f"Unloaded {SECOND}, since another model needed its memory." in server.log()


def test_a_small_model_stays_beside_a_large_one_which_gives_up_experts(sluice, stored, checkpoint):
    large = shutil.copytree(checkpoint("bulky"), sluice.folder / "bulky", copy_function=os.link)
    shutil.copy(stored[FIRST] / "tokenizer.json", large)
    options = ("--max-request-size", "1M", "--temperature", 0, "--draft", "off")
    request = {"model": "bulky", "prompt": list(range(3, 200)), "max_tokens": 8}
    budget = budget_for(sluice, large, *options) + 150 * MIB
    with Server(sluice, large, FIRST, *options, "--memory", f"{budget // MIB}M") as server:
        alone = server.post("/v1/completions", request).json()["choices"]
        slots = server.status()["experts"]["slots"]
        assert answer(server, FIRST) == (FIRST, f"I am {FIRST}")
        assert server.get("/status?model=bulky").json()["experts"]["slots"] < slots
        assert server.post("/v1/completions", request).json()["choices"] == alone
        assert loaded(server) == [FIRST, "bulky"]

        # The same if the small one came first.
        server.post("/api/generate", {"model": "bulky", "keep_alive": 0})
        assert server.post("/v1/completions", request).json()["choices"] == alone
        beside = server.status()["experts"]["slots"]
        server.post("/api/generate", {"model": FIRST, "keep_alive": 0})
        server.post("/v1/completions", request)
        assert server.status()["experts"]["slots"] > beside + 20
        assert server.status()["memory_actual"]["peak_bytes"] <= budget


def test_a_long_conversation_gets_the_memory_that_its_context_promised(sluice, stored):
    options = ("--max-request-size", "1M", "--cache-disk", 0)
    wide = sluice.folder / "wide"
    write_checkpoint(WIDE, wide)
    shutil.copy(stored[FIRST] / "tokenizer.json", wide)
    budget = budget_for(sluice, wide, *options) + 80 * MIB
    with Server(sluice, wide, FIRST, *options, "--memory", f"{budget // MIB}M") as server:
        context = server.status()["maximum_context_tokens"]
        answer(server, FIRST)
        assert loaded(server) == [FIRST, "wide"]
        request = {"model": "wide", "prompt": [5] * (context - 2), "max_tokens": 1}
        assert server.post("/v1/completions", request).json()["usage"]["prompt_tokens"] == context - 2
        assert loaded(server) == ["wide"]
        assert server.status()["memory_actual"]["peak_bytes"] <= budget


def test_two_hundred_requests_at_once_get_two_hundred_answers(serve):
    server = serve("demo", "--temperature", 0)

    async def ask_all():
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(limits=limits, timeout=HANG_SECONDS, trust_env=False) as client:
            bodies = [{"messages": user(f"Say {number}"), "max_tokens": 4} for number in range(200)]
            return await asyncio.gather(*(client.post(server.url + CHAT, json=body) for body in bodies))

    assert [response.status_code for response in asyncio.run(ask_all())] == [200] * 200
    assert server.status()["requests"]["completed"] == 200


def test_the_log_has_a_line_for_each_request_without_its_text(serve, stored):
    server = serve(FIRST)
    ask(server, "a secret", model="secret-name")
    server.post("/v1/messages?secret=1", {"messages": "secret"})
    server.get("/v1/responses/secret")
    server.get("/nowhere%1b[2J")
    server.status()
    server.stop()
    assert "secret" not in server.log()
    assert "\x1b" not in server.log()
    lines = sorted(re.sub(r"^\S+Z | in [\d.]+ s|\d+ tokens", "", line) for line in server.log().splitlines()[2:])
    assert lines[0].startswith("GET /nowhere")
    assert lines[1:] == [
        "GET /v1/responses/* 404: response_not_found",
        f"POST /v1/chat/completions 200, {FIRST},  in (0 cached) and 3 out",
        "POST /v1/messages 400: invalid_value",
    ]


def test_ollamas_client_pulls_and_deletes(online, hub):
    hub.publish("acme/demo", DEMO_CHECKPOINT)
    with Server(online, None) as server:
        client = ollama.Client(server.url, trust_env=False)
        assert (
            "sluice pull" in error_of(server.post(CHAT, {"model": "acme/demo", "messages": user("Hi")}), 404)["message"]
        )
        assert hub.requests == []
        steps = list(client.pull("hf.co/acme/demo", stream=True))
        assert steps[-1].status == "success"
        assert any(step.total and step.completed == step.total for step in steps)
        assert client.chat("hf.co/acme/demo", user("Hello!")).model == "acme/demo"
        assert client.pull("acme/demo").status == "success"
        for name, cause in (("qwen3:8b", "Ollama's registry"), ("acme/missing", "acme/missing")):
            with pytest.raises(ollama.ResponseError, match=cause):
                client.pull(name)
        with pytest.raises(ollama.ResponseError, match="not a stored model"):
            client.delete("demo")
        assert client.delete("acme/demo").status == "success"
        assert (client.list().models, client.ps().models) == ([], [])
    assert online.json("list")["models"] == []
    assert not list((online.folder / "home/prefix-cache").rglob("*.page"))


@pytest.mark.parametrize(
    ("options", "headers"),
    [
        (("--allowed-host", "box.example"), {}),
        (("--allowed-origin", "*"), {"Origin": "http://localhost:3000"}),
        ((), {"Origin": "app://."}),
        ((), {"X-Forwarded-For": "192.0.2.1"}),
        (("--host", "0.0.0.0", "--api-key", "k"), {"x-api-key": "k"}),
    ],
)
def test_only_programs_on_this_machine_may_pull_and_delete(online, hub, options, headers):
    path = store_speaker(online, FIRST, "Hi")
    with Server(online, None, *options) as server:
        for method, route in (("POST", "/api/pull"), ("DELETE", "/api/delete")):
            response = server.request(method, route, {"model": FIRST}, headers)
            assert (response.status, f"{route} is off" in response.json()["error"]) == (403, True)
    assert path.exists()
    assert hub.requests == []


def test_other_programs_models_are_offered_but_never_deleted(serve, sluice):
    snapshot = sluice.folder / "hf/hub/models--acme--cached/snapshots" / ("a" * 40)
    write_speaker(snapshot, ["</think>", "I am cached"])
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text("a" * 40)
    server = serve(None)
    assert answer(server, "acme/cached") == ("acme/cached", "I am cached")
    response = server.request("DELETE", "/api/delete", {"model": "acme/cached"})
    assert (response.status, "belongs to Hugging Face" in response.text) == (404, True)
    assert json.loads((snapshot / "config.json").read_text())


def test_requests_that_come_during_a_load_share_it(serve, stored):
    server = serve(None)
    with ThreadPoolExecutor(8) as pool:
        names = [FIRST, SECOND] * 8
        assert list(pool.map(lambda name: answer(server, name), names)) == [(name, f"I am {name}") for name in names]
    assert server.log().count("Running ") == 2
