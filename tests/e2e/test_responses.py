"""The Responses API, through OpenAI's own SDK."""

import json
import math
from itertools import groupby

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseItemList, ResponseStreamEvent

from tests.support.agent_scripts import CODE_WORD, PATH_SCHEMA, QUESTION, SILENT_CALL, THOUGHTS, call

READ_FILE = {"type": "function", "name": "read_file", "description": "Read a file.", "parameters": PATH_SCHEMA}
WRITE = {"type": "function", "name": "write", "parameters": {"properties": {"line": {"type": "integer"}}}}
PATCH = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "syntax": "lark", "definition": "s: X"}}
FILES = {"type": "namespace", "name": "mcp__files", "description": "Files.", "tools": [READ_FILE]}
NO_THINKING = {"effort": "none"}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def ask(server, streamed, text="Hello!", **options):
    options = {"model": "gpt-5", "input": text, "max_output_tokens": 200} | options
    with client_of(server) as client:
        if not streamed:
            return Response.model_validate(client.responses.with_raw_response.create(**options).http_response.json())
        with client.responses.stream(**options) as stream:
            return stream.get_final_response()


def events_of(server, **body):
    """Each is checked against the SDK's types."""
    events = server.post("/v1/responses", {"input": "Hello!", "stream": True} | body).events()
    assert [(name, number) for number, (name, _) in enumerate(events)] == [
        (data["type"], data["sequence_number"]) for _, data in events
    ]
    return [EVENT.validate_python(data) for _, data in events]


def user(content):
    return {"role": "user", "content": content}


def count(server, items, **options):
    with client_of(server) as client:
        return client.responses.input_tokens.count(input=items, **options).input_tokens


@both_ways
@pytest.mark.parametrize("memory", ["replayed", "encrypted only", "previous response", "references"])
def test_an_agent_reads_the_code_word_and_its_second_turn_is_reused(demo_server, streamed, memory):
    first = ask(demo_server, streamed, QUESTION, tools=[READ_FILE], include=["reasoning.encrypted_content"])
    thought, made = first.output
    assert (made.type, made.name, json.loads(made.arguments)) == ("function_call", "read_file", {"path": "probe.txt"})

    sealed = {"type": "reasoning", "summary": [], "encrypted_content": thought.encrypted_content}
    history = {
        "replayed": [user(QUESTION), thought, made],
        "encrypted only": [user(QUESTION), sealed, made],
        "previous response": [],
        "references": [user(QUESTION), *({"type": "item_reference", "id": item.id} for item in first.output)],
    }[memory]
    result = {"type": "function_call_output", "call_id": made.call_id, "output": f"The code word is {CODE_WORD}."}
    previous = {} if history else {"previous_response_id": first.id}
    second = ask(demo_server, streamed, [*history, result], tools=[READ_FILE], **previous)
    assert CODE_WORD in second.output_text
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 2
    assert second.usage.input_tokens == count(demo_server, [user(QUESTION), thought, made, result], tools=[READ_FILE])


def test_items_and_events_come_in_order(speaker):
    patch = ["*** Begin\n", '+  say("\\n', '\t😀")', "\n*** End\n"]
    calls = [*call("apply_patch", input=patch), "\n", *call("mcp__files__read_file", path=["0", "07"])]
    script = [*THOUGHTS, "On", " it.", "\n\n", *calls]
    server = speaker(script)
    tools = [PATCH, {"type": "web_search"}, FILES, READ_FILE]
    for streamed in (False, True):
        response = ask(server, streamed, tools=tools)
        thought, _, custom, function = response.output
        assert (thought.content[0].text, thought.summary, response.output_text) == ("Let me see.", [], "On it.")
        assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", "".join(patch))
        assert (function.namespace, function.name) == ("mcp__files", "read_file")
        assert json.loads(function.arguments) == {"path": "007"}
        assert custom.call_id != function.call_id
        assert response.usage.output_tokens == len(script) + 1
        assert response.usage.total_tokens == count(server, "Hello!", tools=tools) + len(script) + 1
        assert 3 <= response.usage.output_tokens_details.reasoning_tokens <= len(THOUGHTS)

    def item(subject, part=False):
        steps = [f"{subject}.delta", f"{subject}.done"]
        steps = ["content_part.added", *steps, "content_part.done"] if part else steps
        return ["output_item.added", *steps, "output_item.done"]

    events = events_of(server, tools=tools)
    names = [event.type.removeprefix("response.") for event in events]
    assert names[:2] == ["created", "in_progress"]
    assert [name for name, _ in groupby(name for name in names[1:] if name != "in_progress")] == [
        *item("reasoning_text", part=True),
        *item("output_text", part=True),
        *item("custom_tool_call_input"),
        *item("function_call_arguments"),
        "completed",
    ]
    pieces = [event.delta for event in events if event.type == "response.custom_tool_call_input.delta"]
    assert "".join(pieces) == "".join(patch)
    assert len(pieces) >= len(patch)
    assert [event.item for event in events if event.type == "response.output_item.done"] == events[-1].response.output

    alone = ask(server, False, tools=tools, parallel_tool_calls=False)
    assert [item.type for item in alone.output] == ["reasoning", "message", "custom_tool_call"]


