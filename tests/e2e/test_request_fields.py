"""What a request holds is acted on or refused by name, on every API."""

import base64
import math

import pytest

from tests.support.chat_client import CHAT, ask, ask_chunks, error_of, sdk, user
from tests.support.scripted_models import write_die

ROUTES = {
    CHAT: lambda fields: {"messages": user("Hi"), "max_tokens": 1} | fields,
    "/v1/completions": lambda fields: {"prompt": "Hi", "max_tokens": 1} | fields,
    "/v1/responses": lambda fields: {"input": "Hi", "max_output_tokens": 1} | fields,
    "/v1/messages": lambda fields: {"messages": user("Hi"), "max_tokens": 1} | fields,
    "/api/chat": lambda fields: {"messages": user("Hi"), "options": {"num_predict": 1} | fields},
    "/api/generate": lambda fields: {"prompt": "Hi", "options": {"num_predict": 1} | fields},
}
# A value that asks for something, and the default of the server that has the field.
FOREIGN = {
    "mirostat": (2, 0),
    "typical_p": (0.5, 1.0),
    "tfs_z": (0.9, 1),
    "top_n_sigma": (1.5, -1),
    "xtc_probability": (0.5, 0.0),
    "dry_multiplier": (0.8, 0.0),
    "dynatemp_range": (0.3, 0.0),
    "samplers": (["top_k"], []),
    "grammar": ('root ::= "yes"', ""),
    "json_schema": ({"type": "integer"}, None),
    "guided_choice": (["yes", "no"], None),
    "guided_regex": ("[0-9]+", None),
    "structured_outputs": ({"regex": "a+"}, {"regex": None, "disable_fallback": False}),
    "bad_words": (["Paris"], []),
    "allowed_token_ids": ([5], None),
    "stop_token_ids": ([5], []),
    "min_tokens": (10, 0),
    "ignore_eos": (True, False),
    "use_beam_search": (True, False),
    "best_of": (3, 1),
    "n": (2, 1),
    "truncate_prompt_tokens": (100, None),
    "functions": ([{"name": "f"}], []),
    "modalities": (["text", "audio"], ["text"]),
    "web_search_options": ({}, None),
}
A, B, C = map(ord, "abc")
PDF = base64.b64encode(b"%PDF-1.7 Total: 120 EUR").decode()
FILE_PART = {"type": "file", "file": {"filename": "invoice.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}}
DOCUMENT = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}}


@pytest.mark.parametrize("route", ROUTES)
def test_fields_of_other_servers_are_refused_unless_they_ask_for_nothing(demo_server, route):
    for name, (active, _) in FOREIGN.items():
        if name == "n" and route.endswith("completions"):
            continue
        response = demo_server.post(route, ROUTES[route]({name: active}))
        assert (response.status, f"{name}'" in response.text) == (400, True), name
    neutral = {name: default for name, (_, default) in FOREIGN.items()} | {"mirostat_tau": 5, "never_heard_of": 1}
    assert demo_server.post(route, ROUTES[route](neutral)).status == 200


@pytest.fixture
def die(serve, tmp_path):
    return serve(write_die(tmp_path / "die", {"a": 10, "b": 9, "c": 8}), "--temperature", 0)


def complete(server, **fields):
    response = server.post("/v1/completions", {"prompt": "x", "max_tokens": 4} | fields)
    assert response.status == 200, response.text
    return response.json()["choices"][0]


def test_logit_bias_is_added_before_the_draw(die):
    assert complete(die, logit_bias={B: 0.9})["text"] == "aaaa"
    assert complete(die, logit_bias={B: 1.1})["text"] == "bbbb"
    assert complete(die, logit_bias={A: -100, B: -100})["text"] == "cccc"
    assert complete(die, logit_bias=[[A, False], [C, 1.5]])["text"] == "cccc"
    assert set(complete(die, logit_bias={A: -100}, temperature=1, seed=1, max_tokens=100)["text"]) == {"b", "c"}
    own = complete(die, logit_bias={B: 5}, logprobs=0)["logprobs"]["token_logprobs"][0]
    assert own == pytest.approx(-math.log(math.e + 1 + 1 / math.e), abs=0.02)


@pytest.mark.parametrize(
    "bias", [{"Paris": 1}, {"-1": 1}, {"5": 101}, {"5": "x"}, {"9999999": 1}, [["a", 1]], [[1]], 3]
)
def test_a_wrong_logit_bias_is_named(demo_server, bias):
    assert "logit_bias" in error_of(demo_server.post(CHAT, ROUTES[CHAT]({"logit_bias": bias})), 400)["message"]


