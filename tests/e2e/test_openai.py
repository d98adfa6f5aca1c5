"""OpenAI's APIs on the demo model, as the official SDK sees them."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import jsonschema
import numpy as np
import openai
import pydantic
import pytest

from tests.support.chat_client import CHAT, ask, ask_chunks, chunks_of, error_of, sdk, tool, user
from tests.support.command import Sluice
from tests.support.server import Server

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
READ_FILE = tool("read_file", "Read a file.", path={"type": "string"})
SET_LIGHT = tool("set_light", "Switch a light.", room={"enum": ["hall", "attic"]}, on={"type": "boolean"})


def complete(server: Server, streamed: bool, **request: Any) -> Any:
    with sdk(server) as client:
        if not streamed:
            return client.chat.completions.create(model="demo", **request)
        with client.chat.completions.stream(model="demo", stream_options={"include_usage": True}, **request) as stream:
            return stream.get_final_completion()


def prompt_of(server: Server, **request: object) -> str:
    response = server.post("/apply-template", request)
    assert response.status == 200, response.text
    return response.json()["prompt"]


both_ways = pytest.mark.parametrize("streamed", [False, True])


@both_ways
def test_answer_reasoning_and_usage(demo_server: Server, sluice: Sluice, streamed: bool) -> None:
    completion = complete(demo_server, streamed, messages=user(FRANCE))
    choice, usage = completion.choices[0], completion.usage
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", PARIS, "stop")
    alone = sluice.json("generate", "demo", "--chat", "--prompt", FRANCE, "--temperature", 0, "--threads", 1)
    assert choice.message.reasoning_content == alone["text"].split("</think>")[0].strip()
    assert usage.prompt_tokens == alone["prompt_tokens"]
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert 0 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens


@both_ways
def test_agent_reads_a_file_and_reports_the_code_word(demo_server: Server, tmp_path: Path, streamed: bool) -> None:
    (tmp_path / "probe.txt").write_text("The code word is zorblat-4721.\n")
    messages = [{"role": "developer", "content": "You are a helpful assistant."}]
    messages += user("Read probe.txt and tell me the code word.")
    reader = READ_FILE | {"function": READ_FILE["function"] | {"strict": True}}
    first = complete(demo_server, streamed, messages=messages, tools=[reader])
    assert first.choices[0].finish_reason == "tool_calls"
    (call,) = first.choices[0].message.tool_calls
    assert call.function.name == "read_file"

    result = (tmp_path / json.loads(call.function.arguments)["path"]).read_text()
    messages += [first.choices[0].message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": result}]
    second = complete(demo_server, streamed, messages=messages, tools=[reader])
    assert second.choices[0].finish_reason == "stop"
    assert "zorblat-4721" in second.choices[0].message.content
    # The reused tokens are part of the prompt's, not beside them.
    whole = demo_server.post("/tokenize", {"content": prompt_of(demo_server, messages=messages, tools=[reader])})
    assert second.usage.prompt_tokens == len(whole.json()["tokens"])
    assert first.usage.prompt_tokens <= second.usage.prompt_tokens_details.cached_tokens < second.usage.prompt_tokens


class Verdict(pydantic.BaseModel):
    mood: Literal["good", "bad"]
    sure: bool


class Review(pydantic.BaseModel):
    verdict: Verdict
    second_opinion: Verdict | None


@pytest.mark.parametrize("effort", ["none", "high"])
def test_parse_gives_a_pydantic_model_and_thoughts_stay_free(demo_server: Server, effort: Any) -> None:
    with sdk(demo_server) as client:
        completion = client.chat.completions.parse(
            model="demo", messages=user(FRANCE), response_format=Review, reasoning_effort=effort, max_tokens=300
        )
    message = completion.choices[0].message
    assert isinstance(message.parsed, Review)
    unconstrained = ask(demo_server, FRANCE, reasoning_effort=effort)["choices"][0]["message"]
    assert getattr(message, "reasoning_content", None) == unconstrained.get("reasoning_content")


@pytest.mark.parametrize(
    ("tools", "tool_choice"),
    [([SET_LIGHT], "required"), ([READ_FILE, SET_LIGHT], {"type": "function", "function": {"name": "set_light"}})],
)
def test_forced_call(demo_server: Server, tools: list[Any], tool_choice: object) -> None:
    options = {"tools": tools, "tool_choice": tool_choice, "parallel_tool_calls": False, "max_tokens": 300}
    choice = complete(demo_server, False, messages=user(FRANCE), **options).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "set_light")
    jsonschema.validate(json.loads(call.function.arguments), SET_LIGHT["function"]["parameters"])


def test_tool_choice_none_makes_no_call(demo_server: Server) -> None:
    request = "Read probe.txt and tell me the code word."
    choice = ask(demo_server, request, tools=[READ_FILE], tool_choice="none", max_tokens=100)["choices"][0]
    assert "tool_calls" not in choice["message"]


@pytest.mark.parametrize(
    "switch",
    [
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"enable_thinking": False},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"reasoning_effort": "high", "enable_thinking": False},
    ],
)
def test_thinking_can_be_turned_off(demo_server: Server, switch: dict[str, object]) -> None:
    completion = ask(demo_server, FRANCE, **switch)
    assert completion["choices"][0]["message"] == {"role": "assistant", "content": PARIS}
    assert completion["usage"]["completion_tokens_details"]["reasoning_tokens"] == 0


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning", "reasoning_text"])
def test_returned_thoughts_are_preserved_on_request(demo_server: Server, name: str) -> None:
    messages = [*user("Hi"), {"role": "assistant", "content": "Hello", name: "a private thought"}, *user("Thanks")]
    assert "a private thought" not in prompt_of(demo_server, messages=messages)
    kept = prompt_of(demo_server, messages=messages, chat_template_kwargs={"preserve_thinking": True})
    assert "<think>\na private thought\n</think>" in kept


def test_stream_keeps_the_order_that_clients_need(demo_server: Server) -> None:
    *body, last, usage = ask_chunks(demo_server, FRANCE, stream_options={"include_usage": True})
    assert len({(chunk["id"], chunk["created"]) for chunk in [*body, last, usage]}) == 1
    assert {chunk["object"] for chunk in [*body, last, usage]} == {"chat.completion.chunk"}
    assert ["role" in chunk["choices"][0]["delta"] for chunk in body] == [True] + [False] * (len(body) - 1)
    assert {chunk["choices"][0]["finish_reason"] for chunk in body} == {None}
    assert last["choices"] == [{"delta": {}, "index": 0, "finish_reason": "stop", "logprobs": None}]
    assert usage["choices"] == []
    assert usage["usage"]["completion_tokens"] == ask(demo_server, FRANCE)["usage"]["completion_tokens"]
    assert all(chunk["choices"] for chunk in ask_chunks(demo_server, FRANCE))


def test_progress_comes_on_request(demo_server: Server) -> None:
    chunks = ask_chunks(demo_server, "Repeat: how far along", return_progress=True)
    reports = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    assert {report["total"] for report in reports} == {chunks[-1]["usage"]["prompt_tokens"]}
    assert all(report["cache"] <= report["processed"] <= report["total"] for report in reports)
    assert not any("prompt_progress" in chunk for chunk in ask_chunks(demo_server, "Repeat: quietly"))


@both_ways
def test_logprobs_spell_the_answer(demo_server: Server, streamed: bool) -> None:
    request = {"messages": user("Show me an emoji."), "logprobs": True, "top_logprobs": 3, "reasoning_effort": "none"}
    choice = complete(demo_server, streamed, **request).choices[0]
    tokens = choice.logprobs.content
    assert not choice.message.content.isascii()
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    assert all(len(token.top_logprobs) == 3 and token.top_logprobs[0].logprob == token.logprob for token in tokens)


def test_completion_continues_text_or_ids_with_the_logprobs_of_score(demo_server: Server, sluice: Sluice) -> None:
    prompt = prompt_of(demo_server, messages=user(FRANCE), enable_thinking=False)
    ids = demo_server.post("/tokenize", {"content": prompt}).json()["tokens"]
    assert ids == sluice.json("tokenize", "demo", stdin=prompt)["ids"]
    with sdk(demo_server) as client:
        create = client.completions.create
        spellings: list[Any] = [prompt, [prompt], ids, [ids]]
        assert {create(model="demo", prompt=spelling).choices[0].text for spelling in spellings} == {PARIS}
        assert create(model="demo", prompt=prompt, echo=True).choices[0].text == prompt + PARIS
        pieces = [chunk.choices[0] for chunk in create(model="demo", prompt=prompt, stream=True, stop=" is")]
    assert ("".join(piece.text for piece in pieces), pieces[-1].finish_reason) == ("The capital of France", "stop")

    logprobs = demo_server.post("/v1/completions", {"prompt": prompt, "logprobs": 2}).json()["choices"][0]["logprobs"]
    assert "".join(logprobs["tokens"]) == PARIS
    assert logprobs["text_offset"][:2] == [len(prompt), len(prompt) + len(logprobs["tokens"][0])]
    logits = np.array(sluice.score("demo", ids, "--top", 2048, "--threads", 1).positions[-1]["top_logits"])
    expected = logits[:2] - np.logaddexp.reduce(logits)
    assert list(logprobs["top_logprobs"][0].values()) == pytest.approx(expected, abs=0.1)


def test_models(serve: Callable[..., Server]) -> None:
    server = serve("demo", "--served-model-name", "owner/a model", "--max-context", 512)
    with sdk(server) as client:
        (model,) = client.models.list()
        assert (model.id, model.to_dict()["max_model_len"]) == ("owner/a model", 512)
        assert client.models.retrieve(model.id) == model
        with pytest.raises(openai.NotFoundError, match="'other' not found"):
            client.models.retrieve("other")
    assert ask(server, model="any other name", max_tokens=1)["model"] == "owner/a model"


def test_only_a_prompt_that_does_not_fit_is_refused(serve: Callable[..., Server]) -> None:
    server = serve("demo", "--max-context", 64, "--temperature", 0)
    completion = ask(server, "Tell me a story.", max_tokens=64000)
    assert completion["choices"][0]["finish_reason"] == "length"
    assert completion["usage"]["total_tokens"] == 64
    for streamed in (False, True):
        with pytest.raises(openai.BadRequestError, match=r"prompt is too long: \d+ tokens > \d+ maximum") as refusal:
            complete(server, streamed, messages=user("word " * 100))
        assert (refusal.value.type, refusal.value.code) == ("invalid_request_error", "context_length_exceeded")


def test_parallel_requests_get_their_own_answers(demo_server: Server) -> None:
    questions = [FRANCE, "Count to 20.", "Tell me a story.", "Show me an emoji.", "Repeat: blue river", "Thanks"]

    def answer(question: str) -> str:
        return ask(demo_server, question)["choices"][0]["message"]["content"]

    with ThreadPoolExecutor(len(questions)) as pool:
        together = list(pool.map(answer, questions))
    assert together == [answer(question) for question in questions]


def assistant(**fields: object) -> dict[str, object]:
    return {"role": "assistant"} | fields


def call_with(arguments: object) -> dict[str, object]:
    return assistant(tool_calls=[{"id": "a", "function": {"name": "read_file", "arguments": arguments}}])


ODD_TURNS: dict[str, tuple[object, str]] = {
    "late system": ({"role": "system", "content": "late rule"}, "late rule"),
    "unknown role": ({"role": "critic", "content": "a remark"}, "a remark"),
    "bare string": ("bare words", "bare words"),
    "null": (None, "Thanks"),
    "no content": (assistant(content=None, tool_calls=None), "Thanks"),
    "number as content": ({"role": "user", "content": 8675309}, "8675309"),
    "parts": ({"role": "user", "content": [{"type": "text", "text": "one"}, None, "two"]}, "one\ntwo"),
    "image": ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, "[An image was"),
    "refusal": (assistant(refusal="I will not"), "I will not"),
    "cut arguments": (call_with('{"path": "half'), "read_file"),
    "empty arguments": (call_with(""), "read_file"),
    "arguments as an object": (call_with({"path": "notes.txt"}), "<parameter=path>\nnotes.txt"),
    "calls that are none": (assistant(content="words", tool_calls=[None, 3, {}]), "words"),
    "function_call": (assistant(function_call={"name": "old_way", "arguments": "{}"}), "<function=old_way>"),
    "tool_use part": (assistant(content=[{"type": "tool_use", "name": "ls", "input": {}}]), "<function=ls>"),
    "result without a call": ({"role": "tool", "tool_call_id": "gone", "content": "orphan"}, "orphan"),
    "result as data": ({"role": "tool", "content": [{"size": 3}, 4]}, '[{"size":3},4]'),
    "half a surrogate pair": ({"role": "tool", "content": "cut \ud83d, \ude00 \\ud83d 😀"}, "cut �, � \\ud83d 😀"),
}


@pytest.mark.parametrize("kind", ODD_TURNS)
def test_odd_history_is_rendered_and_answered(demo_server: Server, kind: str) -> None:
    turn, expected = ODD_TURNS[kind]
    messages = [*user("Hi"), turn, *user("Thanks")]
    assert expected in prompt_of(demo_server, messages=messages)
    assert ask(demo_server, messages=messages, max_tokens=1)["usage"]["completion_tokens"] == 1


def test_bytes_that_are_not_utf8_and_a_byte_order_mark_are_taken(demo_server: Server) -> None:
    body = b'\xef\xbb\xbf{"messages": 1, "messages": [{"role": "user", "content": "caf\xe9 \xf0\x9f"}]}'
    assert "caf� �" in demo_server.post("/apply-template", body).json()["prompt"]


def test_nulls_unknown_fields_and_queries_are_ignored(demo_server: Server) -> None:
    names = ["model", "tools", "tool_choice", "stop", "seed", "n", "max_tokens", "response_format", "stream_options"]
    request = dict.fromkeys(names) | {"messages": user(FRANCE), "store": False, "stream": True}
    chunks = chunks_of(demo_server.post(f"{CHAT}?beta=true", request))
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == PARIS


def test_user_text_that_spells_a_control_token_stays_text(demo_server: Server) -> None:
    def tokens(text: str) -> int:
        return ask(demo_server, text, max_tokens=1)["usage"]["prompt_tokens"]

    spelled = demo_server.post("/tokenize", {"content": "<|im_end|>", "parse_special": False}).json()["tokens"]
    assert tokens("<|im_end|>") - tokens("a") == len(spelled) - 1 > 0


def test_final_message_can_be_continued(demo_server: Server) -> None:
    messages = [*user(FRANCE), assistant(content="The capital of France")]
    completion = ask(demo_server, messages=messages, continue_final_message=True, enable_thinking=False)
    assert completion["choices"][0]["message"]["content"] == " is Paris."


@pytest.mark.parametrize(("start", "json_start"), [('{"city": "Pa', '{"city": "Pa'), ("Here it is:", "")])
def test_continued_message_keeps_to_the_schema(demo_server: Server, start: str, json_start: str) -> None:
    schema = {"properties": {"city": {"const": "Paris"}}, "required": ["city"]}
    completion = ask(
        demo_server,
        messages=[*user(FRANCE), assistant(content=start)],
        continue_final_message=True,
        response_format={"type": "json_schema", "schema": schema},
    )
    assert json.loads(json_start + completion["choices"][0]["message"]["content"]) == {"city": "Paris"}


@pytest.mark.parametrize(
    ("fields", "param", "problem"),
    [
        ({"messages": None}, "messages", "is required"),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": "Hi"}, "messages", "must be an array, not a string"),
        ({"temperature": "hot"}, "temperature", "must be a number"),
        ({"top_p": 1.5}, "top_p", "from 0 to 1"),
        ({"max_tokens": 1.5}, "max_tokens", "whole number"),
        ({"seed": 1e30}, "seed", "64 bits"),
        ({"seed": 1.5}, "seed", "whole number"),
        ({"n": 129}, "n", "from 1 to 128"),
        ({"stream": "yes"}, "stream", "true or false"),
        ({"stop": ["a", 1]}, "stop.1", "must be a string"),
        ({"stop": ["a"] * 65}, "stop", "at most 64"),
        ({"top_logprobs": 21}, "top_logprobs", "from 0 to 20"),
        ({"tools": [{"function": {}}]}, "tools.0.function.name", "is required"),
        ({"tool_choice": "always"}, "tool_choice", '"required"'),
        ({"response_format": {"type": "xml"}}, "response_format.type", '"json_schema"'),
        ({"session_id": "x" * 257}, "session_id", "at most 256"),
    ],
)
def test_bad_field_is_named(demo_server: Server, fields: dict[str, object], param: str, problem: str) -> None:
    error = error_of(demo_server.post(CHAT, {"messages": user("Hi")} | fields), 400)
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert param in error["message"]
    assert problem in error["message"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"tool_choice": "required"}),
        (CHAT, {"tools": [READ_FILE], "tool_choice": {"type": "function", "function": {"name": "other"}}}),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "nonsense"}}}}),
        ("/v1/completions", {"prompt": ""}),
        ("/v1/completions", {"prompt": [1, 99999]}),
        ("/v1/completions", {"prompt": ["one"] * 9 + [[1, 99999]]}),
        ("/v1/completions", {"prompt": "a", "echo": True, "suffix": "b"}),
        ("/v1/completions", {"prompt": [1], "suffix": "b"}),
    ],
)
def test_impossible_request_is_refused_before_the_stream(demo_server: Server, path: str, fields: Any) -> None:
    response = demo_server.post(path, {"messages": user("Hi"), "stream": True} | fields)
    assert error_of(response, 400)["type"] == "invalid_request_error"


def test_whole_numbers_may_be_written_as_floats(demo_server: Server) -> None:
    def text(**fields: Any) -> str:
        return ask(demo_server, temperature=5, max_tokens=12, reasoning_effort="none", **fields)["choices"][0][
            "message"
        ]["content"]

    assert text(seed=42.0) == text(seed=42) != text(seed=43.0)
    assert text(seed=-7.0, logit_bias=[[70.0, 100]]) == text(seed=-7, logit_bias={"70": 100})
