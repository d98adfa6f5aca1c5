"""Qwen4 from each kind of file, its n-gram table in a packed model, and what is refused."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support import seeded
from tests.support.coded_checkpoints import Recipe, by_name, fp8, fp8_table, unquantized, write_twins
from tests.support.edits import edit_text_config, flip, replace_tensor
from tests.support.gguf_files import TABLE, Stored, from_case
from tests.support.mlx_lm_layout import write_mlx_lm
from tests.support.reference_logits import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, Reference, describe, tolerance
from tests.support.tensor_files import Tensor, read_file, read_folder, write_file
from tests.support.tiny_cases import CASES
from tests.support.tiny_models import write_checkpoint
from tests.support.tiny_tables import table_prefix
from tests.support.tiny_towers import SEEING_QWEN4, write_hugging_face

ODD = CASES["qwen4_moe-odd"]
# Floats whose rows hold whole groups: 32 weights in the table, and a multiple of 64 elsewhere.
EVEN = replace(CASES["mlx-qwen4_moe"], quantization=None)
IDS = seeded.token_ids("qwen4", 90, 256)
# A head has about 60 rows, so these read each some 13 times.
EVERY_ROW = seeded.token_ids("every row of the table", 800, 256)


def assert_matches_transformers(engine, model, name):
    reference = Reference.load(name)
    errors = reference.errors(engine.score(model, reference.ids, "--top", CASES[name].vocabulary).logits())
    assert tolerance(CASES[name]).accepts(errors), describe(errors)


def median_error(engine, model, twin, case):
    """The median, because these ids do not avoid near-ties."""
    ours, theirs = (engine.score(m, IDS, "--top", case.vocabulary, "--prefill", 70).logits() for m in (model, twin))
    return np.median(np.sqrt(np.mean((ours - theirs) ** 2, axis=1))) / theirs.std()


def assert_packing_keeps_the_bits(sluice, engine, model):
    sluice.run("pack", model, "packed")
    packed, in_place = (engine.score(m, IDS, "--prefill", 70) for m in ("packed", model))
    assert packed.differing_lines(in_place) == []


def test_rows_on_both_sides_of_a_part_of_the_table(sluice, engine, checkpoint_copy):
    """A part has 262,144 rows, so the moved ones lie in two."""
    padding = ODD.text_config["make_ngram_vocab_size_divisible_by"]
    model, unused = checkpoint_copy("qwen4_moe-odd"), (2**18 - 150) // padding * padding
    expected = engine.score(model, IDS, "--prefill", 70)
    tensors, prefix = read_file(model / "model.safetensors"), table_prefix(ODD)
    shard, offsets = prefix + "ngram_embedding.shard_0.weight", prefix + "ngram_heads_offsets"
    tensors[shard] = Tensor.of(np.pad(tensors[shard].floats(), ((unused, 0), (0, 0))), tensors[shard].dtype)
    tensors[offsets] = Tensor.of(tensors[offsets].stored + unused, "I64")
    write_file(model / "model.safetensors", tensors)
    assert engine.score(model, IDS, "--prefill", 70).differing_lines(expected) == []
    assert_packing_keeps_the_bits(sluice, engine, model)


@pytest.mark.parametrize("name", ["qwen4_moe-odd", "mlx-qwen4_moe"])
def test_threads_read_the_rows_that_io_uring_does(sluice, engine, checkpoint, name):
    sluice.run("pack", checkpoint(name), "packed")
    expected = engine.score("packed", IDS, "--prefill", 70)
    threaded = engine.with_environment(SLUICE_IO="pool")
    for model in ("packed", checkpoint(name)):
        assert threaded.score(model, IDS, "--prefill", 70, "--threads", 3).differing_lines(expected) == []


def test_chunks_whose_rows_a_gpu_reads_ahead_give_the_bits_of_one_pass(engine, checkpoint):
    """Chunks of 16 start at each place after an end token, which n-grams do not reach back past."""
    ids = list(IDS[:80])
    ids[15] = ids[30] = ids[48] = ODD.text_config["eos_token_id"][0]
    whole, in_chunks = (engine.score(checkpoint("qwen4_moe-odd"), ids, "--chunk", size) for size in (80, 16))
    assert in_chunks.differing_lines(whole) == []


def test_calibration_reaches_the_gates(sluice, tmp_path):
    model = write_hugging_face(tmp_path / "model", SEEING_QWEN4)
    (tmp_path / "text.txt").write_text("Experts stream from the disk, and the table stays there. " * 4)
    sluice.run("pack", model, "plain", "--dense", 3)
    sluice.run("pack", model, "calibrated", "--dense", 3, "--calibration", "text.txt")
    plain, calibrated = (json.loads((tmp_path / name / "sluice.json").read_text()) for name in ("plain", "calibrated"))
    gate = "layers.0.mlp_hyper_connection.input_mix_weight_down"
    assert plain["tensors"][gate]["checksum"] != calibrated["tensors"][gate]["checksum"]


def test_gate_and_up_by_expert_beside_a_stacked_down(engine, checkpoint_copy):
    """save_pretrained writes this of a checkpoint whose experts were all stacked."""
    model = checkpoint_copy("qwen4_exp")
    tensors = read_folder(model)
    stacked = [name for name in tensors if name.endswith("gate_up_proj")]
    assert stacked
    for name in stacked:
        both = tensors.pop(name)
        for expert, rows in enumerate(both.floats()):
            for part, half in zip(("gate", "up"), np.split(rows, 2), strict=True):
                tensors[name.replace("gate_up_proj", f"{expert}.{part}_proj.weight")] = Tensor.of(half, both.dtype)
    for old in model.glob("model*.safetensors*"):
        old.unlink()
    write_file(model / "model.safetensors", tensors)
    assert_matches_transformers(engine, model, "qwen4_exp")


def write_mlx_floats(name, folder):
    """In mlx-vlm's layout, with the values of the case's own checkpoint."""
    case = CASES[name]
    write_checkpoint(replace(case, quantization=CASES["mlx-4bit"].quantization, overrides={"": None}), folder)
    config = json.loads((folder / "config.json").read_text())
    del config["quantization"]
    if not case.nested:  # mlx-vlm gives the tensors this prefix even where the config is a text model's.
        tensors = read_file(folder / "model.safetensors")
        write_file(folder / "model.safetensors", {"language_model." + key: value for key, value in tensors.items()})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", ["qwen4_moe-odd", "qwen4-tied"])
def test_unquantized_mlx_vlm_layout(engine, tmp_path, name):
    assert_matches_transformers(engine, write_mlx_floats(name, tmp_path / "model"), name)


@pytest.mark.parametrize("name", ["qwen4_moe-odd", "mlx-qwen4_moe"])
def test_mlx_lm_layout(sluice, engine, checkpoint, tmp_path, name):
    source = checkpoint(name) if CASES[name].quantization else write_mlx_floats(name, tmp_path / "source")
    model = write_mlx_lm(CASES[name], source, tmp_path / "model")
    assert_matches_transformers(engine, model, name)
    assert_packing_keeps_the_bits(sluice, engine, model)


def test_a_table_in_one_tensor(engine, checkpoint_copy):
    """As `save_pretrained` writes it with `save_original_format=False`."""
    model = checkpoint_copy("qwen4_moe-odd")
    tensors = read_file(model / "model.safetensors")
    rows = np.concatenate([tensors.pop(name).stored for name in list(tensors) if ".shard_" in name])
    write_file(
        model / "model.safetensors", tensors | {table_prefix(ODD) + "ngram_embedding.weight": Tensor("F16", rows)}
    )
    assert_matches_transformers(engine, model, "qwen4_moe-odd")


@pytest.mark.parametrize(
    ("case", "matrices", "limit"),
    [(ODD, unquantized, FLOAT_TOLERANCE), (EVEN, fp8("_scale_inv", (128, 128), "BF16"), QUANTIZED_TOLERANCE)],
    ids=["table", "table-and-matrices"],
)
def test_fp8_runs_as_its_values_do(sluice, engine, tmp_path, case, matrices, limit):
    kept = ["embed_tokens", "in_proj_a", "in_proj_b.", "mlp.gate.", "shared_expert_gate", "block_inject_weight"]
    coder = by_name({"ngram_embedding": fp8_table} | dict.fromkeys(kept, unquantized), matrices)
    recipe = Recipe(coder, {"quant_method": "fp8", "weight_block_size": [128, 128]}, case)
    write_twins(recipe, tmp_path / "coded", tmp_path / "exact")
    assert median_error(engine, "coded", "exact", case) <= limit.median
    assert_packing_keeps_the_bits(sluice, engine, "coded")


@pytest.mark.parametrize(("type", "merged"), [("Q8_0", False), ("Q4_0", True), ("Q5_1", False), ("IQ4_NL", True)])
def test_a_gguf_table_holds_the_values_that_the_gguf_package_reads(sluice, engine, tmp_path, type, merged):
    model = from_case(replace(EVEN, dtype="F32"), merged=merged)
    model.tensors[TABLE] = Stored.random(TABLE, model.tensors[TABLE].floats(), type)
    blocks, floats = model.write(tmp_path / "blocks.gguf"), model.as_f32().write(tmp_path / "floats.gguf")
    assert median_error(engine, blocks, floats, EVEN) <= FLOAT_TOLERANCE.median
    assert_packing_keeps_the_bits(sluice, engine, blocks)


def table_pieces(packed, case):
    """The manifest's entries by name, each with the `end` of its room in dense.bin."""
    tensors = json.loads((packed / "sluice.json").read_text())["tensors"]
    edges = [*(entry["offset"] for entry in tensors.values()), (packed / "dense.bin").stat().st_size]
    prefix = f"layers.{case.text_config['ple_layer_ids'][0] - 1}.ple.table."
    names = [f"{prefix}{piece}" for piece in range(sum(name.startswith(prefix) for name in tensors))]
    assert names
    return {n: tensors[n] | {"end": min(edge for edge in edges if edge > tensors[n]["offset"])} for n in names}