def test_ollamas_penalties_look_back_over_a_window(die):
    def answer(prompt, **options):
        request = {"prompt": prompt, "raw": True, "stream": False, "options": {"num_predict": 1} | options}
        return die.post("/api/generate", request).json()["response"]

    inside, outside = "a" + "x" * 63, "a" + "x" * 64
    for penalty in ({"repeat_penalty": 2}, {"presence_penalty": 2}, {"frequency_penalty": 2}):
        assert (answer(inside, **penalty), answer(outside, **penalty)) == ("b", "a")
        assert answer(outside, repeat_last_n=-1, **penalty) == "b"
        assert answer("a", repeat_last_n=0, **penalty) == "a"
    assert answer("x", repeat_penalty=2, repeat_last_n=1, num_predict=6) == "ababab"
    assert answer("x", repeat_penalty=2, repeat_last_n=2, num_predict=6) == "abcabc"
    assert complete(die, prompt=outside, repetition_penalty=2, max_tokens=1)["text"] == "b"


def test_a_custom_tool_takes_free_text_in_chat_completions(speaker):
    code = 'print("é\\n")\n  x = 1'
    call = [
        "</think><tool_call>\n<function=run>\n<parameter=input>\n",
        code[:8],
        code[8:],
        "\n</parameter>\n</function>",
    ]
    server = speaker([*call, "\n</tool_call>"])
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "print.+"}}
    tools = [{"type": "custom", "custom": {"name": "run", "description": "Runs Python.", "format": grammar}}]
    with sdk(server) as client:
        (choice,) = client.chat.completions.create(model="any", messages=user("Hi"), tools=tools).choices
    (made,) = choice.message.tool_calls
    assert (choice.finish_reason, made.type, made.custom.name, made.custom.input) == (
        "tool_calls",
        "custom",
        "run",
        code,
    )

    deltas = [chunk["choices"][0]["delta"] for chunk in ask_chunks(server, tools=tools)]
    pieces = [delta["tool_calls"][0] for delta in deltas if "tool_calls" in delta]
    assert (pieces[0]["type"], pieces[0]["custom"]["name"]) == ("custom", "run")
    assert "".join(piece["custom"]["input"] for piece in pieces) == code

    history = [*user("Hi"), choice.message.to_dict(), {"role": "tool", "tool_call_id": made.id, "content": "é"}]
    prompt = server.post("/apply-template", {"messages": history, "tools": tools}).json()["prompt"]
    assert all(part in prompt for part in ("Runs Python.", "print.+", code))


@pytest.mark.parametrize(
    ("route", "key", "part", "kind"),
    [
        (CHAT, "messages", {"type": "file", "file": {"file_id": "file-1"}}, "file"),
        (CHAT, "messages", {"type": "input_audio", "input_audio": {"data": PDF, "format": "wav"}}, "recording"),
        (CHAT, "messages", {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}}, "video"),
        ("/v1/responses", "input", {"type": "input_file", "file_id": "file-1"}, "file"),
        ("/v1/messages", "messages", DOCUMENT, "file"),
    ],
)
def test_an_attachment_that_was_just_sent_and_cannot_be_read_is_an_error(demo_server, route, key, part, kind):
    question = {"role": "user", "content": [part, {"type": "text", "text": "What is the total?"}]}
    response = demo_server.post(route, ROUTES[route]({key: [question]}))
    assert response.status == 400
    assert f"the attached {kind} cannot be read" in response.text
    later = [question, {"role": "assistant", "content": "Sorry."}, *user("Hi")]
    assert demo_server.post(route, ROUTES[route]({key: later})).status == 200


@pytest.mark.parametrize("server_name", ["demo_server", "seeing_server"])
def test_older_attachments_and_those_of_tools_become_notes(request, server_name):
    server = request.getfixturevalue(server_name)
    attached = {"role": "user", "content": [FILE_PART]}
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "read", "arguments": "{}"}}]}
    history = [attached, call, {"role": "tool", "tool_call_id": "1", "content": [FILE_PART]}, attached]
    prompt = server.post("/apply-template", {"messages": history}).json()["prompt"]
    assert prompt.count('[The file "invoice.pdf" was left out here, because the PDF is damaged') == 3
    assert ask(server, messages=history, max_tokens=1)["usage"]["completion_tokens"] == 1


def test_a_reference_to_a_lost_answer_becomes_a_note(demo_server):
    def tokens(answer):
        items = [*user("Hi"), answer, *user("Again")]
        return demo_server.post("/v1/responses/input_tokens", {"input": items}).json()["input_tokens"]

    note = {"role": "assistant", "content": "[An answer was left out here, because it is no longer kept.]"}
    assert tokens({"type": "item_reference", "id": "msg_0"}) == tokens(note)
