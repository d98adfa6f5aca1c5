"""Drafts change the time that an answer takes, and nothing else."""

import json
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import pytest

from tests.support.command import size_text
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.scripted_models import write_die
from tests.support.tiny_drafters import DRAFTERS, write_block_drafter

QUESTION = ("--chat", "--prompt", "Hello! Who are you?")
STORY = ("--prompt", "Once upon a time, once upon a time, once upon", "--tokens", 120)
GREEDY, SAMPLED = ("--temperature", 0), ("--temperature", 0.8, "--seed", 3, "--presence-penalty", 0.2)


def answer(result):
    return result["ids"], result["text"], result["finish_reason"]


@pytest.fixture
def untrained(tmp_path):
    """A block drafter for the demo model, whose guesses are wrong."""
    model = json.loads((DEMO_CHECKPOINT / "config.json").read_text())
    model = model.get("text_config", model)
    sizes = {key: model[key] for key in ("hidden_size", "vocab_size")} | {
        "num_target_layers": model["num_hidden_layers"]
    }
    return write_block_drafter(DRAFTERS["dflash2"].config | sizes, tmp_path / "untrained")


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLED], ids=["greedy", "sampled"])
@pytest.mark.parametrize("prompt", [QUESTION, STORY], ids=["chat", "story"])
def test_every_drafter_and_depth_gives_the_plain_answer(engine, untrained, prompt, sampling):
    plain = engine.json("generate", "demo", *prompt, *sampling, "--draft", "off")
    assert "drafted_tokens" not in plain
    for draft, depth in product(("auto", "mtp", "ngram", untrained), (None, 1, 15)):
        options = ("--draft", draft, *(("--draft-tokens", depth) if depth else ()), "--expert-cache", "1M")
        drafted = engine.json("generate", "demo", *prompt, *sampling, *options)
        assert answer(drafted) == answer(plain), options
        if draft in ("mtp", untrained):
            assert drafted["drafted_tokens"] > 0


@pytest.mark.parametrize("options", [(), ("--kv-bits", 8), ("--yarn", 1.1)], ids=["plain", "bytes", "yarn"])
def test_the_demo_models_head_guesses_its_answers(engine, options):
    command = ("generate", "demo", *QUESTION, *GREEDY, *options)
    result = engine.json(*command, "--draft", "mtp", "--draft-tokens", 1)
    assert answer(result) == answer(engine.json(*command, "--draft", "off"))
    assert result["accepted_tokens"] >= 0.85 * result["drafted_tokens"] > 5


@pytest.mark.parametrize("limit", [("--tokens", 7), ("--max-context", 40), ("--stop", "model")], ids=lambda x: x[0])
def test_an_answer_can_end_inside_a_draft(engine, limit):
    whole = engine.json("generate", "demo", *QUESTION, *GREEDY, "--draft", "off")
    plain = engine.json("generate", "demo", *QUESTION, *GREEDY, *limit, "--draft", "off")
    assert len(plain["ids"]) < len(whole["ids"])
    for depth in (2, 3, 8):
        drafted = engine.json("generate", "demo", *QUESTION, *GREEDY, *limit, "--draft", "mtp", "--draft-tokens", depth)
        assert answer(drafted) == answer(plain)


def test_sampling_with_drafts_follows_the_models_distribution(sluice, tmp_path):
    """Each token is independent of the last, so favouring a guess would show in the counts of pairs."""
    chances = {"a": 0.6, "b": 0.3, "c": 0.1}
    die = write_die(tmp_path / "die", {letter: math.log(chance) for letter, chance in chances.items()})
    options = ("--prompt", "a", "--tokens", 4000, "--temperature", 1, "--seed", 11, "--top-k", 0, "--top-p", 1)
    result = sluice.json("generate", die, *options, "--draft", "ngram", "--draft-tokens", 4)
    assert 1000 < result["accepted_tokens"] < result["drafted_tokens"] / 2
    pairs = Counter(list(pairwise(result["text"]))[::2])
    expected = {(a, b): pairs.total() * chances[a] * chances[b] for a, b in product(chances, chances)}
    chi_square = sum((pairs[pair] - count) ** 2 / count for pair, count in expected.items())
    assert chi_square < 26.1  # One in a thousand, at 8 degrees of freedom.


def test_drafting_stays_within_the_smallest_budget(sluice):
    command = ("generate", "demo", *STORY, *GREEDY, "--draft", "mtp", "--draft-tokens", 8, "--device", "cpu")
    budget = sluice.smallest_budget("--memory", *command)
    output, peak = sluice.run_measured(*command, "--memory", size_text(budget), "--json")
    assert json.loads(output.stdout)["drafted_tokens"] > 0
    assert peak <= budget


def chat(server, messages, **fields):
    body = {"messages": messages, "temperature": 0, "max_tokens": 80, "logprobs": True, "top_logprobs": 2} | fields
    reply = server.post("/v1/chat/completions", body).json()
    return reply["choices"][0], reply["usage"]


def user(text):
    return {"role": "user", "content": text}


def test_concurrent_constrained_and_continued_requests_get_the_plain_answers(serve):
    schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
    requests = [
        ("Hello! Who are you?", {}),
        (
            "What is the capital of France?",
            {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        ),
        ("Who are you?", {"stop": ["model"]}),
        ("Tell me a story.", {"temperature": 1, "seed": 5}),
    ]

    def two_turns(server, text, fields):
        first, _ = chat(server, [user(text)], **fields)
        second, usage = chat(server, [user(text), first["message"], user("Thank you!")])
        return first, second, usage["prompt_tokens_details"]["cached_tokens"] > 0

    plain = serve("demo", "--draft", "off", "--cache-disk", 0)
    drafting = serve("demo", "--draft", "mtp", "--draft-tokens", 3, "--cache-disk", 0)
    expected = [two_turns(plain, *request) for request in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(lambda request: two_turns(drafting, *request), requests)) == expected
    assert any(reused for *_, reused in expected)
    metrics = drafting.status()["metrics"]
    assert 0 < metrics["accepted_draft_tokens"] < metrics["drafted_tokens"]
    assert metrics["generated_tokens"] == plain.status()["metrics"]["generated_tokens"]


def test_a_saved_state_includes_the_drafters(serve):
    """Guesses after a restart are the same, and a server without the head leaves those states alone."""
    messages = [{"role": "system", "content": "You are a helpful assistant. " * 5}, user("Tell me a story.")]

    def ask(*options):
        server = serve("demo", *options)
        choice, usage = chat(server, messages)
        metrics = server.status()["metrics"]
        assert server.stop() == 0
        return usage["prompt_tokens_details"]["cached_tokens"], choice, metrics["accepted_draft_tokens"]

    cold, warm = (ask("--draft", "mtp", "--draft-tokens", 3) for _ in range(2))
    assert cold[0] == 0 < warm[0]
    assert cold[1:] == warm[1:]
    assert ask("--draft", "off") == (0, cold[1], 0)
