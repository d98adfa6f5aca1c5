"""The vision tower is found in every format, and kept by pack, pull and verify."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import tiny_towers
from tests.support.gguf_files import from_case
from tests.support.tensor_files import Tensor, read_file, write_file
from tests.support.tiny_towers import KERNEL, SEEING, WRITERS, mmproj, tower_weights


def manifest_entries(folder):
    return json.loads((folder / "sluice.json").read_text())["tensors"]


def packed_tower(folder):
    """The values of the tower's float tensors."""
    tower = {}
    for name, entry in manifest_entries(folder).items():
        if not name.startswith("visual."):
            continue
        rows, columns = entry["shape"]
        if entry["layout"] == "plain":
            tower[name] = np.fromfile(folder / "dense.bin", "<f4", columns, offset=entry["offset"])
            continue
        kind, per_word = {"f32": ("<f4", 1), "bf16": ("<u2", 2)}[entry["type"]]
        panels, words = -(-rows // 16), -(-columns // per_word)
        stored = np.fromfile(folder / "dense.bin", kind, panels * words * 16 * per_word, offset=entry["offset"])
        values = Tensor(entry["type"].upper(), stored).floats().reshape(panels, words, 16, per_word)
        tower[name] = values.transpose(0, 2, 1, 3).reshape(panels * 16, -1)[:rows, :columns]
    return tower


def assert_has_the_tower(folder):
    weights = tower_weights()
    weights[KERNEL] = weights[KERNEL].sum(axis=2).reshape(len(weights[KERNEL]), -1)
    expected = {"visual." + name.removesuffix(".weight"): values for name, values in weights.items()}
    found = packed_tower(folder)
    assert found.keys() == expected.keys()
    assert [name for name in expected if not np.array_equal(found[name], expected[name])] == []


def without_tower(source, out):
    shutil.copytree(source, out)
    tensors = read_file(source / "model.safetensors")
    write_file(out / "model.safetensors", {name: tensor for name, tensor in tensors.items() if "visual" not in name})
    return out


def damage(folder, tensor):
    with (folder / "dense.bin").open("r+b") as file:
        file.seek(manifest_entries(folder)[tensor]["offset"])
        file.write(b"damaged")


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_packs_to_the_same_tower(sluice, tmp_path, kind):
    source = WRITERS[kind](tmp_path / "source")
    assert sluice.run("pack", source, "out", "--dense", 8).stderr.count("images") == 0
    assert_has_the_tower(tmp_path / "out")
    settings = json.loads((tmp_path / "out/preprocessor_config.json").read_text())
    assert settings["image_std"] == tiny_towers.PROCESSOR["image_std"]
    assert sluice.json("info", "out")["vision_bytes_by_type"] == sluice.json("info", source)["vision_bytes_by_type"]
    assert sluice.json("verify", "out", "--source", source)["intact"]


@pytest.mark.parametrize("kind", WRITERS)
def test_pull_fetches_the_tower(online, hub, tmp_path, kind):
    folder = tmp_path / "source"
    WRITERS[kind](folder)
    hub.publish("owner/tiny", {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")})
    result = online.json("pull", "owner/tiny")
    assert result["unchecked_files"] == []
    assert_has_the_tower(Path(result["path"]))


def test_the_tower_is_not_loaded_with_the_model(sluice, tmp_path):
    source = tiny_towers.write_hugging_face(tmp_path / "source")
    seeing, blind = (sluice.json("info", model) for model in (source, without_tower(source, tmp_path / "blind")))
    assert seeing["plan"]["dense_bytes"] == blind["plan"]["dense_bytes"]
    assert blind["vision_bytes_by_type"] == {} != seeing["vision_bytes_by_type"]


def test_a_damaged_tower_is_found_and_repaired(sluice, tmp_path):
    source = tiny_towers.write_hugging_face(tmp_path / "source")
    sluice.run("pack", source, "out")
    damage(tmp_path / "out", "visual.blocks.1.attn.qkv")
    report = sluice.attempt("verify", "out")
    assert report.status == 1
    assert "visual.blocks.1.attn.qkv" in report.stdout + report.stderr
    sluice.run("verify", "out", "--repair", "--source", source)
    assert_has_the_tower(tmp_path / "out")


def test_a_model_packed_without_its_tower_runs_and_is_repaired_from_the_whole_source(sluice, tmp_path):
    source = tiny_towers.write_hugging_face(tmp_path / "source")
    sluice.run("pack", without_tower(source, tmp_path / "blind"), "out")
    damage(tmp_path / "out", "norm")
    sluice.run("verify", "out", "--repair", "--source", source)
    assert sluice.json("verify", "out", "--source", source)["intact"]
    assert sluice.score("out", [1, 2, 3]) == sluice.score(source, [1, 2, 3])


def drop_a_tensor(source):
    tensors = read_file(source / "model.safetensors")
    del tensors["model.visual.merger.norm.bias"]
    write_file(source / "model.safetensors", tensors)


def change_config(**fields):
    def change(source):
        config = json.loads((source / "config.json").read_text())
        config["vision_config"] |= fields
        (source / "config.json").write_text(json.dumps(config))

    return change


def change_mmproj(key, value):
    def change(source):
        tower = mmproj()
        tower.fields[key] = value
        tower.write(source / "mmproj-BF16.gguf")

    return change


def cut(name):
    return lambda source: (source / name).write_bytes((source / name).read_bytes()[:100_000])


FLAWS = {
    "missing tensor": ("hugging-face", drop_a_tensor, "lacks the tensor model.visual.merger.norm.bias"),
    "wrong shape": ("mlx", change_config(intermediate_size=200), "blocks.0.mlp.linear_fc1.weight has the shape"),
    "deepstack": ("hugging-face", change_config(deepstack_visual_indexes=[1]), "deepstack_visual_indexes"),
    "other projector": ("gguf", change_mmproj("clip.projector_type", "gemma3"), "must be qwen3vl_merger"),
    "other width": ("gguf", change_mmproj("clip.vision.projection_dim", 128), "the model's hidden size, 64"),
    "truncated mmproj": ("gguf", cut("mmproj-BF16.gguf"), "mmproj-BF16.gguf is truncated"),
    "truncated splash": ("splash", cut("vision/model.bin"), "vision/model.bin is truncated"),
}


@pytest.mark.parametrize(("kind", "spoil", "cause"), FLAWS.values(), ids=FLAWS)
def test_an_unusable_tower_is_reported_and_leaves_the_text_model(sluice, tmp_path, kind, spoil, cause):
    model = WRITERS[kind](tmp_path / "source")
    spoil(tmp_path / "source")
    assert cause in sluice.run("info", model).stdout
    warning = next(line for line in sluice.run("pack", model, "out").stderr.splitlines() if "images" in line)
    assert cause in warning
    assert packed_tower(tmp_path / "out") == {}
    assert len(sluice.score("out", [1, 2, 3]).positions) == 3


@pytest.mark.parametrize(
    ("others", "chosen"),
    [
        (["mmproj-F32.gguf"], "mmproj-F16.gguf"),
        (["mmproj-F16.gguf", "mmproj-Other-2B-BF16.gguf"], "MMPROJ-tiny-2b-f32.GGUF"),
        (["Other-2B.Q4_K_M.gguf", "Other-2B.mmproj-f16.gguf"], "Tiny-2B.mmproj-Q8_0.gguf"),
        ([], "mmproj-renamed-f16.gguf"),
        (["Other-2B.gguf", "mmproj-Other-2B-F16.gguf"], None),
    ],
)
def test_the_mmproj_file_is_chosen_by_name(sluice, tmp_path, others, chosen):
    model = from_case(SEEING).write(tmp_path / "models/Tiny-2B-Q4_K_M.gguf")
    for name in others:
        (model.parent / name).write_text("not this one")
    if chosen:
        mmproj().write(model.parent / chosen)
    report = sluice.run("info", model).stdout
    assert "cannot be used" not in report
    assert ("read for each image" in report) == bool(chosen)
