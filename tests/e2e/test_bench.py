"""What `bench` reports. Nothing here asserts a speed."""

import json
from collections import Counter

import pytest

from tests.support.command import size_text

WORKLOAD = ("--prompt-tokens", 40, "--tokens", 30)


def test_json_fields(engine, checkpoint):
    result = engine.json("bench", checkpoint("mlx-4bit"), *WORKLOAD)
    assert (result["prompt_tokens"], result["generated_tokens"]) == (40, 30)
    for field in ("prefill_tokens_per_second", "decode_tokens_per_second", "first_token_seconds", "peak_memory_bytes"):
        assert result[field] > 0, field


def test_small_cache_reads_more_and_hits_less(engine, checkpoint):
    arguments = ("bench", checkpoint("mlx-4bit"), *WORKLOAD)
    slot = engine.smallest_budget("--expert-cache", *arguments)
    resident, streamed = engine.json(*arguments), engine.json(*arguments, "--expert-cache", size_text(4 * slot))
    assert 0 <= streamed["expert_hit_rate"] < resident["expert_hit_rate"] == 1
    assert streamed["disk_bytes_read"] > resident["disk_bytes_read"]


def test_dense_model(engine, checkpoint):
    assert engine.json("bench", checkpoint("llama-tied"), *WORKLOAD, "--seed", 3)["generated_tokens"] == 30


def test_plain_output_gives_speeds(engine, checkpoint):
    assert "tokens/s" in engine.run("bench", checkpoint("mlx-4bit"), *WORKLOAD).stdout


def test_workload_longer_than_the_context_names_the_limit(engine, checkpoint):
    assert "64" in engine.error("bench", checkpoint("mlx-4bit"), *WORKLOAD, "--max-context", 64)


def test_the_parts_of_a_token_add_up_and_the_limits_are_named(sluice, checkpoint):
    result = sluice.on("cpu").json("bench", checkpoint("bulky"), *WORKLOAD, "--expert-cache", "8M")
    assert result["memory_bytes_per_second"] > 0
    assert result["disk_bytes_read"] == result["prefill"]["disk_bytes_read"] + result["decode"]["disk_bytes_read"]
    for phase, tokens in (("prefill", 40), ("decode", 30)):
        parts = result[phase]["seconds_per_token"]
        assert set(parts) == {"dense", "experts", "waiting_for_disk", "handling_reads"}
        assert min(parts["dense"], parts["experts"], parts["handling_reads"]) > 0
        assert sum(parts.values()) <= 1 / result[f"{phase}_tokens_per_second"]
        by_disk = tokens * result["disk_bytes_per_second"] / result[phase]["disk_bytes_read"]
        if result[phase]["limited_by"] == "disk":
            assert result[phase]["limit_tokens_per_second"] == pytest.approx(by_disk)
        else:
            assert result[phase]["limit_tokens_per_second"] < by_disk


def test_a_trace_holds_every_pass_read_and_route(engine):
    result = engine.json("bench", "demo", *WORKLOAD, "--expert-cache", "1M", "--trace", "run.json")
    events = json.loads((engine.folder / "run.json").read_text())[1:]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    counts = Counter((event["ph"], event.get("name")) for event in events)
    assert (counts["B", "prompt pass"], counts["B", "decode step"]) == (1, 30)
    assert counts["E", None] == sum(count for (phase, _), count in counts.items() if phase == "B")
    assert counts["b", "read"] * 28672 == result["disk_bytes_read"]
    routes = [event["args"] for event in events if event.get("name") == "routes"]
    assert sum(len(route["experts"].split()) for route in routes) == 70 * 6 * 4


@pytest.mark.parametrize(("path", "cause"), [("missing/run.json", "No such file"), ("/dev/full", "No space")])
def test_a_trace_that_cannot_be_written_is_an_error(sluice, path, cause):
    assert f"cannot write the trace {path}: {cause}" in sluice.error("bench", "demo", *WORKLOAD, "--trace", path)


def test_streams_drafts_and_depth_shape_the_run(engine):
    options = ("--prompt-tokens", 10, "--tokens", 9, "--streams", 3, "--pass-tokens", 4, "--max-context", 119)
    result = engine.json("bench", "demo", *options, "--depth", 100)
    assert (result["prompt_tokens"], result["generated_tokens"]) == (30, 27)
    assert "needs 120 tokens" in engine.error("bench", "demo", *options, "--depth", 101)
    assert "at most 64" in engine.error("bench", "demo", "--streams", 5, "--pass-tokens", 16)


def test_a_warm_run_finds_its_experts_cached(sluice, checkpoint):
    arguments = ("bench", checkpoint("mlx-4bit"), *WORKLOAD, "--device", "cpu")
    everything = sluice.json("info", checkpoint("mlx-4bit"), "--device", "cpu")["plan"]["expert_cache_bytes"]
    cold, warm = (sluice.json(*arguments, "--expert-cache", everything * 3 // 4, *flag) for flag in ((), ("--warm",)))
    assert 0 < warm["prefill"]["disk_bytes_read"] < 0.7 * cold["prefill"]["disk_bytes_read"]
    assert (warm["prompt_tokens"], warm["generated_tokens"]) == (40, 30)
