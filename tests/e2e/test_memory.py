"""Budgets hold, and hopeless ones are refused with the smallest that works."""

import json

import pytest

from tests.support import seeded
from tests.support.command import size_text

MIB = 1 << 20
WORKLOAD = ("--prompt-tokens", 300, "--tokens", 20, "--json")


@pytest.fixture(params=["in-place", "packed"])
def bulky(request, sluice, checkpoint, tmp_path):
    if request.param == "in-place":
        return checkpoint("bulky")
    sluice.run("pack", checkpoint("bulky"), "packed")
    return tmp_path / "packed"


@pytest.mark.parametrize("spare", [0, 48 * MIB], ids=["smallest", "roomier"])
def test_peak_stays_within_the_budget(engine, bulky, spare):
    budget = engine.smallest_budget("--memory", "bench", bulky, *WORKLOAD) + spare
    output, peak = engine.run_measured("bench", bulky, *WORKLOAD, "--memory", size_text(budget))
    assert peak <= budget
    assert json.loads(output.stdout)["peak_memory_bytes"] == pytest.approx(peak, rel=0.1)


def test_threads_that_read_a_table_stay_within_the_budget(sluice, checkpoint):
    sluice.run("pack", checkpoint("mlx-qwen4_moe"), "packed")
    engine = sluice.on("cpu").with_environment(SLUICE_IO="pool")
    arguments = ("bench", "packed", *WORKLOAD, "--threads", 32)
    budget = engine.smallest_budget("--memory", *arguments)
    assert engine.run_measured(*arguments, "--memory", size_text(budget))[1] <= budget


def test_without_a_budget_the_same_work_takes_more(sluice, checkpoint):
    """Shows that the budgets above have something to hold back."""
    engine, arguments = sluice.on("cpu"), ("bench", checkpoint("bulky"), *WORKLOAD)
    assert engine.run_measured(*arguments)[1] > engine.smallest_budget("--memory", *arguments) + 48 * MIB


def test_scoring_a_full_context_stays_within_the_smallest_budget(engine, checkpoint):
    ids = engine.ids_file(seeded.token_ids("full context", 1024, 4096))
    arguments = ("score", checkpoint("bulky"), "--ids", ids, "--max-context", 1024, "--top", 20, "--json")
    budget = engine.smallest_budget("--memory", *arguments)
    assert engine.run_measured(*arguments, "--memory", size_text(budget))[1] <= budget


def test_generating_stays_within_the_smallest_budget(engine):
    arguments = ("generate", "demo", "--chat", "--prompt", "Hello! Who are you?", "--tokens", 40)
    budget = engine.smallest_budget("--memory", *arguments)
    assert engine.run_measured(*arguments, "--memory", size_text(budget))[1] <= budget


@pytest.mark.parametrize(
    ("device", "option", "step"),
    [
        ("cpu", "--memory", 8 * MIB),
        ("cpu", "--expert-cache", 8192),
        ("cuda", "--memory", 32 * MIB),
        ("cuda", "--expert-cache", 8192),
        ("cuda", "--gpu-memory", 4 * MIB),
    ],
    indirect=["device"],
)
def test_the_named_budget_works_and_a_smaller_one_does_not(engine, checkpoint, option, step):
    """`step` allows for rounding, and for what a process holds at its start, which varies from run to run."""
    arguments = ("bench", checkpoint("bulky"), "--prompt-tokens", 8, "--tokens", 2)
    smallest = engine.smallest_budget(option, *arguments)
    assert engine.json(*arguments, option, size_text(smallest))["generated_tokens"] == 2
    assert "the smallest that works" in engine.error(*arguments, option, size_text(max(smallest - step, 1)))


def test_the_smallest_budget_holds_a_long_prompt(sluice):
    cpu = sluice.on("cpu")
    arguments = ("bench", "demo", "--prompt-tokens", 9000, "--tokens", 1)
    budget = cpu.smallest_budget("--memory", *arguments)
    assert budget > cpu.smallest_budget("--memory", "info", "demo")
    assert cpu.run_measured(*arguments, "--memory", size_text(budget))[1] <= budget


def test_input_that_no_budget_could_hold_is_refused_for_what_it_is(sluice, tmp_path):
    assert "32768" in sluice.error("bench", "demo", "--prompt-tokens", 16_000_000, "--memory", "64M")
    (tmp_path / "huge.txt").write_text("word " * 1_000_000)
    message = sluice.error("generate", "demo", "--prompt-file", "huge.txt", "--memory", "64M")
    assert "huge.txt is larger than the limit of 2 MiB" in message