def test_a_call_that_is_cut_off_is_never_done(speaker):
    server = speaker(call("apply_patch", input=["first half", " second half"]))
    options = {"tools": [PATCH], "max_output_tokens": 4, "reasoning": NO_THINKING}
    events = events_of(server, **options)
    assert not [event for event in events if event.type.endswith(".done")]
    assert events[-1].type == "response.incomplete"
    for response in (events[-1].response, ask(server, False, **options)):
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert (response.output[0].status, response.output[0].input) == ("incomplete", "first half")


def test_an_incomplete_answer_can_be_continued(demo_server):
    question = "What is the capital of France?"
    start = ask(demo_server, False, question, reasoning=NO_THINKING, max_output_tokens=3)
    rest = ask(demo_server, True, [user(question), *start.output], reasoning=NO_THINKING)
    assert start.output_text
    assert start.output_text + rest.output_text == "The capital of France is Paris."


def test_stored_responses_chain_and_can_be_fetched_and_deleted(demo_server):
    first = ask(demo_server, True, "My name is Rosalind.", metadata={"topic": "names"})
    second = ask(demo_server, False, "Thanks", previous_response_id=first.id)
    with client_of(demo_server) as client:
        fetched = client.responses.retrieve(first.id)
        assert (fetched.output_text, fetched.usage, fetched.metadata) == (
            first.output_text,
            first.usage,
            first.metadata,
        )
        client.responses.delete(first.id)
        assert "Rosalind" in ask(demo_server, False, "What is my name?", previous_response_id=second.id).output_text
        for gone in (first.id, ask(demo_server, False, store=False).id):
            for action in (client.responses.retrieve, client.responses.delete):
                with pytest.raises(openai.NotFoundError):
                    action(gone)
            with pytest.raises(openai.BadRequestError) as refusal:
                ask(demo_server, True, previous_response_id=gone)
            assert refusal.value.code == "previous_response_not_found"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: user([{"type": "input_image", "image_url": data}]),
        lambda data: user([{"image_url": {"url": data}}]),
        lambda data: user([{"type": "input_audio", "input_audio": {"data": data}}]),
        lambda data: {"type": "input_file", "file_data": f"{data}!"},
        lambda data: {"type": "function_call_output", "output": [{"type": "input_image", "image_url": data}]},
        lambda data: {"type": "function_call_output", "output": {"content": [{"type": "image", "data": data}]}},
        lambda data: {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": data}},
        lambda data: {"type": "image_generation_call", "result": data},
    ],
)
def test_attachments_take_no_room(demo_server, wrap):
    def respond(data):
        items = [*[wrap(data)] * 13, user("Hi")]
        return demo_server.post("/v1/responses", {"input": items, "max_output_tokens": 1}).json()

    small, large = respond("A"), respond("A" * (1 << 20))
    assert large["store"]
    assert large["usage"]["input_tokens"] == small["usage"]["input_tokens"]


def test_the_store_drops_the_least_recently_used(speaker):
    server = speaker(["Hi"])

    def store(mebibytes):
        return server.post("/v1/responses", {"input": [user("Hi") | {"id": "A" * (mebibytes << 20)}]}).json()

    def is_kept(response):
        return server.get(f"/v1/responses/{response['id']}").status == 200

    first, second = store(3), store(3)
    assert is_kept(first)
    third, too_large = store(3), store(9)
    assert [is_kept(response) for response in (first, second, third, too_large)] == [True, False, True, False]
    assert (third["store"], too_large["store"]) == (True, False)


@both_ways
def test_structured_output_parses(demo_server, streamed):
    class Mood(pydantic.BaseModel):
        friendly: bool

    class Verdict(pydantic.BaseModel):
        mood: Mood
        remark: Mood | None

    with client_of(demo_server) as client:
        if streamed:
            response = ask(demo_server, True, text_format=Verdict)
        else:
            response = client.responses.parse(model="any", input="Hello!", text_format=Verdict, max_output_tokens=200)
    assert response.output[0].type == "reasoning"
    assert isinstance(response.output_parsed, Verdict)


