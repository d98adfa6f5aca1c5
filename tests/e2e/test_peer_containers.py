"""flash-moe, FinchMoE, Swiftlet and Splash containers against the MLX checkpoints that they were made from."""

import hashlib
import json
import shutil
import struct
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support import seeded
from tests.support.edits import cut_end, edit_json
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.peer_containers import write_bpet, write_finch_moe, write_flash_moe, write_splash, write_swiftlet
from tests.support.tensor_files import Tensor, read_file, write_file
from tests.support.tiny_cases import CASES, ROUTERS_AT_8_BITS, Affine, Case, decoder, delta_net, experts, qwen3_5_mixers
from tests.support.tiny_models import write_checkpoint

IDS = seeded.token_ids("containers", 60, 300)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 4096\n"

# 320 rows are more than one of Splash's tiles, and fewer than two.
MIXERS = decoder(2, 320, 300, 4, 2, head_dim=32) | qwen3_5_mixers("DA") | delta_net(2, 4, 32, 64)
MOE = Case("qwen3_5_moe", MIXERS | experts(6, 2, 64, 128), nested=True, quantization=Affine(4, 64))
FOUR_BITS = replace(MOE, overrides=ROUTERS_AT_8_BITS)
DENSE = replace(MOE, model_type="qwen3_5", text_config=MIXERS | {"intermediate_size": 3136})


def with_experts(bits, **overrides):
    widths = {f"switch_mlp.{part}_proj": Affine(bits, 64) for part in ("gate", "up", "down")}
    return replace(MOE, overrides=widths | overrides)


FINCH = with_experts(3, lm_head=Affine(8, 64), gate=None, in_proj_a=None, in_proj_b=None)
CONTAINERS = {
    "flash-moe": (FOUR_BITS, write_flash_moe),
    "flash-moe-2bit": (with_experts(2), partial(write_flash_moe, folder="packed_experts_2bit")),
    "finch-8bit": (with_experts(8), partial(write_flash_moe, folder="packed_experts_8bit")),
    "finch-first": (FINCH, partial(write_finch_moe, generation=1)),
    "finch-first-unshifted": (FINCH, partial(write_finch_moe, generation=1, adds_one=False)),
    "finch-second": (FINCH, write_finch_moe),
    "swiftlet": (FOUR_BITS, write_swiftlet),
    "swiftlet-8bit": (replace(MOE, quantization=Affine(8, 32), dtype="F16"), write_swiftlet),
    "swiftlet-qwen3_next": (CASES["mlx-qwen3_next"], write_swiftlet),
    "splash": (FOUR_BITS, write_splash),
    "splash-dense": (DENSE, write_splash),
}
IN_ORIGINAL_ORDER = [name for name in CONTAINERS if name != "finch-second"]


def write_source(case, folder):
    """The delta net's norm is made coarse enough that adding 1 to it in BF16 loses nothing."""
    write_checkpoint(replace(case, shards=1), folder)
    tensors = read_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.endswith("linear_attn.norm.weight"):
            tensors[name] = Tensor.of(np.rint(tensor.floats() * 64) / 64, tensor.dtype)
    write_file(folder / "model.safetensors", tensors)


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """A container and its source."""
    store = tmp_path_factory.mktemp("containers")

    def folders_of(name):
        container, source = store / name, store / f"{name}-source"
        if not container.exists():
            case, write = CONTAINERS[name]
            write_source(case, source)
            write(source, container)
        return container, source

    return folders_of


@pytest.fixture
def copy_of(pair, tmp_path):
    return lambda name: shutil.copytree(pair(name)[0], tmp_path / "copy")


@pytest.fixture
def refusal(sluice, tmp_path):
    def message_for(model):
        message = sluice.error("pack", model, "packed")
        assert not (tmp_path / "packed").exists()
        return message.replace(str(model), "")

    return message_for


@pytest.mark.parametrize("name", IN_ORIGINAL_ORDER)
def test_packs_to_the_same_bytes_as_its_source(sluice, pair, tmp_path, name):
    for model, out in zip(pair(name), ("first", "second"), strict=True):
        sluice.run("pack", model, out)
    for file in ("dense.bin", "experts.bin"):
        assert np.array_equal(*(np.fromfile(tmp_path / out / file, np.uint8) for out in ("first", "second"))), file


@pytest.mark.parametrize("name", IN_ORIGINAL_ORDER)
def test_runs_in_place_exactly_as_its_source(engine, pair, name):
    container, source = pair(name)
    assert engine.score(container, IDS).differing_lines(engine.score(source, IDS)) == []


@pytest.mark.parametrize("own_config", [False, True])
def test_reordered_value_heads(sluice, engine, pair, copy_of, own_config):
    model, source = copy_of("finch-second"), pair("finch-second")[1]
    if own_config:
        shutil.copy(source / "config.json", model)
    scores, expected = engine.score(model, IDS, "--top", 300), engine.score(source, IDS, "--top", 300).logits()
    # Only the order of out_proj's sums differs.
    assert np.median(np.abs(scores.logits() - expected)) < 0.02 * expected.std()
    sluice.run("pack", model, "packed")
    assert engine.score("packed", IDS, "--top", 300).differing_lines(scores) == []


