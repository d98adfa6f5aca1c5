"""Fill-in-the-middle, on the three routes that editors use."""

import json

import ollama
import pytest

from tests.support.chat_client import error_of, sdk
from tests.support.scripted_models import CHAT_TOKENS, VOCABULARY, write_speaker

BEFORE, AFTER = "def double(x):\n    return ", "\n\nprint(double(2))"
CURSOR = {"input_prefix": BEFORE, "input_suffix": AFTER}


def raw(server, prompt):
    return server.post("/v1/completions", {"prompt": prompt, "max_tokens": 4, "logprobs": 0}).json()


def test_all_routes_send_the_prompt_that_spells_the_markers(demo_server):
    expected = raw(demo_server, f"<|fim_prefix|>{BEFORE}<|fim_suffix|>{AFTER}<|fim_middle|>")
    choice, tokens = expected["choices"][0], expected["usage"]["prompt_tokens"]
    found = sdk(demo_server).completions.create(model="demo", prompt=BEFORE, suffix=AFTER, max_tokens=4, logprobs=0)
    assert found.choices[0].logprobs.token_logprobs == choice["logprobs"]["token_logprobs"]
    client = ollama.Client(demo_server.url, trust_env=False)
    generated = client.generate("demo", BEFORE, suffix=AFTER, options={"num_predict": 4})
    assert (generated.response, generated.prompt_eval_count) == (choice["text"], tokens)
    assert "insert" in client.show("demo").capabilities
    body = CURSOR | {"input_prefix": BEFORE[:15], "prompt": BEFORE[15:], "n_predict": 4}
    result = demo_server.post("/infill", body).json()
    assert (result["content"], result["tokens_evaluated"], result["model"]) == (choice["text"], tokens, "demo")
    events = [data for _, data in demo_server.post("/infill", body | {"stream": True}).events()]
    assert "".join(event["content"] for event in events) == choice["text"]
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]


@pytest.fixture
def coder(serve, tmp_path):
    """Says the fragments, and then the separator of files. Its markers have no bars, and a byte is a token."""

    def start(fragments):
        folder = write_speaker(tmp_path / "coder", fragments, end=VOCABULARY + len(CHAT_TOKENS) - 1)
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        markers = ("<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>")
        for token, marker in zip(tokenizer["added_tokens"][-4:], markers, strict=True):
            token["content"] = marker
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        return serve(folder, "--temperature", 0)

    return start


def test_request_of_llama_vim(coder):
    server = coder(["x +", " 1\n", "\n    y =", " 2\n  z =", " 3"])
    request = CURSOR | {"top_k": 40, "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "cache_prompt": True}
    request |= {"t_max_prompt_ms": 500, "t_max_predict_ms": 1e9, "response_fields": ["content", "timings/predicted_n"]}
    assert server.post("/infill", request).json() == {
        "content": "x + 1\n\n    y = 2\n  z = 3",
        "timings/predicted_n": 6,
    }
    assert server.post("/infill", request | {"n_indent": 4}).json()["content"] == "x + 1\n\n    y = 2\n  "
    assert server.post("/infill", request | {"t_max_predict_ms": 1e-9}).json()["content"] == "x + 1"
    assert server.post("/infill", request | {"n_predict": 0, "samplers": []}).json()["content"] == ""
    assert "'xtc'" in error_of(server.post("/infill", request | {"samplers": ["xtc"]}), 400)["message"]


def test_other_files_count_and_markers_in_a_file_stay_text(coder):
    server = coder(["ok"])

    def count(**fields):
        return server.post("/infill", {"input_prefix": "", "input_suffix": ""} | fields).json()["tokens_evaluated"]

    assert count() == 3
    assert count(input_prefix="<fim_middle>", input_suffix="<file_sep>") == 3 + len("<fim_middle><file_sep>")
    assert count(input_extra=[{"filename": "a.py", "text": "b"}]) == 3 + 2 + len("a.py\nb" + "current\n")


def test_model_without_markers_refuses(speaker):
    server = speaker(["ok"])
    for path, body in ("/infill", CURSOR), ("/v1/completions", {"prompt": BEFORE, "suffix": AFTER}):
        assert "no markers" in error_of(server.post(path, body), 400)["message"]