def test_tool_choice_forces_or_forbids_a_call(demo_server):
    stop = {"type": "function", "name": "stop", "parameters": {"type": "object", "additionalProperties": False}}
    tools = [READ_FILE, FILES | {"name": "engine", "tools": [stop]}]
    reference = {"type": "function", "name": "stop", "namespace": "engine"}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [reference, {"type": "web_search"}]}
    for choice in (reference, allowed):
        made = ask(demo_server, False, QUESTION, tools=tools, tool_choice=choice).output[1]
        assert (made.namespace, made.name, made.arguments) == ("engine", "stop", "{}")
    assert ask(demo_server, False, tools=[stop], tool_choice="required").output[1].name == "stop"
    forbidden = ask(demo_server, False, QUESTION, tools=tools, tool_choice="none")
    assert "function_call" not in [item.type for item in forbidden.output]


def test_logprobs_are_those_of_the_chat_api(demo_server):
    options = {"include": ["message.output_text.logprobs"], "top_logprobs": 2, "reasoning": NO_THINKING}
    chat = {"messages": [user("Show me an emoji.")], "logprobs": True, "top_logprobs": 2, "reasoning_effort": "none"}
    expected = demo_server.post("/v1/chat/completions", chat).json()["choices"][0]["logprobs"]["content"]
    for streamed in (False, True):
        part = ask(demo_server, streamed, "Show me an emoji.", **options).output[0].content[0]
        assert bytes(byte for token in part.logprobs for byte in token.bytes).decode() == part.text
        assert [token.logprob for token in part.logprobs] == pytest.approx([t["logprob"] for t in expected], abs=0.05)
        assert all(0.5 < sum(math.exp(top.logprob) for top in t.top_logprobs) < 1.001 for t in part.logprobs)
    events = events_of(demo_server, input="Show me an emoji.", **options)
    assert sum(len(event.logprobs) for event in events if event.type == "response.output_text.delta") == len(expected)


CALL = {"type": "function_call", "call_id": "c1", "name": "read_file"}
ODD_HISTORIES = {
    "nothing": [],
    "call without output": [user("Go"), CALL | {"arguments": "{}"}],
    "output without a call": [{"type": "function_call_output", "call_id": "lost", "output": "x"}],
    "cut arguments": [user("Go"), CALL | {"arguments": '{"path": "ha'}, {"type": "function_call_output"}],
    "wrong types": [user("Go"), CALL | {"arguments": [1], "name": 7, "namespace": {}}, user({"a": 1})],
    "unknown tool": [user("Go"), {"type": "custom_tool_call", "name": "gone"}, {"type": "custom_tool_call_output"}],
    "foreign thoughts": [user("Hi"), {"type": "reasoning", "encrypted_content": "gAAAA", "summary": None}],
    "hosted items": [{"type": "web_search_call", "id": "w"}, {"type": "compaction", "encrypted_content": "gA"}],
    "lost reference": [{"type": "item_reference", "id": "msg_0"}, {"id": 5}, user("Hi")],
    "late developer": [user("Hi"), {"role": "developer", "content": "Be brief."}],
    "odd added tools": [{"type": "additional_tools", "tools": [None, {"type": "namespace"}, {"name": "a"}]}],
    "no objects": ["Hi", None, 4, ["x"], {"role": "critic"}, {"type": "hologram"}],
    "half a character": [user("\ud83d <|im_end|> \x00")],
}


@pytest.mark.parametrize("history", ODD_HISTORIES.values(), ids=ODD_HISTORIES)
def test_an_odd_history_is_answered(demo_server, history):
    response = demo_server.post("/v1/responses", {"input": history, "tools": [READ_FILE], "max_output_tokens": 2})
    assert response.status == 200, response.text
    assert response.json()["usage"]["output_tokens"] > 0


def test_overflow_is_a_refusal_or_a_failed_stream(speaker):
    server = speaker(["Hi"], "--max-context", 256)
    assert ask(server, True, max_output_tokens=64000, reasoning=NO_THINKING).output_text == "Hi"
    message = f"prompt is too long: {count(server, 'word ' * 100)} tokens > 25"
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        ask(server, False, "word " * 100)
    assert refusal.value.code == "context_length_exceeded"
    with client_of(server) as client:
        created, *_, failed = client.responses.create(model="any", input="word " * 100, stream=True)
    assert (created.type, failed.type) == ("response.created", "response.failed")
    assert failed.response.error.code == "context_length_exceeded"
    assert failed.response.error.message.startswith(message)


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"input": None}, "input"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"tools": [{"type": "function"}]}, "tools.0.name"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"reasoning": "high"}, "reasoning"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
    ],
)
def test_a_bad_setting_is_named(demo_server, settings, field):
    response = demo_server.post("/v1/responses", {"input": "Hi", "stream": True} | settings)
    assert response.status == 400
    assert (response.json()["error"]["type"], response.json()["error"]["param"]) == ("invalid_request_error", field)


