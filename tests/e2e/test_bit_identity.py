"""On one device and path, nothing but the model and the earlier tokens decides a position's logits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import seeded
from tests.support.command import Scores, Sluice, size_text
from tests.support.tiny_cases import CASES, Affine, Case, decoder, delta_net, experts, qwen3_5_mixers
from tests.support.tiny_models import write_checkpoint

# Random ids, unlike the references', meet near-ties of experts or blocks, which magnify a difference in the last bit.
IDS = seeded.token_ids("bit identity", 170, 256)
PROMPT_ROWS = 140


@dataclass
class Baseline:
    """A run with default settings, through both the prompt path and the decode path."""

    engine: Sluice
    model: Path
    scores: Scores

    def lines_changed_by(self, *options, model=None, **environment):
        engine = self.engine.with_environment(**environment)
        return score(engine, model or self.model, *options).differing_lines(self.scores)

    def smallest(self, option):
        arguments = ("score", self.model, "--ids", self.engine.ids_file(IDS), "--prefill", PROMPT_ROWS, "--top", 8)
        return self.engine.smallest_budget(option, *arguments)


def score(engine, model, *options):
    return engine.score(model, IDS, "--prefill", PROMPT_ROWS, "--top", 8, *options)


@pytest.fixture(scope="module")
def default_scores():
    return {}


@pytest.fixture(
    params=[
        "qwen3_5_moe-odd",
        "qwen3_next",
        "granitemoe",
        "mlx-real-head-sizes",
        "mlx-group-32",
        "mlx-mixed",
        "qwen4_moe-odd",
        "mlx-qwen4_moe",
    ]
)
def baseline(request, engine, device, checkpoint, default_scores):
    model = checkpoint(request.param)
    if (device, model) not in default_scores:
        default_scores[device, model] = score(engine, model)
    return Baseline(engine, model, default_scores[device, model])


def test_printed_logits_are_exact_enough_to_show_one_bit(engine, checkpoint):
    """Neighbouring float32 values between 4 and 8 are 4.8e-7 apart, so six decimals would merge them."""
    logits = np.array([row["top_logits"] for row in score(engine, checkpoint("qwen3")).positions])
    assert (logits.round(6) != logits).any()


@pytest.mark.parametrize("slots", [1, 2, 11])
def test_expert_cache(baseline, slots):
    assert baseline.lines_changed_by("--expert-cache", size_text(slots * baseline.smallest("--expert-cache"))) == []


def test_prefetch_on_enough_threads_to_look_layers_ahead(baseline):
    cache = size_text(11 * baseline.smallest("--expert-cache"))
    assert baseline.lines_changed_by("--expert-cache", cache, "--threads", 4) == []


def test_smallest_memory(baseline):
    assert baseline.lines_changed_by("--memory", size_text(baseline.smallest("--memory"))) == []


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_smallest_gpu_memory(baseline):
    assert baseline.lines_changed_by("--gpu-memory", size_text(baseline.smallest("--gpu-memory"))) == []


@pytest.mark.parametrize("rows", [1, 7, 64, 139])
def test_chunk(baseline, rows):
    assert baseline.lines_changed_by("--chunk", rows) == []


@pytest.mark.parametrize("threads", [1, 3])
def test_threads(baseline, threads):
    assert baseline.lines_changed_by("--threads", threads) == []


def test_max_context(baseline):
    assert baseline.lines_changed_by("--max-context", len(IDS)) == []


def test_packed_and_streamed_by_either_reader(sluice, baseline, tmp_path):
    packed = tmp_path / "packed"
    sluice.run("pack", baseline.model, packed)
    cache = ("--expert-cache", size_text(3 * baseline.smallest("--expert-cache")))
    assert baseline.lines_changed_by(*cache, model=packed) == []
    assert baseline.lines_changed_by(*cache, model=packed, SLUICE_IO="pool") == []
    assert baseline.lines_changed_by(*cache, SLUICE_IO="pool") == []


@pytest.mark.parametrize("quantization", [Affine(4, 64), Affine(3, 32), None], ids=["4-bit", "3-bit", "floats"])
def test_experts_that_are_rearranged_in_their_slots(sluice, engine, tmp_path, quantization):
    """They are large enough for that. The floats have rows of an odd length, which do not fill the last panel."""
    width = 4096 if quantization else 1001
    mixers = qwen3_5_mixers("A") | delta_net(2, 4, 32, 32)
    config = decoder(1, 192, 263, 4, 1, head_dim=32) | mixers | experts(3, 2, width, 64)
    write_checkpoint(Case("qwen3_5_moe", config, quantization=quantization), model := tmp_path / "model")
    sluice.run("pack", model, "packed")
    slots = sluice.json("info", model, "--device", "cpu")["plan"]["expert_cache_bytes"]
    assert slots > (tmp_path / "packed/experts.bin").stat().st_size
    streamed = engine.score(model, IDS[:8], "--prefill", 2, "--expert-cache", slots // 2)
    assert streamed.differing_lines(engine.score("packed", IDS[:8], "--prefill", 2)) == []


@pytest.mark.parametrize("length", [1, 2, 65])
def test_later_rows_of_the_prompt(baseline, length):
    prefix = baseline.engine.score(baseline.model, IDS[:length], "--top", 8)
    assert prefix.lines[:-1] == baseline.scores.lines[:length]


@pytest.mark.parametrize("name", CASES)
def test_packing(sluice, engine, checkpoint, tmp_path, name):
    sluice.run("pack", checkpoint(name), "packed")
    assert score(engine, tmp_path / "packed").differing_lines(score(engine, checkpoint(name))) == []


@pytest.mark.parametrize("name", ["qwen3_5_moe-long", "mlx-real-head-sizes", "qwen4_exp", "qwen4-tied"])
def test_chunk_and_threads_on_a_long_prompt(engine, checkpoint, name):
    ids = seeded.token_ids("long", 1100, 256)
    plain = engine.score(checkpoint(name), ids, "--prefill", 1080)
    changed = engine.score(checkpoint(name), ids, "--prefill", 1080, "--chunk", 333, "--threads", 3)
    assert changed.differing_lines(plain) == []
