"""What `score` prints."""

import json

import numpy as np
import pytest

from tests.support.edits import edit_text_config
from tests.support.tiny_cases import CASES

IDS = list(range(3, 43))


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_top_lists_the_largest_logits_first(engine, checkpoint):
    everything = engine.score(checkpoint("qwen3"), IDS, "--top", CASES["qwen3"].vocabulary).logits()
    rows = engine.score(checkpoint("qwen3"), IDS, "--top", 3).positions
    assert [row["top_ids"] for row in rows] == np.argsort(-everything)[:, :3].tolist()
    assert [row["top_logits"] for row in rows] == np.sort(everything)[:, :-4:-1].tolist()


def test_top_beyond_the_vocabulary_lists_all_of_it(engine, checkpoint):
    assert engine.score(checkpoint("qwen3"), IDS, "--top", 5000).logits().shape == (40, CASES["qwen3"].vocabulary)


def test_prefill_beyond_the_ids_is_all_of_them(engine, checkpoint):
    model = checkpoint("qwen3")
    assert engine.score(model, IDS, "--prefill", 500).differing_lines(engine.score(model, IDS)) == []


def test_one_id_gives_one_position(engine, checkpoint):
    assert len(engine.score(checkpoint("qwen3_5_moe"), [7]).positions) == 1


def test_plain_output_gives_the_perplexity(engine, checkpoint):
    assert "perplexity" in engine.run("score", checkpoint("qwen3"), "--ids", engine.ids_file(IDS)).stdout.lower()


def test_prompt_file_is_scored_as_its_ids(sluice, engine, tmp_path):
    text = "Hello! Who are you?"
    (tmp_path / "text.txt").write_text(text)
    from_text = engine.run("score", "demo", "--prompt-file", "text.txt", "--json").stdout.splitlines()
    assert from_text == engine.score("demo", sluice.json("tokenize", "demo", stdin=text)["ids"]).lines
    assert json.loads(from_text[-1])["perplexity"] > 1


def test_a_model_does_not_diverge_from_itself(engine, checkpoint):
    summary = engine.score(checkpoint("mlx-4bit"), IDS, "--against", checkpoint("mlx-4bit")).summary
    assert summary["kl_divergence"] == pytest.approx(0, abs=1e-6)
    assert summary["top1_agreement"] == 1


def test_divergence_is_measured_from_the_model_after_against(engine, checkpoint, checkpoint_copy):
    original, changed = checkpoint("qwen3"), checkpoint_copy("qwen3")
    edit_text_config(changed, rope_theta=50)
    whole = ("--top", CASES["qwen3"].vocabulary)
    p, q = (log_softmax(engine.score(model, IDS, *whole).logits()) for model in (original, changed))
    summary = engine.score(changed, IDS, "--against", original).summary
    assert summary["kl_divergence"] == pytest.approx(np.mean(np.sum(np.exp(p) * (p - q), axis=1)), rel=1e-3)
    assert summary["top1_agreement"] == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))


def test_against_refuses_another_vocabulary(engine, checkpoint):
    ids = engine.ids_file(IDS)
    assert "vocabular" in engine.error("score", checkpoint("qwen3"), "--ids", ids, "--against", checkpoint("qwen3_moe"))
