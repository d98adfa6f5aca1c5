"""The installed libsluice, from C and through the Python package."""

import asyncio
import base64
import gc
import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sluice as package
from sluice import Error, Model, Status
from tests.support import tiny_retrieval as tiny
from tests.support.agent_scripts import CODE_WORD, QUESTION
from tests.support.chat_client import tool, user
from tests.support.paths import ROOT

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
LONG = "Rule 1 is kept. " * 400


@pytest.fixture(autouse=True)
def environment(library, sluice, monkeypatch):
    monkeypatch.setenv("SLUICE_LIBRARY", str(library))
    for name in ("SLUICE_HOME", "HF_HOME", "OLLAMA_MODELS", "LLAMA_CACHE", "SLUICE_LM_STUDIO_HOME"):
        monkeypatch.setenv(name, sluice.environment()[name])


@pytest.fixture
def model():
    with Model("demo", device="cpu", threads=1) as loaded:
        yield loaded


def refusal(action):
    with pytest.raises(Error) as caught:
        action()
    return caught.value.status, str(caught.value)


def wait_for_cancellation(model):
    while not (counts := model.statistics()["requests"])["cancelled"]:
        assert counts["completed"] + counts["failed"] == 0
        time.sleep(0.02)


def test_only_the_headers_functions_are_exported(prefix, library, run):
    declared = set(re.findall(r"^\w.*?(sluice_\w+)\(", (prefix / "include/sluice.h").read_text(), re.MULTILINE))
    assert set(run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()) == declared


def test_c_callers_get_statuses_and_no_output(compile_c, run):
    assert run("sh", "-c", f"{compile_c('tests/install/c_api_test.c')} 2>&1") == ""


def test_a_chat_streams_what_the_command_says(model, sluice, capfd, tmp_path):
    reply = model.chat(FRANCE, temperature=0)
    events, answer = list(reply), reply.wait()
    assert "".join(event.text for event in events if event.kind == "text") == answer.text == PARIS
    assert "".join(event.text for event in events if event.kind == "reasoning") == answer.message["reasoning_content"]
    assert len(events) > 3
    assert capfd.readouterr() == ("", "")
    assert not (tmp_path / "home").exists()
    command = sluice.json("chat", "demo", "--device", "cpu", "--temperature", 0, FRANCE)
    assert (command["text"], command["reasoning"]) == (answer.text, answer.message["reasoning_content"])
    assert sluice.run("--version").stdout == f"sluice {package.version()}\n"


def test_a_tool_round_reuses_its_prompt(model):
    options = {"tools": [tool("read_file", "Reads a file.", path={"type": "string"})], "temperature": 0}
    first = model.chat(user(QUESTION), **options).wait()
    [call] = first.message["tool_calls"]
    assert (first.finish_reason, json.loads(call["function"]["arguments"])) == ("tool_calls", {"path": "probe.txt"})
    result = {"role": "tool", "tool_call_id": call["id"], "content": f"The code word is {CODE_WORD}."}
    second = model.chat([*user(QUESTION), first.message, result], **options).wait()
    assert CODE_WORD in second.text
    assert second.usage["prompt_tokens_details"]["cached_tokens"] >= first.usage["prompt_tokens"]


def test_text_and_ids_are_continued_alike(model, sluice):
    answer = model.generate("The capital of", temperature=0, max_tokens=3, logprobs=2).wait()
    assert answer.text == model.generate(model.tokenize("The capital of"), temperature=0, max_tokens=3).wait().text
    assert answer.text == model.detokenize([token["id"] for token in answer.logprobs])
    assert (answer.finish_reason, len(answer.logprobs[0]["top_logprobs"])) == ("length", 2)


@pytest.mark.parametrize("text", ["", "Héllo\0 河水<|im_end|>"])
def test_tokens_are_the_commands(model, sluice, text):
    assert model.tokenize(text) == sluice.json("tokenize", "demo", stdin=text)["ids"]
    plain = model.tokenize(text, parse_special=False)
    assert model.detokenize(plain) == text
    assert model.tokenize("<|im_end|>")[0] not in plain


def test_options_reach_the_engine(model):
    with Model("demo", yarn=2, kv_bits=8, draft="ngram", parallel=2) as other:
        usual, changed = (each.statistics()["model"] for each in (model, other))
        assert (changed["context"], changed["parallel"]) == (2 * usual["context"], 2)
        assert other.chat(FRANCE, max_tokens=3).wait().finish_reason == "length"


def test_a_template_may_be_replaced(tmp_path):
    (tmp_path / "own.jinja").write_text("Hi")
    with Model("demo", device="cpu", chat_template=str(tmp_path / "own.jinja")) as other:
        assert other.chat(FRANCE, max_tokens=1).wait().usage["prompt_tokens"] == len(other.tokenize("Hi"))


