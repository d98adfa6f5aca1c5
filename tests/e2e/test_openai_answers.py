"""How chat completions deliver what a model writes, with models whose words the test dictates."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tests.support.chat_client import ask, ask_chunks, sdk, tool, user
from tests.support.scripted_models import END_OF_TEXT, write_speaker
from tests.support.server import Server

Speaker = Callable[..., Server]
THOUGHT = ["hmm", "</think>", "\n\n"]
WRITE = tool("write", path={"type": "string"}, lines={"type": "integer"})


def call(path: list[Any], lines: int) -> list[Any]:
    start = ["<tool_call>", "\n<function=", "write", ">\n<parameter=path>\n"]
    return [
        *start,
        *path,
        f"\n</parameter>\n<parameter=lines>\n{lines}\n</parameter>\n",
        "</function>\n",
        "</tool_call>",
    ]


def answer(server: Server, **request: Any) -> tuple[str, str, list[tuple[str, str]], str]:
    """Reasoning, text, calls and finish reason, which must be the same whole and as the SDK joins the stream."""
    whole = ask(server, **request)["choices"][0]
    with sdk(server) as client, client.chat.completions.stream(model="", messages=user("Hi"), extra_body=request) as s:
        # The SDK's final completion raises if the answer was cut.
        snapshot = [event.snapshot for event in s if event.type == "chunk"][-1]
    results = []
    for choice in (whole, snapshot.choices[0].model_dump()):
        message = choice["message"]
        calls = message.get("tool_calls") or []
        assert len({each["id"] for each in calls}) == len(calls)
        spelled = [(each["function"]["name"], each["function"]["arguments"]) for each in calls]
        results.append(
            (message.get("reasoning_content", ""), message["content"] or "", spelled, choice["finish_reason"])
        )
    assert results[0] == results[1]
    return results[0]


def test_thoughts_opened_by_the_prompt_are_kept_apart(speaker: Speaker) -> None:
    server = speaker(["hmm", ", well", "</think>", "\n\n", "Hi"])
    assert answer(server) == ("hmm, well", "Hi", [], "stop")
    assert answer(server, max_completion_tokens=2) == ("hmm, well", "", [], "length")
    assert ask(server)["usage"]["completion_tokens"] == 6


def test_parallel_calls_have_their_own_ids_and_typed_arguments(speaker: Speaker) -> None:
    server = speaker([*THOUGHT, "Two files.", "\n\n", *call(["00742"], 30), "\n", *call(["b"], 2)])
    _, text, calls, reason = answer(server, tools=[WRITE])
    assert (text, reason) == ("Two files.", "tool_calls")
    expected = [("write", {"path": "00742", "lines": 30}), ("write", {"path": "b", "lines": 2})]
    assert [(name, json.loads(arguments)) for name, arguments in calls] == expected
    assert answer(server, tools=[WRITE], parallel_tool_calls=False)[2:] == (calls[:1], "tool_calls")


def test_call_is_named_at_once_and_its_arguments_stream(speaker: Speaker) -> None:
    words = ["first ", "second ", "third"]
    chunks = ask_chunks(speaker([*THOUGHT, *call(words, 1)]), tools=[WRITE])
    start, *pieces = [piece for chunk in chunks for piece in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert start["id"]
    assert (start["type"], start["index"], start["function"]) == ("function", 0, {"name": "write", "arguments": ""})
    assert all(set(piece) == {"index", "function"} and set(piece["function"]) == {"arguments"} for piece in pieces)
    places = [i for word in words for i, piece in enumerate(pieces) if word.strip() in piece["function"]["arguments"]]
    assert len(set(places)) == len(words)


def test_call_cut_by_the_limit_is_left_open(speaker: Speaker) -> None:
    script = [*THOUGHT, *call(["half a", " file"], 1)]
    _, _, [(name, arguments)], reason = answer(speaker(script), tools=[WRITE], max_tokens=script.index(" file"))
    assert (name, reason) == ("write", "length")
    assert arguments.endswith('"half a')


def test_characters_split_over_tokens_come_whole(speaker: Speaker) -> None:
    emoji = [b"\xf0\x9f", b"\x98", b"\x80"]
    server = speaker([*emoji, "</think>", *emoji, b"\xff", "!", *call(emoji, 1)])
    reasoning, text, [(_, arguments)], _ = answer(server, tools=[WRITE])
    assert (reasoning, text, json.loads(arguments)["path"]) == ("😀", "😀�!", "😀")


def test_stop_strings_match_in_the_answer_only(speaker: Speaker) -> None:
    server = speaker(["the END", "</think>", "\n\n", "one, ", "EN", "D", " two ", "FI"], end=END_OF_TEXT)
    assert answer(server, stop="END") == ("the END", "one,", [], "stop")
    assert answer(server, stop=["FIN", ""]) == ("the END", "one, END two FI", [], "stop")


def test_budget_ends_endless_thinking(speaker: Speaker) -> None:
    server = speaker(["Wait", ", but "], end=None)
    assert answer(server, max_tokens=60)[1] == ""
    reasoning, text, _, _ = answer(server, max_tokens=200, thinking_budget=6)
    assert reasoning.count("Wait") == 3
    assert text.startswith("Wait, but Wait")


@pytest.mark.parametrize(
    "response_format", [{"type": "json_object"}, {"type": "json_schema", "schema": {"type": "object"}}]
)
def test_format_binds_only_after_the_thoughts(speaker: Speaker, response_format: object) -> None:
    server = speaker([*THOUGHT, '{"a"', ": 1}", " and some prose"])
    reasoning, text, _, reason = answer(server, response_format=response_format, temperature=0)
    assert (reasoning, json.loads(text), reason) == ("hmm", {"a": 1}, "stop")


def test_sampling_fields_reach_the_sampler(speaker: Speaker) -> None:
    server = speaker(["a", "b"], end=None)

    def text(**sampling: object) -> str:
        return ask(server, enable_thinking=False, max_tokens=20, **sampling)["choices"][0]["message"]["content"]

    steady = "ab" * 10
    assert text(temperature=50, seed=1) == text(temperature=50, seed=1) != text(temperature=50, seed=2)
    for narrowing in ({"top_k": 1}, {"top_p": 0.001}, {"min_p": 0.9}):
        assert text(temperature=50, **narrowing) == steady
    for penalty in ("presence_penalty", "frequency_penalty"):
        assert text(temperature=0, **{penalty: 100}) != steady


def test_defaults_come_from_the_publisher_and_the_command_line(serve: Speaker, tmp_path: Path) -> None:
    model = write_speaker(tmp_path / "model", ["Wait", ", but "], end=None)
    (model / "generation_config.json").write_text(json.dumps({"do_sample": True, "temperature": 50}))
    server = serve(model, "--thinking-budget", 4)

    def thoughts(**fields: object) -> str:
        return ask(server, max_tokens=20, seed=1, **fields)["choices"][0]["message"]["reasoning_content"]

    assert thoughts() == thoughts(temperature=50) != thoughts(temperature=0)
    assert thoughts(temperature=0).count("Wait") == 2
    assert thoughts(temperature=0, thinking_budget=-1).count("Wait") == 10