@pytest.mark.parametrize("name", ["qwen4_moe-odd", "mlx-qwen4_moe"])
def test_a_flipped_bit_in_the_table_is_found(sluice, engine, checkpoint, tmp_path, name):
    """At the start, in the middle and at the end of what a piece stores, which takes in any scales and checksums."""
    sluice.run("pack", checkpoint(name), "packed")
    file, pieces = tmp_path / "packed/dense.bin", table_pieces(tmp_path / "packed", CASES[name])
    content = np.fromfile(file, np.uint8)
    for piece in {min(pieces), max(pieces)}:
        start, end = pieces[piece]["offset"], pieces[piece]["end"]
        not_padding = start + np.flatnonzero(content[start:end])
        for offset in not_padding[[0, len(not_padding) // 2, -1]].tolist():
            flip(file, offset, 1)
            output = engine.attempt("score", "packed", "--ids", engine.ids_file(EVERY_ROW), "--top", 1)
            assert output.status == 1, f"byte {offset - start} of {piece}"
            assert "damaged" in output.stderr
            assert piece in sluice.error("verify", "packed")
            flip(file, offset, 1)
    assert sluice.json("verify", "packed")["intact"]


@pytest.mark.parametrize(("case", "quantized"), [(EVEN, True), (ODD, False)], ids=["rows-of-32", "rows-of-13"])
def test_the_width_for_experts_also_sets_the_tables(sluice, engine, tmp_path, case, quantized):
    write_checkpoint(case, tmp_path / "model")
    sluice.run("pack", "model", "packed", "--experts", 4)
    types = {entry["type"] for entry in table_pieces(tmp_path / "packed", case).values()}
    assert {type.startswith("affine4") for type in types} == {quantized}
    # Four bits cost the table and the experts about 6% each. Wrong rows would cost ten times that.
    assert median_error(engine, "packed", "model", case) < 0.2


@pytest.fixture
def refusal(sluice):
    def message_for(model):
        return sluice.on("cpu").error("score", model, "--ids", sluice.ids_file(IDS)).replace(str(model), "")

    return message_for


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("hc_count", 1),
        ("hc_count", 9),
        ("indexer_compress_ratio", 1),
        ("indexer_compress_ratio", 6),
        ("indexer_compress_ratio", 32),
        ("indexer_head_dim", 320),
        ("indexer_kv_heads", 2),
        ("ple_layer_ids", [1, 3]),
        ("ple_layer_ids", [5]),
        ("ngram_size", 1),
        ("ngram_size", 5),
        ("output_gate_type", "gelu"),
    ],
    ids=str,
)
def test_unsupported_settings_are_refused_by_name(refusal, checkpoint_copy, field, value):
    model = checkpoint_copy("qwen4_exp")
    edit_text_config(model, indexer_budget=96, **{field: value})  # Every ratio above divides this budget.
    assert field in refusal(model)