def test_every_documented_field_is_a_keyword(model):
    shared = {"model": "demo", "n": 1, "stop": ["zzz"], "seed": 1, "top_p": 1, "top_k": 0, "min_p": 0, "mirostat": 0}
    shared |= {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1, "repeat_last_n": 64}
    shared |= {"max_tokens": 1, "max_completion_tokens": 1, "response_format": {"type": "text"}, "temperature": 0}
    own = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "logprobs": True, "top_logprobs": 1}
    own |= {"reasoning_effort": "none", "enable_thinking": False, "chat_template_kwargs": {}, "thinking_budget": 5}
    (token,) = model.tokenize("7")
    assert model.chat("Hi", continue_final_message=False, logit_bias={token: 100}, **shared, **own).wait().text == "7"
    assert model.generate("Hi", logprobs=1, logit_bias={token: 100}, **shared).wait().text == "7"


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: model.chat(FRANCE, temperature=0).wait().text, range(6))) == {PARIS}
    assert model.statistics()["requests"]["completed"] == 6


def test_another_thread_cancels(model):
    reply = model.chat(LONG)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(reply.wait)
        reply.cancel()
        assert refusal(waiting.result)[0] == Status.CANCELLED
    wait_for_cancellation(model)


def test_dropping_a_reply_cancels_it(model):
    model.chat(LONG)
    wait_for_cancellation(model)


def test_a_reply_keeps_a_forgotten_model_but_not_a_closed_one(model):
    reply = Model("demo", threads=1).chat(FRANCE, temperature=0)
    gc.collect()
    assert reply.wait().text == PARIS
    reply = model.chat(LONG)
    model.close()
    assert refusal(reply.wait) == (Status.CANCELLED, "the model was freed")
    assert refusal(model.statistics) == (Status.CANCELLED, "the model is closed")


@pytest.mark.parametrize(
    ("action", "status", "words"),
    [
        (lambda _: Model("./missing"), Status.FAILED, "there is no model at ./missing"),
        (lambda _: Model("someone/absent"), Status.FAILED, "`sluice pull` downloads it"),
        (lambda _: Model("demo", memory="much"), Status.INVALID, "'memory' is wrong"),
        (lambda _: Model("demo", device="tpu"), Status.INVALID, "'device' must be"),
        (lambda _: Model("demo", max_context=64).chat(LONG), Status.TOO_LONG, "> 64 maximum"),
        (lambda model: model.chat("Hi", temperature="warm"), Status.INVALID, "'temperature'"),
        (lambda _: Model("demo", max_contxt=64), Status.INVALID, "'max_contxt' is not an option"),
        (lambda model: model.chat("Hi", temprature=0), Status.INVALID, "'temprature' is not a field"),
        (lambda model: model.generate("Hi", max_token=1), Status.INVALID, "'max_token' is not a field"),
        (lambda model: model.chat("Hi", mirostat=2), Status.INVALID, "'mirostat' is not supported"),
        (lambda model: model.chat("Hi", session_id="a"), Status.INVALID, "'session_id' works only in the server"),
        (lambda model: model.generate("Hi", echo=True), Status.INVALID, "'echo' works only in the server"),
        (lambda model: model.detokenize([-1]), Status.INVALID, "outside"),
        (lambda model: model.detokenize([1 << 32]), Status.INVALID, "32 bits"),
    ],
)
def test_errors_name_their_cause(model, action, status, words):
    found, message = refusal(lambda: action(model))
    assert found == status
    assert words in message


def run_python(run, script):
    variables = {"PYTHONPATH": ROOT / "python"} | {name: os.environ[name] for name in ("SLUICE_HOME", "SLUICE_LIBRARY")}
    return run(sys.executable, "-c", script, **variables)


def test_the_programs_earlier_peak_does_not_count(run):
    script = """
import sluice
len(b"x" * (300 << 20))
print(sluice.Model("demo", memory="160M", device="cpu").statistics()["memory_plan"]["budget_bytes"] >> 20)
"""
    assert run_python(run, script) == "160\n"


def test_a_forked_child_is_refused_the_model_and_can_end(run):
    script = """
import os, signal, sluice, sys
model = sluice.Model("demo", device="cpu", threads=2)
if os.fork() == 0:
    signal.alarm(60)
    try:
        model.statistics()
    except sluice.Error as error:
        sys.exit(7 if "fork" in str(error) else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_python(run, script) == "7\n"


def test_the_budget_holds_and_state_outlives_a_process_that_never_closes(run):
    script = f"""