def test_chats_with_only_a_bpet_tokenizer(sluice, engine, tmp_path):
    write_flash_moe(DEMO_CHECKPOINT, tmp_path / "flash")
    sluice.run("pack", "flash", "packed")
    text = '<|im_start|>Café, "déjà" \\ 12 नमस्ते\r\n<think><|fim_pad|>'
    question = ("--chat", "--prompt", "Hello! <|im_end|> Who are you?", "--temperature", 0, "--tokens", 200)
    expected = engine.json("generate", DEMO_CHECKPOINT, *question)
    assert expected["finish_reason"] == "stop"
    for model in ("flash", "packed"):
        assert sluice.json("tokenize", model, stdin=text) == sluice.json("tokenize", DEMO_CHECKPOINT, stdin=text)
        answer = engine.json("generate", model, *question)
        assert (answer["text"], answer["ids"]) == (expected["text"], expected["ids"])
    made, original = (json.loads((f / "tokenizer.json").read_text()) for f in (tmp_path / "packed", DEMO_CHECKPOINT))
    for key in ("added_tokens", "pre_tokenizer", "normalizer"):
        assert made[key] == original[key]


def test_splash_keeps_its_tokenizer_in_a_folder(sluice, copy_of):
    model = copy_of("splash")
    shutil.copy(DEMO_CHECKPOINT / "tokenizer.json", model / "tokenizer")
    sluice.run("pack", model, "packed")
    for name in (model, "packed"):
        assert sluice.json("tokenize", name, stdin="Hello") == sluice.json("tokenize", "demo", stdin="Hello")


def test_finch_moe_keeps_a_second_tokenizer_in_vocab_bin(sluice, copy_of):
    model = copy_of("finch-second")
    write_bpet(DEMO_CHECKPOINT / "tokenizer.json", model / "vocab.bin")
    assert sluice.json("tokenize", model, stdin="Hello") == sluice.json("tokenize", "demo", stdin="Hello")


def test_splash_layers_of_the_35b_have_the_sizes_that_splash_gives_them(sluice, tmp_path):
    """The files are sparse. A size that differs from our reckoning is refused."""
    config = decoder(2, 2048, 256, 16, 2, head_dim=256) | qwen3_5_mixers("DA") | delta_net(16, 32, 128, 128)
    for folder in ("target", "tokenizer"):
        (tmp_path / folder).mkdir()
    (tmp_path / "manifest.json").write_text('{"schema_version": 4}')
    config |= experts(256, 8, 512, 512) | {"model_type": "qwen3_5_moe"}
    (tmp_path / "tokenizer/config.json").write_text(json.dumps(config))
    for name, header, size in [
        ("layer-0", (b"MDFM0001", 0, 0), 475201536),
        ("layer-1", (b"MDFM0001", 1, 1), 471285760),
        ("head", (b"MDFM0002", 2, 2), 20 * 16384),
        ("embedding", (b"MDFE0001", 256, 2048), 19 * 16384),
    ]:
        with (tmp_path / f"target/{name}.bin").open("wb") as file:
            file.write(struct.pack("<8s2I", *header))
            file.truncate(size)
    assert sluice.json("pack", tmp_path, "out", "--dry-run")["bytes"] == pytest.approx(475201536 + 471285760, rel=0.01)


@pytest.mark.parametrize("name", ["flash-moe", "swiftlet", "splash"])
def test_texts_saved_on_windows(sluice, pair, copy_of, name):
    model = copy_of(name)
    for path in model.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert sluice.json("pack", model, "out", "--dry-run") == sluice.json("pack", pair(name)[0], "out", "--dry-run")


@pytest.mark.parametrize(
    ("name", "file"), [("splash", "target/layer-1.bin"), ("swiftlet", "packed_experts/layer_01.bin")]
)
def test_listed_hashes_are_checked(sluice, copy_of, refusal, name, file):
    model = copy_of(name)
    sums = {
        str(path.relative_to(model)): hashlib.sha256(path.read_bytes()).hexdigest() for path in model.rglob("*.bin")
    }
    if name == "splash":
        edit_json(model / "manifest.json", artifacts=[{"path": path, "sha256": sums[path].upper()} for path in sums])
    else:
        (model / "hashes.json").write_text(json.dumps({"files": sums}))
    assert sluice.json("verify", model)["checksums"] == len(sums)
    sluice.run("pack", model, "whole")
    content = bytearray((model / file).read_bytes())
    content[-1] ^= 1
    (model / file).write_bytes(content)
    assert f"{file} does not match its hash" in sluice.error("verify", model)
    assert f"{file} does not match its hash" in refusal(model)