@pytest.mark.parametrize(
    ("tensor", "replacement"),
    [
        ("ngram_embedding.shard_2.weight", None),
        ("ngram_embedding.shard_4.weight", Tensor.of(np.ones((3, 13)), "F16")),
        ("ngram_embedding.shard_0.weight", Tensor.of(np.ones((201, 13)), "F16")),
        ("ngram_embedding.shard_1.weight", Tensor.of(np.ones((90, 12)), "F16")),
        ("ngram_heads_vocab_sizes", Tensor.of(np.array([53, 59, 0, 67, 71, 73]), "I64")),
        ("ngram_heads_offsets", Tensor.of(np.array([0, 53, 112, 173, 240, 312]), "I64")),
        ("ngram_heads_offsets", Tensor.of(np.array([-1, 53, 112, 173, 240, 311]), "I64")),
        ("layer_multipliers", Tensor.of(np.array([3, 5, 7]), "I64")),
    ],
    ids=[
        "missing",
        "few-rows",
        "spare-rows",
        "narrow",
        "empty-head",
        "past-the-end",
        "before-the-start",
        "few-multipliers",
    ],
)
def test_a_table_that_does_not_fit_its_hash_is_refused(refusal, checkpoint_copy, tensor, replacement):
    model = checkpoint_copy("qwen4_moe-odd")
    replace_tensor(model / "model.safetensors", table_prefix(ODD) + tensor, replacement)
    message = refusal(model)
    assert any(word in message for word in (".ple.", "ngram", "n-gram", "table")), message