import json, sluice
model = sluice.Model("demo", memory="160M", cache_disk="1G", device="cpu")
usage = model.chat({LONG[:2000]!r}, max_tokens=1).wait().usage
print(json.dumps([usage["prompt_tokens_details"]["cached_tokens"], model.statistics()]))
"""
    (cold, statistics), (warm, _) = (json.loads(run_python(run, script)) for _ in range(2))
    assert 0 < statistics["memory_actual"]["peak_bytes"] <= statistics["memory_plan"]["budget_bytes"] == 160 << 20
    assert statistics["warnings"] == []
    assert cold == 0 < warm


def test_batch_is_larger_than_the_queue_and_keeps_its_order():
    prompts = [f"Rule {number} is" for number in range(12)]
    with Model("demo", device="cpu", threads=1, parallel=2, queue=0, temperature=0) as model:
        alone = [model.generate(prompt, max_tokens=3, logprobs=0).wait().logprobs for prompt in prompts]
        assert [answer.logprobs for answer in model.generate_batch(iter(prompts), max_tokens=3, logprobs=0)] == alone
        assert [answer.text for answer in model.chat_batch([FRANCE, user(FRANCE)])] == [PARIS, PARIS]
        assert model.chat_batch([]) == []
        assert refusal(lambda: model.chat_batch(FRANCE)) == (
            Status.INVALID,
            "conversations must be a list, not one string",
        )
        assert refusal(lambda: model.generate_batch(["Hi", ""]))[1] == "the prompt is empty"
        assert refusal(lambda: model.chat(FRANCE, n=2))[0] == Status.INVALID


def test_async_replies_stream_together_and_cancel_with_their_task(model):
    async def stream():
        return "".join([event.text async for event in model.chat(FRANCE, temperature=0) if event.kind == "text"])

    async def main():
        streamed, answer = await asyncio.gather(stream(), model.chat(FRANCE, temperature=0))
        assert (streamed, answer.text) == (PARIS, PARIS)
        reply = model.generate(LONG)
        task = asyncio.ensure_future(reply)
        await asyncio.sleep(0)  # Were the loop held up, the reply would end here.
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert refusal(reply.wait)[0] == Status.CANCELLED

    asyncio.run(main())


@pytest.mark.parametrize("name", ["bert-mean", "qwen3-lasttoken"])
def test_embed(tmp_path, name):
    expected = np.array(json.loads(tiny.REFERENCE.read_text())[name]["vectors"])
    with Model(tiny.write_retrieval_model(name, tmp_path), device="cpu", threads=1) as model:
        np.testing.assert_allclose(model.embed(tiny.TEXTS[:4] * 70), np.tile(expected[:4], (70, 1)), atol=3e-4)
        [short] = model.embed(tiny.TEXTS[:1], dimensions=5, encoding_format="base64")
        start = expected[0, :5] / np.linalg.norm(expected[0, :5])
        np.testing.assert_allclose(np.frombuffer(base64.b64decode(short), "<f4"), start, atol=2e-3)
        status, message = refusal(lambda: model.embed(["a"] * 257 + [tiny.TOO_LONG]))
        assert (status, message.startswith("counting from text 256: input 1 is too long")) == (Status.TOO_LONG, True)
        assert refusal(lambda: model.embed(["a"], dimension=5))[0] == Status.INVALID
        assert "is an embedding model" in refusal(lambda: model.chat("Hi"))[1]


def test_rerank(tmp_path):
    expected = json.loads(tiny.REFERENCE.read_text())["bert-scores"]["logits"]
    with Model(tiny.write_retrieval_model("bert-scores", tmp_path), threads=1) as model:
        ranked = model.rerank(tiny.QUERY, tiny.TEXTS, top_n=2, raw_scores=True)
    assert [item.index for item in ranked] == list(np.argsort(expected)[::-1][:2])
    for item in ranked:
        assert (item.document, item.score) == (tiny.TEXTS[item.index], pytest.approx(expected[item.index], abs=5e-3))


def test_embed_and_rerank_from_c(compile_c, run, tmp_path):
    reference = json.loads(tiny.REFERENCE.read_text())
    program = compile_c("examples/retrieve.c")
    embedder, reranker = (tiny.write_retrieval_model(name, tmp_path) for name in ("bert-mean", "bert-scores"))
    rows = [line.split() for line in run(program, embedder, reranker, tiny.TEXTS[0], *tiny.TEXTS[:3]).splitlines()]
    vectors = np.array(reference["bert-mean"]["vectors"])
    np.testing.assert_allclose([float(row[0]) for row in rows], vectors[:3] @ vectors[0], atol=1e-3)
    rows = [line.split() for line in run(program, embedder, reranker, tiny.QUERY, *tiny.TEXTS[:3]).splitlines()]
    np.testing.assert_allclose([float(row[1]) for row in rows], reference["bert-scores"]["logits"][:3], atol=5e-3)
