"""`pack` with bit widths and calibration. The packed bytes are decoded here, as docs/format.md describes them."""

import json
import shutil

import numpy as np
import pytest

from tests.support import seeded
from tests.support.edits import file_contents, replace_tensor
from tests.support.packed_weights import cosine, min_max_copy, read_expert, read_matrix
from tests.support.paths import DEMO_CHECKPOINT, ROOT, SHARED, needs_shared
from tests.support.sparse_checkpoint import write_sparse_35b
from tests.support.tensor_files import Tensor, read_file
from tests.support.tiny_cases import CASES

WIDTHS = [2, 3, 4, 5, 6, 8]
QUERIES = "layers.0.self_attn.q_proj"
LICENCE = (ROOT / "LICENSE").read_text()


def all_at(bits):
    return "--experts", bits, "--dense", bits, "--embeddings", bits


def manifest(folder):
    return json.loads((folder / "sluice.json").read_text())


def set_weights(source, name, change, dtype="BF16"):
    """Returns the values as they are stored."""
    file = source / "model.safetensors"
    tensor = Tensor.of(change(read_file(file)[name].floats()), dtype)
    replace_tensor(file, name, tensor)
    return tensor.floats()


def divergence(engine, model, reference, *text):
    output = engine.run("score", model, *text, "--against", reference, "--top", 0, "--json")
    return json.loads(output.stdout.splitlines()[-1])["kl_divergence"]


@pytest.mark.parametrize("bits", WIDTHS)
def test_search_beats_min_max(sluice, checkpoint_copy, tmp_path, bits):
    source = checkpoint_copy("qwen3_moe")
    normal = lambda old: np.random.default_rng(1).normal(0, 0.02, old.shape)  # noqa: E731
    queries = set_weights(source, f"model.{QUERIES}.weight", normal)
    up = set_weights(source, "model.layers.1.mlp.experts.5.up_proj.weight", normal)
    sluice.run("pack", source, "packed", *all_at(bits))
    packed = tmp_path / "packed"
    for original, copy in (queries, read_matrix(packed, QUERIES)), (up, read_expert(packed, 1, 5)["up"]):
        assert np.sum((copy - original) ** 2) < np.sum((min_max_copy(original, bits, 64) - original) ** 2)
        assert cosine(copy, original) > {2: 0.94, 3: 0.98}.get(bits, 0.995)


def test_zero_stays_near_zero(sluice, checkpoint_copy, tmp_path):
    """Its error would be as large as the others' if the search did not favour it."""

    def with_zeros(old):
        values = np.random.default_rng(2).normal(0, 0.02, old.shape)
        values[:, 7] = 0
        return values

    source = checkpoint_copy("qwen3_moe")
    original = set_weights(source, f"model.{QUERIES}.weight", with_zeros)
    sluice.run("pack", source, "packed", "--dense", 3)
    squared_errors = (read_matrix(tmp_path / "packed", QUERIES) - original) ** 2
    assert squared_errors[:, 7].mean() < 0.3 * squared_errors.mean()


@pytest.mark.parametrize("size", [0, 1e-12, 1e-7, 1e6, 1e30])
def test_weights_of_any_size_survive(sluice, checkpoint_copy, tmp_path, size):
    def scaled(old):
        old[3], old[4] = 0, old[4, 0]  # Groups without a range.
        return old * size

    source = checkpoint_copy("qwen3_moe")
    original = set_weights(source, f"model.{QUERIES}.weight", scaled)
    sluice.run("pack", source, "packed", "--dense", 6)
    errors = np.abs(read_matrix(tmp_path / "packed", QUERIES) - original)
    assert (errors <= np.abs(original).max(axis=1, keepdims=True) / 16).all()


def test_each_option_sets_its_own_tensors(sluice, checkpoint, tmp_path):
    sluice.run("pack", checkpoint("qwen3_5_moe"), "packed", "--experts", 2, "--dense", 3, "--embeddings", 6)
    listed = manifest(tmp_path / "packed")
    types = {name.removeprefix("layers.0."): entry["type"] for name, entry in listed["tensors"].items()}
    assert types["embed_tokens"] == types["lm_head"] == "affine6-g64-bf16"
    assert types["linear_attn.in_proj_qkv"] == types["mlp.shared_expert.up_proj"] == "affine3-g64-bf16"
    assert types["mlp.gate"] == types["mlp.shared_expert_gate"] == types["linear_attn.in_proj_a"] == "affine8-g64-bf16"
    assert types["input_layernorm"] == "f32"
    assert [listed["experts"]["layers.0"][part] for part in ("up", "down")] == ["affine2-g64-bf16", "affine2-g32-bf16"]


