"""Several answers in one response, and the probabilities of a prompt."""

import math
from collections import defaultdict

import numpy as np
import pytest

from tests.support.chat_client import CHAT, chunks_of, error_of, sdk, user
from tests.support.scripted_models import write_reciter
from tests.support.server import Server

COMPLETIONS = "/v1/completions"
STORY = "The river runs past the old mill, and the miller counts his sacks. " * 12
WILD = {"temperature": 3, "top_k": 0, "top_p": 1, "max_tokens": 6}


def complete(server, **fields):
    response = server.post(COMPLETIONS, fields)
    assert response.status == 200, response.text
    return response.json()


def texts(response):
    assert [choice["index"] for choice in response["choices"]] == list(range(len(response["choices"])))
    return [choice["text"] for choice in response["choices"]]


@pytest.mark.parametrize("prompt", [STORY, "The river runs"])
def test_choices_share_the_prompt_and_are_those_of_successive_seeds(serve, prompt):
    server = serve("demo", "--parallel", 2, "--queue", 0)
    response = complete(server, prompt=prompt, n=5, seed=7, **WILD)
    # Each further choice takes the last token again, for its logits.
    assert server.status()["metrics"]["prompt_tokens"] == response["usage"]["prompt_tokens"] + 4
    singles = [complete(server, prompt=prompt, seed=7 + i, **WILD) for i in range(5)]
    assert texts(response) == [texts(single)[0] for single in singles]
    assert len(set(texts(response))) > 1
    assert response["usage"]["prompt_tokens"] == singles[0]["usage"]["prompt_tokens"]
    assert response["usage"]["completion_tokens"] == sum(single["usage"]["completion_tokens"] for single in singles)


def test_chat_choices_whole_and_streamed(serve):
    server = serve("demo", "--seed", 3)
    request = {"model": "demo", "messages": user(STORY), "n": 3, "temperature": 3, "max_tokens": 6, "logprobs": True}
    request["extra_body"] = {"enable_thinking": False, "top_k": 0}
    whole = sdk(server).chat.completions.create(**request)
    assert server.status()["metrics"]["prompt_tokens"] == whole.usage.prompt_tokens + 2
    assert len({choice.message.content for choice in whole.choices}) > 1
    chunks = list(sdk(server).chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
    for choice in whole.choices:
        own = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert own[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert [entry for part in own if part.logprobs for entry in part.logprobs.content] == choice.logprobs.content
        assert [part.finish_reason for part in own] == [None] * (len(own) - 1) + [choice.finish_reason]
    assert chunks[-1].usage.completion_tokens == whole.usage.completion_tokens


def test_array_of_prompts_with_choices(serve, tmp_path):
    server = serve(write_reciter(tmp_path / "reciter", b"abcdefgh"), "--temperature", 0, "--queue", 0)
    request = {"prompt": ["a", [ord("f")], "cd"] * 14, "n": 2, "echo": True}
    expected = ["abcdefgh", "abcdefgh", "fgh", "fgh", "cdefgh", "cdefgh"] * 14
    response = complete(server, **request)
    assert (texts(response), response["usage"]["prompt_tokens"]) == (expected, 4 * 14)
    streamed = defaultdict(str)
    for chunk in chunks_of(server.post(COMPLETIONS, request | {"stream": True})):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == dict(enumerate(expected))


def test_leaving_cancels_all_choices(speaker):
    server = speaker(["on"], "--parallel", 2, end=None)
    connection = server.send("POST", COMPLETIONS, {"prompt": "a", "n": 50})
    server.wait_until(lambda status: status["scheduler"]["decoding"] == 2)
    connection.close()
    assert server.wait_until(lambda status: status["requests"]["cancelled"] == 2)["requests"]["submitted"] == 2


def test_limits(demo_server):
    def refusal(path, **body):
        return error_of(demo_server.post(path, body), 400)["message"]

    assert "at most 2048 prompts" in refusal(COMPLETIONS, prompt=["a"] * 2049)
    assert "at most 2048" in refusal(COMPLETIONS, prompt=["a"] * 17, n=128)
    assert "in a session" in refusal(CHAT, messages=user("Hi"), n=2, session_id="s")
    assert "only 1560 can be scored" in refusal(COMPLETIONS, prompt=[5] * 1561, echo=True, logprobs=20)


def test_echo_scores_the_prompt_even_if_it_is_cached(engine):
    with Server(engine, "demo", "--chunk", 32) as server:
        ids = server.post("/tokenize", {"content": STORY}).json()["tokens"]
        logits = engine.score("demo", ids, "--top", engine.json("info", "demo")["vocabulary"]).logits()
        expected = (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[range(len(ids) - 1), ids[1:]]
        complete(server, prompt=STORY, max_tokens=1)
        request = {"prompt": [STORY, ids], "echo": True, "logprobs": 2, "max_tokens": 0}
        by_text, by_ids = complete(server, **request)["choices"]
        chunks = chunks_of(server.post(COMPLETIONS, request | {"prompt": STORY, "stream": True}))
    assert (by_text["text"], by_ids["text"], by_ids["logprobs"]) == (STORY, STORY, by_text["logprobs"])
    found = by_text["logprobs"]
    assert (found["token_logprobs"][0], found["top_logprobs"][0]) == (None, None)
    np.testing.assert_allclose(found["token_logprobs"][1:], expected, atol=1e-4)
    assert [
        STORY[at : at + len(token)] for at, token in zip(found["text_offset"], found["tokens"], strict=True)
    ] == found["tokens"]
    parts = [chunk["choices"][0]["logprobs"] for chunk in chunks]
    assert {key: [entry for part in parts if part for entry in part[key]] for key in found} == found


def test_echo_has_an_entry_for_an_end_token(serve, tmp_path):
    """lm-evaluation-harness drops the last entry, which would otherwise be the prompt's own."""
    server = serve(write_reciter(tmp_path / "reciter", b"abc"), "--temperature", 0)
    [choice] = complete(server, prompt="bac", echo=True, logprobs=1, max_tokens=1)["choices"]
    assert (choice["text"], choice["logprobs"]["tokens"]) == ("bac", ["b", "a", "c", "<|im_end|>"])
    assert choice["logprobs"]["token_logprobs"][1:] == pytest.approx([-40, -40, math.log(1)], abs=0.05)
