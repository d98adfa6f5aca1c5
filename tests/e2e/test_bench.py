"""What `bench` reports. Nothing here asserts a speed."""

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