def test_tensors_without_an_option_keep_their_bytes(sluice, checkpoint, tmp_path):
    assert "quantized" not in sluice.json("pack", checkpoint("qwen3_5_moe"), "plain")
    assert 0.98 < sluice.json("pack", checkpoint("qwen3_5_moe"), "packed", "--experts", 3)["quantized"]["cosine"] < 1
    assert (tmp_path / "plain/dense.bin").read_bytes() == (tmp_path / "packed/dense.bin").read_bytes()


def test_columns_that_no_group_divides_stay_floats(sluice, checkpoint, tmp_path):
    assert "multiple of 32" in sluice.run("pack", checkpoint("qwen3_moe"), "packed", "--experts", 4).stderr
    experts = manifest(tmp_path / "packed")["experts"]["layers.0"]
    assert (experts["up"], experts["down"]) == ("affine4-g64-bf16", "bf16")


def test_requantising_warns_and_the_same_width_is_kept(sluice, checkpoint, tmp_path):
    source = checkpoint("mlx-4bit")
    assert "already quantised" in sluice.run("pack", source, "fewer", "--experts", 3).stderr
    assert sluice.run("pack", source, "same", *all_at(4)).stderr == sluice.run("pack", source, "plain").stderr
    for name in "dense.bin", "experts.bin":
        assert (tmp_path / "same" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()


def test_packed_source_gives_the_same_weights(sluice, checkpoint, tmp_path):
    sluice.run("pack", checkpoint("qwen3_5_moe"), "plain")
    sluice.run("pack", "plain", "first", *all_at(5))
    sluice.run("pack", checkpoint("qwen3_5_moe"), "second", *all_at(5))
    for part in "tensors", "experts":
        assert manifest(tmp_path / "first")[part] == manifest(tmp_path / "second")[part]


def test_bytes_depend_on_neither_threads_nor_instruction_set(sluice, checkpoint, tmp_path):
    source = checkpoint("mlx-group-32")
    sluice.run("pack", source, "first", *all_at(3), "--threads", 5)
    sluice.with_environment(SLUICE_ISA="scalar").run("pack", source, "second", *all_at(3), "--threads", 1)
    assert file_contents(tmp_path / "first") == file_contents(tmp_path / "second")


def test_more_bits_come_closer(sluice, engine, checkpoint):
    source = checkpoint("qwen3_5_moe")
    ids = ("--ids", engine.ids_file(seeded.token_ids("widths", 150, CASES["qwen3_5_moe"].vocabulary)))
    divergences = []
    for bits in WIDTHS:
        sluice.run("pack", source, f"at-{bits}", *all_at(bits))
        divergences.append(divergence(engine, f"at-{bits}", source, *ids))
    assert divergences == sorted(divergences, reverse=True)
    assert divergences[-1] < divergences[0] / 30


@pytest.mark.parametrize("options", [(), all_at(4)], ids=["kept", "quantised"])
@pytest.mark.parametrize(
    ("name", "value"), [(QUERIES, np.nan), ("layers.1.mlp.experts.7.up_proj", np.inf), ("norm", np.nan)]
)
def test_weights_that_are_not_finite_are_named(sluice, checkpoint_copy, tmp_path, options, name, value):
    def spoil(old):
        old.flat[-1] = value
        return old

    source = checkpoint_copy("qwen3_moe")
    set_weights(source, f"model.{name}.weight", spoil)
    message = sluice.error("pack", source, "packed", *options)
    assert name in message
    assert "NaN" in message
    assert not (tmp_path / "packed").exists()


@pytest.mark.parametrize(
    "options",
    [("--experts", 7), ("--dense", "four"), ("--embeddings", 16), ("--calibration", "text"), ("--memory", "1G")],
)
def test_wrong_usage_is_refused(sluice, options):
    assert options[0] in sluice.error("pack", "demo", "packed", *options, status=2)


@needs_shared
def test_the_35b_text_weights_fit_15_gib(sluice, tmp_path):
    write_sparse_35b(SHARED, tmp_path / "source")
    pack = ("pack", "source", "packed", "--experts", 3, "--dense", 4, "--embeddings", 8, "--dry-run")
    text = sluice.json(*pack, "--mtp", "off")["bytes"] / 2**30
    mtp_head = sluice.json(*pack)["bytes"] / 2**30 - text
    shutil.rmtree(tmp_path / "source")
    assert 14.5 < text <= 15
    assert mtp_head == pytest.approx(0.35, abs=0.01)


@pytest.fixture
def calibration(tmp_path):
    (tmp_path / "calibration.txt").write_text(LICENCE[600:2600])
    return "--calibration", "calibration.txt"


def test_calibration_protects_the_columns_with_large_inputs(sluice, tmp_path, calibration):
    """A gain makes every 16th input of one layer's MLPs large, and a row of up does so for down, in each its own."""
    source = shutil.copytree(DEMO_CHECKPOINT, tmp_path / "source")
    layer = "language_model.model.layers.1."

    def amplify(name, *places):
        def change(old):
            for place in places:
                old[place] *= 8
            return old

        set_weights(source, layer + name, change)

    amplify("post_attention_layernorm.weight", np.s_[::16])
    for part in "scales", "biases":
        amplify(f"mlp.shared_expert.up_proj.{part}", np.s_[5::16])
        amplify(f"mlp.switch_mlp.up_proj.{part}", *(np.s_[expert, expert::16] for expert in range(16)))

    def columns(name, *options):
        sluice.run("pack", source, name, *options)
        shared = {
            part: read_matrix(tmp_path / name, f"layers.1.mlp.shared_expert.{part}_proj") for part in ("gate", "down")
        }
        experts = [read_expert(tmp_path / name, 1, expert) for expert in range(16)]
        return [
            shared["gate"][:, ::16],
            shared["down"][:, 5::16],
            np.stack([expert["gate"][:, ::16] for expert in experts]),
            np.stack([expert["down"][:, index::16] for index, expert in enumerate(experts)]),
        ]

    versions = columns("original"), columns("plain", *all_at(3)), columns("calibrated", *all_at(3), *calibration)
    for original, plain, calibrated in zip(*versions, strict=True):
        assert np.sum((calibrated - original) ** 2) < 0.75 * np.sum((plain - original) ** 2)


def test_calibration_helps_on_another_text(sluice, engine, tmp_path, calibration):
    """The demo is trained, so its inputs differ from column to column."""
    sluice.run("pack", DEMO_CHECKPOINT, "plain", "--dense", 2)
    sluice.run("pack", DEMO_CHECKPOINT, "calibrated", "--dense", 2, *calibration)
    (tmp_path / "other.txt").write_text(LICENCE[4500:6500])
    plain, calibrated = (
        divergence(engine, name, DEMO_CHECKPOINT, "--prompt-file", "other.txt") for name in ("plain", "calibrated")
    )
    assert calibrated < plain


def test_calibration_depends_on_neither_threads_nor_memory(sluice, tmp_path, calibration):
    options = (*all_at(3), *calibration)
    budget = sluice.smallest_budget("--memory", "pack", DEMO_CHECKPOINT, "second", *options, "--threads", 1)
    sluice.run("pack", DEMO_CHECKPOINT, "first", *options, "--threads", 3)
    _, peak = sluice.run_measured(
        "pack", DEMO_CHECKPOINT, "second", *options, "--threads", 1, "--memory", f"{budget // 1024}K"
    )
    assert peak <= budget
    assert file_contents(tmp_path / "first") == file_contents(tmp_path / "second")


def test_a_text_that_misses_most_experts_does_little_harm(sluice, tmp_path):
    (tmp_path / "short.txt").write_text("Hi")
    plain = sluice.json("pack", DEMO_CHECKPOINT, "plain", "--experts", 3)
    short = sluice.json("pack", DEMO_CHECKPOINT, "short", "--experts", 3, "--calibration", "short.txt")
    assert short["quantized"]["relative_rms"] < 1.1 * plain["quantized"]["relative_rms"]


@pytest.mark.parametrize("text", [None, ""], ids=["missing", "empty"])
def test_unusable_calibration_text_is_named(sluice, tmp_path, text):
    if text is not None:
        (tmp_path / "text.txt").write_text(text)
    assert "text.txt" in sluice.error("pack", "demo", "packed", "--dense", 3, "--calibration", "text.txt")
    assert not (tmp_path / "packed").exists()


def test_verify_reports_the_error_that_numpy_finds(sluice, checkpoint, tmp_path):
    source = checkpoint("qwen3_moe")
    sluice.run("pack", source, "packed", "--embeddings", 3)
    groups = sluice.json("verify", "packed", "--source", source)["source_errors"]
    original = read_file(source / "model.safetensors")["lm_head.weight"].floats()
    copy = read_matrix(tmp_path / "packed", "lm_head")
    assert groups["head"]["cosine"] == pytest.approx(cosine(copy, original))
    assert groups["head"]["relative_rms"] == pytest.approx(
        np.linalg.norm(copy - original) / np.linalg.norm(original), 1e-4
    )
    assert groups["head"]["bits_per_weight"] == 3.5
    assert {name for name, group in groups.items() if group["relative_rms"] > 0} == {"embeddings", "head"}
    assert "lm_head" in sluice.run("verify", "packed", "--source", source).stdout
    assert "is not the source" in sluice.error("verify", "packed", "--source", checkpoint("qwen3"))