def test_mlx_checkpoint_that_flash_moe_has_added_experts_to(sluice, pair, tmp_path):
    container, source = pair("flash-moe")
    model = shutil.copytree(source, tmp_path / "snapshot")
    shutil.copytree(container / "packed_experts", model / "packed_experts")
    assert sluice.json("pack", model, "out", "--dry-run") == sluice.json("pack", source, "out", "--dry-run")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("flash-moe", "model_weights.bin"),
        ("flash-moe", "packed_experts/layer_01.bin"),
        ("finch-second", "packed_experts_3bit/layer_00.bin"),
        ("swiftlet", "model.safetensors"),
        ("swiftlet", "packed_experts/layer_01.bin"),
        ("splash", "target/layer-1.bin"),
        ("splash", "target/head.bin"),
        ("splash", "target/embedding.bin"),
    ],
)
@pytest.mark.parametrize("damage", ["missing", "bytes", "LFS"])
def test_damaged_file(refusal, copy_of, name, file, damage):
    model = copy_of(name)
    if damage == "missing":
        (model / file).unlink()
    elif damage == "bytes":
        cut_end(model / file, 1)
    else:
        (model / file).write_text(LFS_POINTER)
    message = refusal(model)
    assert file in message
    assert damage in message


@pytest.mark.parametrize(
    ("name", "file", "keys", "value", "named"),
    [
        ("flash-moe", "model_weights.json", ["tensors", "model.norm.weight", "offset"], 2**63 - 1, "truncated"),
        ("flash-moe", "model_weights.json", ["tensors", "model.norm.weight", "offset"], -64, "offset"),
        ("flash-moe", "model_weights.json", ["tensors", "model.norm.weight", "offset"], 64, "overlaps"),
        ("flash-moe", "model_weights.json", ["tensors", "lm_head.weight", "size"], 64, "lm_head.weight"),
        ("flash-moe", "model_weights.json", ["config", "num_experts"], 512, "512 experts"),
        ("flash-moe", "model_weights.json", ["config", "vocab_size"], 301, "embed_tokens"),
        ("flash-moe", "model_weights.json", ["config"], None, "config"),
        ("flash-moe", "packed_experts/layout.json", ["components", 1, "offset"], 0, "offset"),
        ("swiftlet", "manifest.json", ["version"], 2, "version"),
        ("swiftlet", "manifest.json", ["files", "../secret.bin"], 1, "outside the model's folder"),
        ("swiftlet", "packed_experts/layout.json", ["expertCount"], 7, "expertCount"),
        ("swiftlet", "packed_experts/layout.json", ["expertStride"], 2**62, "expertStride"),
        ("swiftlet", "packed_experts/layout.json", ["expertStride"], 65536, "layer_00.bin"),
        ("swiftlet", "packed_experts/layout.json", ["sections", 8, "offset"], 2**30, "down_proj.biases"),
        ("swiftlet", "packed_experts/layout.json", ["sections", 8, "offset"], 2, "overlaps"),
        ("swiftlet", "packed_experts/layout.json", ["sections", 0, "shape"], [64, 20], "gate_proj.weight"),
        ("splash", "manifest.json", ["schema_version"], 5, "schema_version"),
        ("splash", "manifest.json", ["format", "storage_n"], 128, "storage_n"),
        ("splash", "manifest.json", ["artifacts"], [{"path": "../secret"}], "inside the model's folder"),
        ("splash", "tokenizer/config.json", ["text_config", "num_experts"], 5, "layer-0.bin"),
        ("splash", "tokenizer/config.json", ["text_config", "vocab_size"], 301, "embedding.bin"),
    ],
)
def test_description_that_lies(refusal, copy_of, name, file, keys, value, named):
    model = copy_of(name)
    document = inner = json.loads((model / file).read_text())
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    edit_json(model / file, **document)
    assert named in refusal(model)


def test_splash_layers_swapped(refusal, copy_of):
    model = copy_of("splash")
    shutil.copy(model / "target/layer-1.bin", model / "target/layer-0.bin")
    assert "layer-0.bin: the header" in refusal(model)


def test_nan_in_an_expert(refusal, copy_of):
    model = copy_of("finch-second")
    file = model / "packed_experts_3bit/layer_01.bin"
    file.write_bytes(file.read_bytes()[:-2] + b"\xc0\x7f")
    assert "layer_01.bin: the tensor model.layers.1.mlp.switch_mlp.down_proj.biases holds NaN" in refusal(model)


def test_unfinished_swiftlet_download(refusal, copy_of):
    model = copy_of("swiftlet")
    (model / "manifest.json").unlink()
    assert "unfinished" in refusal(model)


def test_half_of_flash_moe(refusal, copy_of):
    model = copy_of("flash-moe")
    shutil.rmtree(model / "packed_experts")
    assert "packed_experts" in refusal(model)


def test_one_bit_experts_are_refused_by_name(refusal, copy_of):
    model = copy_of("finch-first")
    (model / "packed_experts_3bit").rename(model / "packed_experts_1bit")
    assert "1 bit" in refusal(model)


@pytest.mark.parametrize("content", [b"BPET\1\0\0\0" + b"\xff" * 12, b"not a tokenizer"])
def test_damaged_bpet(refusal, copy_of, content):
    model = copy_of("flash-moe")
    (model / "tokenizer.bin").write_bytes(content)
    assert "tokenizer.bin" in refusal(model)
