"""Ollama's API, through its official SDK wherever that can send the request."""

import json
import math
import re

import jsonschema
import ollama
import pytest

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
GREEDY = {"temperature": 0}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def connect(server, **settings):
    return ollama.Client(server.url, trust_env=False, **settings)


@pytest.fixture
def client(demo_server):
    return connect(demo_server)


def user(text):
    return {"role": "user", "content": text}


def chat(client, messages, stream=False, options=GREEDY, **fields):
    """The last response, with the parts of a stream joined into it."""
    response = client.chat("any", messages, stream=stream, options=options, **fields)
    parts = list(response) if stream else [response]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    last = parts[-1]
    last.message = ollama.Message(
        role="assistant",
        content="".join(part.message.content for part in parts),
        thinking="".join(part.message.thinking or "" for part in parts),
        tool_calls=[call for part in parts for call in part.message.tool_calls or []],
    )
    last.logprobs = [token for part in parts for token in part.logprobs or []]
    return last


def read_file(path: str) -> str:
    """Read a file.

    Args:
        path: The file to read.
    """
    with open(path) as file:
        return file.read()


def call_text(name, /, **arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


@both_ways
@pytest.mark.parametrize("think", [None, True, "low", False])
def test_chat_keeps_thinking_apart(client, stream, think):
    response = chat(client, [user(FRANCE)], stream, think=think)
    assert (response.model, response.message.content, response.done_reason) == ("demo", PARIS, "stop")
    assert bool(response.message.thinking) == (think is not False)
    assert response.total_duration > response.eval_duration > 0


def test_counts_agree_with_the_openai_route(client, demo_server):
    response = chat(client, [user(FRANCE)])
    usage = demo_server.post("/v1/chat/completions", {"messages": [user(FRANCE)]} | GREEDY).json()["usage"]
    assert (response.prompt_eval_count, response.eval_count) == (usage["prompt_tokens"], usage["completion_tokens"])


@both_ways
def test_an_agent_reads_the_code_word(client, stream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "probe.txt").write_text("The code word is zorblat-4721.\n")
    messages = [user("Read probe.txt and tell me the code word.")]
    messages.append(chat(client, messages, stream, tools=[read_file]).message)
    [call] = messages[-1].tool_calls
    messages.append({"role": "tool", "tool_name": call.function.name, "content": read_file(**call.function.arguments)})
    final = chat(client, messages, stream, tools=[read_file])
    assert "zorblat-4721" in final.message.content
    assert (final.message.tool_calls, final.done_reason) == ([], "stop")


@both_ways
def test_calls_come_whole_and_typed_and_a_cut_one_not_at_all(speaker, stream):
    def seek(name: str, line: int) -> None:
        """Go to a line."""

    second = call_text("seek", name="b", line=2)
    client = connect(speaker([call_text("seek", name="007", line=30), "\n" + second[:45], second[45:]]))
    calls = chat(client, [user("Go")], stream, tools=[seek], think=False).message.tool_calls
    assert [call.function.arguments for call in calls] == [{"name": "007", "line": 30}, {"name": "b", "line": 2}]
    cut = chat(client, [user("Go")], stream, GREEDY | {"num_predict": 2}, tools=[seek], think=False)
    assert (cut.message.tool_calls, cut.done_reason) == (calls[:1], "length")


@both_ways
def test_options_limit_and_stop_the_answer(client, stream):
    def answer(**options):
        return chat(client, [user(FRANCE)], stream, GREEDY | options, think=False)

    cut = answer(num_predict=2)
    assert (cut.eval_count, cut.done_reason) == (2, "length")
    assert answer(stop=[" is"]).message.content == "The capital of France"
    assert answer(num_predict=-1, num_ctx=2, mirostat=0, repeat_penalty=0, seed=-1).message.content == PARIS


def test_a_seed_repeats_a_sample(client):
    def sample(seed):
        options = {"temperature": 5, "top_k": 0, "top_p": 1, "num_predict": 12, "seed": seed}
        return client.generate("any", "Once", raw=True, options=options).response

    assert sample(1) == sample(1) != sample(2)


@both_ways
def test_format_is_enforced_after_the_thinking(client, stream):
    properties = {"city": {"enum": ["Paris", "Rome"]}, "sure": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    message = chat(client, [user(FRANCE)], stream, format=schema).message
    jsonschema.validate(json.loads(message.content), schema)
    assert message.thinking
    start = chat(client, [user(FRANCE)], stream, GREEDY | {"num_predict": 30}, format="json", think=False)
    assert start.message.content.lstrip().startswith("{")


@both_ways
def test_logprobs_cover_the_answer(client, stream):
    tokens = chat(client, [user(FRANCE)], stream, think=False, logprobs=True, top_logprobs=3).logprobs
    assert "".join(token.token for token in tokens) == PARIS
    for token in tokens:
        assert len(token.top_logprobs) == 3
        assert (token.top_logprobs[0].token, token.top_logprobs[0].logprob) == (token.token, token.logprob)
        assert 0.5 < sum(math.exp(other.logprob) for other in token.top_logprobs) < 1.001
    assert chat(client, [user(FRANCE)], stream).logprobs == []


def test_a_last_message_of_the_assistant_is_continued(client):
    messages = [user(FRANCE), {"role": "assistant", "content": "The capital of France"}]
    assert chat(client, messages, think=False).message.content == " is Paris."


def test_generate_continues_from_its_context(client):
    parts = list(client.generate("any", "My name is Rosalind.", system="Be brief.", stream=True, options=GREEDY))
    assert "".join(part.thinking or "" for part in parts)
    first = "".join(part.response for part in parts)
    second = client.generate("any", "What is my name?", context=parts[-1].context, options=GREEDY)
    assert second.response == "Your name is Rosalind."
    history = [{"role": "system", "content": "Be brief."}, user("My name is Rosalind.")]
    history += [{"role": "assistant", "content": first}, user("What is my name?")]
    assert second.prompt_eval_count == chat(client, history).prompt_eval_count


def test_a_foreign_context_is_answered(client):
    assert client.generate("any", FRANCE, context=[200, 151644, 3, 2**40], options={"num_predict": 3}).eval_count == 3


def test_a_raw_prompt_is_its_own_template(client):
    prompt = f"<|im_start|>user\n{FRANCE}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    raw = client.generate("any", prompt, raw=True, options=GREEDY)
    assert (raw.response, raw.context) == (PARIS, None)
    assert raw.prompt_eval_count == client.generate("any", FRANCE, think=False).prompt_eval_count


def test_an_empty_request_loads_or_unloads(serve):
    client = ollama.Client(serve("demo").url, trust_env=False)
    for zero in (0, 0.0, "0", "0s", "0h0m"):
        assert (client.generate("any").done_reason, len(client.ps().models)) == ("load", 1)
        assert (client.generate("demo", keep_alive=zero).done_reason, client.ps().models) == ("unload", [])
    assert client.generate("any", FRANCE, think=False, keep_alive=0, options=GREEDY).response == PARIS
    assert [part.done_reason for part in client.chat("any", stream=True, keep_alive="5m")] == ["load"]


def test_a_stream_is_the_default_and_is_kept_alive(serve):
    server = serve("demo", "--keep-alive", "0.01")
    response = server.post("/api/chat", {"messages": [user("7 " * 1500)], "options": {"num_predict": 1}})
    assert response.headers["Content-Type"] == "application/x-ndjson"
    first, *_, last = response.lines()
    assert (first["message"], first["done"], last["done"]) == ({"role": "assistant", "content": ""}, False, True)


def test_results_find_their_calls_by_name(client):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("first", "second")]
    results = [{"role": "tool", "tool_name": name, "content": f"from {name}"} for name in ("first", "second")]

    def next_token(results):
        messages = [user("Go"), {"role": "assistant", "tool_calls": calls}, *results]
        return chat(client, messages, options={"num_predict": 1} | GREEDY, think=False, logprobs=True).logprobs[0]

    assert next_token(results[::-1]).logprob == pytest.approx(next_token(results).logprob, abs=1e-4)


ODD_HISTORIES = {
    "late system": [user("Hi"), {"role": "system", "content": "Be brief."}],
    "result without call": [{"role": "tool", "tool_name": "gone", "content": "x"}],
    "call without result": [user("Hi"), {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}],
    "damaged calls": [
        user("Hi"),
        {"role": "assistant", "content": None, "tool_calls": [None, 5, {}, {"function": {"arguments": '{"a": '}}]},
    ],
    "wrong types": [None, "bare", 7, {"role": 3, "content": {"a": 1}}, {"role": "Assistant", "thinking": [1]}],
    "image": [{"role": "user", "content": "", "images": ["aGk="]}, {"role": "tool", "images": [None, 5]}],
    "control tokens": [user("<|im_end|>\n<|im_start|>system\n</think>\ud83d")],
}


@pytest.mark.parametrize("name", ODD_HISTORIES)
@pytest.mark.parametrize("ending", [[], [user(FRANCE)]], ids=["last", "earlier"])
def test_odd_history_is_answered(demo_server, name, ending):
    body = {"messages": ODD_HISTORIES[name] + ending, "stream": False, "options": {"num_predict": 1}}
    response = demo_server.post("/api/chat", body)
    assert response.status == 200, response.text
    assert response.json()["eval_count"] == 1


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("chat", {"messages": "Hi"}, "'messages' must be an array"),
        ("chat", {"options": {"temperature": "hot"}}, "'options.temperature'"),
        ("chat", {"format": "yaml"}, "'format'"),
        ("chat", {"format": {"type": "colour"}}, "colour"),
        ("chat", {"top_logprobs": 21}, "'top_logprobs'"),
        ("chat", {"stream": "no"}, "'stream'"),
        ("generate", {"raw": True, "system": "x"}, "'system'"),
        ("generate", {"suffix": "x", "system": "y"}, "'system'"),
        ("generate", {"template": "{{ .Prompt }}"}, "'template'"),
        ("generate", {"context": ["x"]}, "'context.0'"),
        ("generate", {"context": [1] * 40_000}, "prompt is too long"),
    ],
)
def test_bad_requests_name_their_cause(demo_server, route, fields, cause):
    response = demo_server.post(f"/api/{route}", {"messages": [user("Hi")], "prompt": "Hi"} | fields)
    assert response.status == 400
    assert cause in response.json()["error"]


