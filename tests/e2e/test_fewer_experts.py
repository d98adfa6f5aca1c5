"""`--experts-per-token`, the one option that changes a model's output."""

import json

from tests.support import seeded

IDS = seeded.token_ids("fewer experts", 60, 100)


def test_it_acts_like_a_config_that_asks_for_fewer_and_says_so(engine, checkpoint, checkpoint_copy):
    fewer = checkpoint_copy("qwen3_moe")
    config = json.loads((fewer / "config.json").read_text())
    (fewer / "config.json").write_text(json.dumps(config | {"num_experts_per_tok": 1}))
    model = checkpoint("qwen3_moe")
    assert engine.score(model, IDS, "--experts-per-token", 1) == engine.score(fewer, IDS) != engine.score(model, IDS)
    assert (
        "changes the model's output"
        in engine.run("bench", model, "--prompt-tokens", 4, "--tokens", 1, "--experts-per-token", 1).stderr
    )


def test_the_reference_of_a_comparison_keeps_all_of_its_own(sluice, checkpoint):
    model = checkpoint("qwen3_moe")
    assert sluice.score(model, IDS, "--against", model, "--experts-per-token", 1).summary["kl_divergence"] > 1e-4


def test_more_than_the_model_uses_and_a_dense_model_are_refused(sluice, checkpoint):
    assert "uses only 4" in sluice.error("generate", "demo", "--prompt", "Hi", "--experts-per-token", 5)
    assert "dense" in sluice.error("info", checkpoint("qwen3"), "--experts-per-token", 1)
