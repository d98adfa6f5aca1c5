"""`generate` and `tokenize` on the bundled model, against transformers' greedy answers."""

import json

import pytest

from tests.support.command import size_text
from tests.support.paths import DEMO_CHECKPOINT, ROOT
from tests.support.scripted_models import write_reciter

CONVERSATIONS = json.loads((ROOT / "tests/data/demo/conversations.json").read_text("utf-8"))
GREEDY = ("--temperature", 0)


def chat_options(variables):
    """The options that express these template variables, or None where `--chat` cannot."""
    texts = {message["role"]: message["content"] for message in variables["messages"]}
    roles = [message["role"] for message in variables["messages"]]
    if variables.get("tools") or roles not in (["user"], ["system", "user"]):
        return None
    system = ("--system", texts["system"]) if "system" in texts else ()
    thinking = ("--no-think",) if variables.get("enable_thinking") is False else ()
    return "--chat", "--prompt", texts["user"], *system, *thinking


def each_of(conversations):
    assert conversations
    return pytest.mark.parametrize("conversation", conversations, ids=lambda conversation: conversation["name"])


def assert_answer(result, conversation):
    assert result["text"] == conversation["text"]
    assert result["ids"] == conversation["ids"][:-1]  # The witness keeps the end token.
    assert result["finish_reason"] == "stop"
    assert result["prompt_tokens"] == len(conversation["prompt_ids"])


@each_of(CONVERSATIONS)
def test_tokenize(sluice, conversation):
    assert sluice.json("tokenize", "demo", stdin=conversation["prompt"]) == {"ids": conversation["prompt_ids"]}


def test_tokenize_prints_what_score_reads(sluice):
    words = sluice.run("tokenize", "demo", stdin=CONVERSATIONS[0]["prompt"]).stdout.split()
    assert list(map(int, words)) == CONVERSATIONS[0]["prompt_ids"]


def test_tokenize_nothing(sluice):
    assert sluice.json("tokenize", "demo") == {"ids": []}


@each_of(CONVERSATIONS)
def test_prompt_file(engine, tmp_path, conversation):
    (tmp_path / "prompt.txt").write_bytes(conversation["prompt"].encode())
    assert_answer(engine.json("generate", "demo", "--prompt-file", "prompt.txt", *GREEDY), conversation)


@each_of([conversation for conversation in CONVERSATIONS if chat_options(conversation["variables"])])
def test_chat(engine, conversation):
    assert_answer(engine.json("generate", "demo", *chat_options(conversation["variables"]), *GREEDY), conversation)


@pytest.mark.parametrize("model", ["demo", DEMO_CHECKPOINT], ids=["packed", "in-place"])
def test_answer_from_the_smallest_expert_cache(engine, model):
    slot = engine.smallest_budget("--expert-cache", "generate", model, "--prompt", "Hi")
    result = engine.json(
        "generate", model, "--expert-cache", size_text(slot), *GREEDY, stdin=CONVERSATIONS[0]["prompt"]
    )
    assert_answer(result, CONVERSATIONS[0])
    assert result["expert_hit_rate"] < 0.5


def test_only_the_answer_goes_to_standard_output(engine):
    output = engine.run("generate", "demo", *GREEDY, "--verbose", stdin=CONVERSATIONS[0]["prompt"])
    assert output.stdout.removesuffix("\n") == CONVERSATIONS[0]["text"]
    for words in ("qwen3_5_moe", "layers", "expert cache", "tokens/s", "first token", "hit", "peak"):
        assert words in output.stderr.lower()


def test_reasoning_goes_to_standard_error_without_its_tags(sluice):
    arguments = ("generate", "demo", "--chat", *GREEDY, "--prompt", "What is the capital of France?")
    reasoning, answer = (part.strip() for part in sluice.json(*arguments)["text"].split("</think>"))
    output = sluice.run(*arguments)
    assert output.stdout == answer + "\n"
    assert f"Thinking: {reasoning}\n" in output.stderr
    assert "think>" not in output.stderr


def test_an_empty_continuation_points_to_chat(sluice, tmp_path):
    model = write_reciter(tmp_path / "reciter", b"abc")
    assert "--chat" in sluice.run("generate", model, "--prompt", "abc").stderr
    assert "--chat" not in sluice.run("generate", model, "--prompt", "ab").stderr


def test_token_limit_and_json_fields(engine):
    result = engine.json("generate", "demo", "--tokens", 3, *GREEDY, stdin=CONVERSATIONS[0]["prompt"])
    assert (result["ids"], result["finish_reason"]) == (CONVERSATIONS[0]["ids"][:3], "length")
    assert result["generated_tokens"] == 3
    assert result.keys() >= {"expert_hit_rate", "disk_bytes_read"}
    for field in ("prefill_tokens_per_second", "decode_tokens_per_second", "first_token_seconds", "peak_memory_bytes"):
        assert result[field] > 0, field


def test_stop_string_that_starts_inside_a_token(engine):
    text = CONVERSATIONS[0]["text"]
    stop = text[len(text) // 2 :][:7]
    result = engine.json("generate", "demo", "--stop", stop, *GREEDY, stdin=CONVERSATIONS[0]["prompt"])
    assert (result["text"], result["finish_reason"]) == (text.partition(stop)[0], "stop")


def test_a_seed_gives_the_same_sample_whatever_is_cached(engine):
    arguments = ("generate", "demo", "--prompt", "Once", "--temperature", 2, "--top-p", 1, "--tokens", 30)
    sample = engine.json(*arguments, "--seed", 1)["ids"]
    assert engine.json(*arguments, "--seed", 1, "--expert-cache", "1M")["ids"] == sample
    assert engine.json(*arguments, "--seed", 2)["ids"] != sample