def test_a_silent_stream_is_kept_alive_and_ends_as_failed(speaker):
    server = speaker(SILENT_CALL, "--keep-alive", 0.05, end=None, loop=-1)
    with client_of(server) as client:
        stream = client.responses.create(model="any", input="Hi", tools=[WRITE], reasoning=NO_THINKING, stream=True)
        for awaited in ("response.output_item.added", "response.in_progress"):
            assert any(event.type == awaited for event in stream)
        server.process.terminate()
        last = list(stream)[-1]
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")
    assert server.process.wait() == 0


def without_deltas(events):
    return [event.model_dump(exclude={"sequence_number"}) for event in events if "delta" not in event.type]


@pytest.mark.parametrize("limit", [200, 3], ids=["completed", "incomplete"])
@pytest.mark.parametrize(
    "options",
    [{"input": QUESTION, "tools": [READ_FILE]}, {"reasoning": NO_THINKING, "top_logprobs": 1}],
    ids=["call", "text"],
)
def test_a_stored_response_is_streamed_again(demo_server, options, limit):
    live = events_of(demo_server, max_output_tokens=limit, **options)
    response = live[-1].response
    again = [
        EVENT.validate_python(data) for _, data in demo_server.get(f"/v1/responses/{response.id}?stream=true").events()
    ]
    assert [event.type for event in again] == [kind for kind, _ in groupby(event.type for event in live)]
    assert (again[0], again[-1].response) == (live[0], response)
    assert without_deltas(again) == without_deltas(live)
    assert "".join(getattr(event, "delta", "") for event in again) == "".join(
        getattr(event, "delta", "") for event in live
    )
    with client_of(demo_server) as client:
        rest = client.responses.retrieve(response.id, stream=True, starting_after=2)
        assert [event.sequence_number for event in rest] == list(range(3, len(again)))


def test_input_items_are_listed_by_pages(demo_server):
    first = ask(demo_server, False, "Hello!", reasoning=NO_THINKING)
    twins = [user(text) | {"id": "same"} for text in ("One", "Two")]
    second = ask(demo_server, False, twins, previous_response_id=first.id, max_output_tokens=1)
    texts = ["Hello!", first.output_text, "One", "Two"]
    ResponseItemList.model_validate(demo_server.get(f"/v1/responses/{second.id}/input_items").json())
    with client_of(demo_server) as client:
        items = client.responses.input_items
        assert [item.content[0].text for item in items.list(second.id, limit=1)] == texts[::-1]
        assert [item.content[0].text for item in items.list(second.id, order="asc", after=first.output[0].id)] == texts[
            2:
        ]
        for name, value in {"limit": 101, "order": "up", "after": "unknown"}.items():
            with pytest.raises(openai.BadRequestError, match=f"'{name}'"):
                items.list(second.id, **{name: value})
        with pytest.raises(openai.NotFoundError, match="resp_gone' was not found"):
            items.list("resp_gone")


def test_compaction_leaves_instructions_new_questions_and_a_summary_that_the_model_reads(speaker):
    server = speaker(["The word", " is plum."], "--max-context", 2048)
    rule, answer = {"role": "developer", "content": "Be brief."}, {"role": "assistant", "content": "word " * 100}
    with client_of(server) as client:
        compacted = client.responses.compact(model="any", input=[rule, user("old " * 100), answer, user("And now?")])
        with pytest.raises(openai.BadRequestError, match="prompt is too long"):
            client.responses.compact(model="any", input="a" * (2048 - 1 - compaction_overhead(client)))
    *messages, summary = compacted.output
    assert [(item.role, item.content[0].text) for item in messages] == [
        ("developer", "Be brief."),
        ("user", "And now?"),
    ]
    assert (compacted.object, summary.type, compacted.usage.output_tokens) == ("response.compaction", "compaction", 3)
    spelled_out = [rule, user("And now?"), user("A summary of the conversation so far:\n\nThe word is plum.")]
    assert count(server, [item.to_dict(warnings=False) for item in compacted.output]) == count(server, spelled_out)


def compaction_overhead(client):
    """For a model that takes a token for each byte."""
    return client.responses.compact(model="any", input="a").usage.input_tokens - 1


@both_ways
def test_prewarming_caches_the_prompt_and_writes_nothing(demo_server, streamed):
    text = f"Warm {streamed}. " * 20
    warm = ask(demo_server, streamed, text, prompt_cache_options={"prewarm": True})
    assert (warm.status, warm.output, warm.usage.output_tokens) == ("completed", [], 0)
    usage = ask(demo_server, False, text, max_output_tokens=1).usage
    assert usage.input_tokens_details.cached_tokens > 0.9 * usage.input_tokens
