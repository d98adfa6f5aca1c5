"""The packed format against docs/format.md, and against models that its first release wrote.

The folders in tests/data/packed are never written again: a change that fails on them needs a new format version.
"""

import json
import shutil

import numpy as np
import pytest
import xxhash

from tests.support.packed_values import edit_manifest, manifest_checksum, read_packed
from tests.support.paths import ROOT
from tests.support.reference_logits import QUANTIZED_TOLERANCE, describe

FOLDER = ROOT / "tests/data/packed"
MODELS = ["v1-affine", "v1-blocks"]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FOLDER / MODELS[0], tmp_path / "copy")


@pytest.mark.parametrize("name", MODELS)
def test_released_model_gives_its_logits(engine, name):
    with np.load(FOLDER / f"{name}.npz") as recorded:
        ids, expected = recorded["ids"], recorded["logits"]
    logits = engine.score(FOLDER / name, ids, "--top", expected.shape[1], "--prefill", len(ids) // 2).logits()
    errors = np.sqrt(np.mean((logits - expected) ** 2, axis=1)) / expected.std()
    assert QUANTIZED_TOLERANCE.accepts(errors), describe(errors)


@pytest.mark.parametrize("name", MODELS)
def test_released_model_is_intact_and_can_be_packed_again(sluice, tmp_path, name):
    assert sluice.json("verify", FOLDER / name)["intact"]
    sluice.run("pack", FOLDER / name, "again")
    again = read_packed(tmp_path / "again")
    assert all(np.array_equal(values, again[tensor]) for tensor, values in read_packed(FOLDER / name).items())


def test_every_scheme_is_laid_out_as_documented():
    """The sums are of the values that the `gguf` package decoded from the model's source."""
    values = read_packed(FOLDER / "v1-blocks")
    recorded = json.loads((FOLDER / "v1-blocks.sums.json").read_text())
    for name, expected in recorded.items():
        assert values[name].ravel() @ np.cos(np.arange(values[name].size)) == pytest.approx(expected, abs=1e-4), name
    tensors = json.loads((FOLDER / "v1-blocks/sluice.json").read_text())["tensors"]
    schemes = {tensors[name]["type"].split("-g")[0].rstrip("0123456789") for name in recorded}
    assert schemes >= {"affine", "symmetric", "nonlinear", "float", "subscaled", "subscaled-affine"}


def test_checksums_are_as_documented(sluice, checkpoint, tmp_path):
    sluice.run("pack", checkpoint("mlx-4bit"), "packed")
    files = {path.name: path.read_bytes() for path in (tmp_path / "packed").iterdir()}
    manifest = json.loads(files["sluice.json"])
    assert files["sluice.spare.json"] == files["sluice.json"]
    assert manifest["checksum"] == manifest_checksum(manifest)
    assert manifest["files"]["config.json"] == xxhash.xxh3_64_hexdigest(files["config.json"])
    norm, experts = manifest["tensors"]["norm"], manifest["experts"]
    assert norm["checksum"] == xxhash.xxh3_64_hexdigest(files["dense.bin"][norm["offset"] :][: 4 * norm["shape"][1]])
    blob_bytes = experts["layers.1"]["offset"] // experts["layers.0"]["shape"][0]
    assert experts["layers.0"]["checksums"][0] == xxhash.xxh3_64_hexdigest(files["experts.bin"][:blob_bytes])


def test_unknown_keys_are_ignored(sluice, copy):
    edit_manifest(copy, added_later={"é": 1})
    assert sluice.json("verify", copy)["intact"]


@pytest.mark.parametrize("change", [{"type": "affine1-g64-bf16"}, {"layout": "panel32"}])
@pytest.mark.parametrize("command", ["info", "verify"])
def test_unknown_type_or_layout_is_refused_by_name(sluice, copy, change, command):
    (copy / "sluice.spare.json").unlink()
    tensors = json.loads((copy / "sluice.json").read_text())["tensors"]
    edit_manifest(copy, tensors=tensors | {"lm_head": tensors["lm_head"] | change})
    assert next(iter(change.values())) in sluice.error(command, copy)


def test_released_chat_resumes(sluice):
    [saved] = (ROOT / "tests/data/saved/chats").iterdir()
    copy = shutil.copytree(saved.parent, sluice.folder / "home/chats") / saved.name
    options = ("--device", "cpu", "--temperature", 0, "--resume", saved.stem)
    assert sluice.json("chat", *options, "demo", "What is my name?")["text"] == "Your name is Rosalind."
    assert copy.read_bytes().startswith(saved.read_bytes())
    assert copy.stat().st_size > saved.stat().st_size