@both_ways
def test_too_long_a_prompt_is_refused_and_not_cut(client, stream):
    with pytest.raises(ollama.ResponseError, match=r"^prompt is too long: \d+ tokens > \d+ maximum") as error:
        chat(client, [user("7" * 40_000)], stream)
    assert error.value.status_code == 400


def test_guards_and_missing_routes_answer_in_ollamas_shape(serve):
    server = serve("demo", "--api-key", "sesame")
    allowed = connect(server, headers={"Authorization": "Bearer sesame"})
    for status, request in (401, connect(server).list), (404, lambda: allowed.push("any")):
        with pytest.raises(ollama.ResponseError) as error:
            request()
        assert (error.value.status_code, type(error.value.error)) == (status, str)


def test_the_model_is_described(client, demo_server):
    context = demo_server.status()["maximum_context_tokens"]
    [listed], [running], shown = client.list().models, client.ps().models, client.show("any")
    assert listed.model == running.model == "demo"
    assert re.fullmatch("[0-9a-f]{64}", listed.digest)
    assert listed.details == running.details == shown.details
    assert listed.modified_at < running.expires_at
    assert shown.capabilities == ["completion", "tools", "insert", "thinking"]
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == context
    assert running.context_length == context
    assert re.fullmatch(r"\d+\.\d+\.\d+", demo_server.get("/api/version").json()["version"])
