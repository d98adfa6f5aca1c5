"""Writes other engines' containers from an MLX checkpoint, following their descriptions."""

import json
import shutil
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.edits import edit_json
from tests.support.tensor_files import Tensor, read_folder, write_file
from tests.support.tiny_cases import Case
from tests.support.tiny_weights import is_delta_net

PARTS = ("weight", "scales", "biases")
EXPERT_PARTS = [f"{matrix}_proj.{part}" for matrix in ("gate", "up", "down") for part in PARTS]
PAGE = 16384


def padded(data: bytes, multiple: int) -> bytes:
    return data + bytes(-len(data) % multiple)


def text_config(source: Path) -> dict[str, Any]:
    config = json.loads((source / "config.json").read_text())
    return config.get("text_config", config)


def text_tensors(source: Path) -> dict[str, Tensor]:
    short = {name.removeprefix("language_model."): tensor for name, tensor in read_folder(source).items()}
    return {name: tensor for name, tensor in short.items() if name.startswith(("model.", "lm_head."))}


def move_experts(tensors: dict[str, Tensor], layers: int, folder: Path, alignment: int) -> tuple[list[dict], int]:
    """Takes them out of `tensors`. Returns the parts of a blob and its stride."""
    folder.mkdir(parents=True)
    for layer in range(layers):
        stacks = [tensors.pop(f"model.layers.{layer}.mlp.switch_mlp.{part}") for part in EXPERT_PARTS]
        experts = zip(*(stack.stored for stack in stacks), strict=True)
        blobs = [padded(b"".join(part.tobytes() for part in expert), alignment) for expert in experts]
        (folder / f"layer_{layer:02}.bin").write_bytes(b"".join(blobs))
    parts, offset = [], 0
    for name, stack in zip(EXPERT_PARTS, stacks, strict=True):
        one = stack.stored[0]
        parts.append({"name": name, "dtype": stack.dtype, "shape": one.shape, "offset": offset, "size": one.nbytes})
        offset += one.nbytes
    return parts, len(blobs[0])


def write_dense(tensors: dict[str, Tensor], config: dict[str, Any], stem: Path) -> None:
    data, entries = b"", {}
    for name, tensor in tensors.items():
        data, array = padded(data, 64), tensor.stored
        entries[name] = {"offset": len(data), "size": array.nbytes, "shape": array.shape, "dtype": tensor.dtype}
        data += array.tobytes()
    rope = {key: config["rope_parameters"][key] for key in ("rope_theta", "partial_rotary_factor")}
    left_out = ("model_type", "rope_parameters", "eos_token_id", "max_position_embeddings")
    flat = {key: value for key, value in config.items() if key not in left_out} | rope
    stem.with_suffix(".bin").write_bytes(data)
    stem.with_suffix(".json").write_text(json.dumps({"num_tensors": len(entries), "tensors": entries, "config": flat}))


def write_bpet(tokenizer_file: Path, out: Path) -> None:
    def text(value: str) -> bytes:
        return struct.pack("<H", len(value.encode())) + value.encode()

    tokenizer = json.loads(tokenizer_file.read_text())
    pieces, merges, added = tokenizer["model"]["vocab"], tokenizer["model"]["merges"], tokenizer["added_tokens"]
    items = [b"BPET", struct.pack("<4I", 1, len(pieces), len(merges), len(added))]
    items += [struct.pack("<I", number) + text(piece) for piece, number in pieces.items()]
    items += [text(half) for merge in merges for half in (merge.split(" ") if isinstance(merge, str) else merge)]
    items += [struct.pack("<I", token["id"]) + text(token["content"]) for token in added]
    out.write_bytes(b"".join(items))


def write_flash_moe(source: Path, out: Path, folder: str = "packed_experts") -> None:
    tensors, config = text_tensors(source), text_config(source)
    parts, stride = move_experts(tensors, config["num_hidden_layers"], out / folder, 1)
    if folder == "packed_experts":
        (out / folder / "layout.json").write_text(json.dumps({"expert_size": stride, "components": parts}))
    tensors |= {name: Tensor.of(tensor.floats(), "F32") for name, tensor in tensors.items() if name.endswith("A_log")}
    write_dense(tensors, config, out / "model_weights")
    if (source / "tokenizer.json").exists():
        write_bpet(source / "tokenizer.json", out / "tokenizer.bin")


def even_heads_first(name: str, array: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    heads = config["linear_num_value_heads"]
    axis = 1 if "out_proj" in name else 0
    has_keys = "qkv" in name or "conv1d" in name
    keys, values = np.split(array, [has_keys * 2 * (heads // 2) * config["linear_key_head_dim"]], axis)
    blocks = np.split(values, heads, axis)
    return np.concatenate([keys, *blocks[0::2], *blocks[1::2]], axis)


def write_finch_moe(source: Path, out: Path, generation: int = 2, adds_one: bool = True) -> None:
    """`source` has 3-bit experts."""
    tensors, config = text_tensors(source), text_config(source)
    move_experts(tensors, config["num_hidden_layers"], out / "packed_experts_3bit", 1)
    for name, tensor in tensors.items():
        is_gated_norm = name.endswith("linear_attn.norm.weight")
        if is_gated_norm and generation == 1 and adds_one:
            tensor = Tensor.of(tensor.floats() + 1, "BF16")
        elif name.endswith("norm.weight") and not is_gated_norm and not adds_one:
            tensor = Tensor.of(tensor.floats() - 1, "BF16")
        elif name.endswith("A_log") and generation == 2:
            tensor = Tensor.of(tensor.floats(), "F32")
        array = tensor.stored.swapaxes(1, 2) if "conv1d" in name else tensor.stored
        if generation == 2 and "linear_attn" in name and not is_gated_norm:
            array = even_heads_first(name, array, config)
        is_bf16_weight = tensor.dtype == "BF16" and not name.endswith((".scales", ".biases"))
        tensors[name] = Tensor("U16" if is_bf16_weight else tensor.dtype, array)
    write_dense(tensors, config, out / "model_weights_quant")


def write_swiftlet(source: Path, out: Path) -> None:
    tensors, config = text_tensors(source), text_config(source)
    layers = config["num_hidden_layers"]
    sections, stride = move_experts(tensors, layers, out / "packed_experts", PAGE)
    layout = {"expertCount": config["num_experts"], "layerCount": layers, "expertStride": stride, "sections": sections}
    (out / "packed_experts/layout.json").write_text(json.dumps(layout))
    prefix = "" if config["model_type"] == "qwen3_next" else "language_model."
    write_file(out / "model.safetensors", {prefix + name: tensor for name, tensor in tensors.items()})
    shutil.copy(source / "config.json", out)
    sizes = {str(path.relative_to(out)): path.stat().st_size for path in out.rglob("*.*")}
    (out / "manifest.json").write_text(json.dumps({"magic": "QPACK", "version": 1, "files": sizes}))


def tiled(weights: np.ndarray, scales: np.ndarray, biases: np.ndarray) -> bytes:
    """Rows are padded to whole tiles of 256; a tile goes group by group."""
    whole = [np.pad(part, ((0, -len(part) % 256), (0, 0))) for part in (weights, scales, biases)]
    return b"".join(part.reshape(len(part) // 256, 256, scales.shape[1], -1).swapaxes(1, 2).tobytes() for part in whole)


def write_sections(path: Path, magic: bytes, first: int, second: int, sections: list[bytes]) -> None:
    whole = [magic + struct.pack("<2I", first, second), *sections]
    path.write_bytes(b"".join(padded(section, PAGE) for section in whole))


def splash_section(tensors: dict[str, Tensor], prefix: str, names: str) -> bytes:
    if names.endswith("A_log"):
        return (-np.exp(tensors[prefix + names].floats().astype(np.float64))).astype("<f4").tobytes()
    if prefix + names in tensors:
        return tensors[prefix + names].stored.tobytes()
    parts = [np.concatenate([tensors[f"{prefix}{name}.{p}"].stored for name in names.split("+")]) for p in PARTS]
    return b"".join(map(tiled, *parts)) if "switch_mlp" in names else tiled(*parts)


def write_splash(source: Path, out: Path) -> None:
    tensors, config = text_tensors(source), text_config(source)
    case, routed = Case("qwen3_5", config), "num_experts" in config
    (out / "target").mkdir(parents=True)

    def write(name: str, magic: bytes, first: int, second: int, sections: list[bytes]) -> None:
        write_sections(out / "target" / name, magic, first, second, sections)

    section = partial(splash_section, tensors)
    delta_net = "in_proj_qkv+in_proj_z+in_proj_b+in_proj_a conv1d.weight A_log dt_bias norm.weight out_proj"
    attention = "q_proj+k_proj+v_proj q_norm.weight k_norm.weight o_proj"
    mlp = ["gate_proj", "up_proj", "down_proj"]
    if routed:
        mlp = ["gate", *(kind + name for kind in ("switch_mlp.", "shared_expert.") for name in mlp)]
        mlp.append("shared_expert_gate")
    for layer in range(config["num_hidden_layers"]):
        prefix, is_attention = f"model.layers.{layer}.", not is_delta_net(case, layer)
        mixer, names = ("self_attn.", attention) if is_attention else ("linear_attn.", delta_net)
        sections = [section(prefix, "input_layernorm.weight"), *(section(prefix + mixer, n) for n in names.split())]
        sections += [section(prefix, "post_attention_layernorm.weight"), *(section(prefix + "mlp.", n) for n in mlp)]
        write(f"layer-{layer}.bin", b"MDFM0001" if routed else b"MDFL0006", layer, is_attention, sections)
    head = [section("", "model.norm.weight"), section("", "lm_head")]
    write("head.bin", b"MDFM0002" if routed else b"MDFL0002", config["num_hidden_layers"], 2, head)
    embedding = [section("model.embed_tokens.", part) for part in PARTS]
    write("embedding.bin", b"MDFE0001", config["vocab_size"], config["hidden_size"], embedding)
    (out / "tokenizer").mkdir()
    shutil.copy(source / "config.json", out / "tokenizer")
    manifest = {"schema_version": 4 if routed else 3, "format": {"q4_bits": 4, "section_alignment_bytes": PAGE}}
    (out / "manifest.json").write_text(json.dumps(manifest))


def write_splash_drafter(source: Path, out: Path) -> None:
    """Adds a 4-bit DFlash2 checkpoint to a package."""
    tensors, config = read_folder(source), text_config(source)
    layers, settings = config["num_hidden_layers"], config["dflash_config"]
    (out / "draft").mkdir()

    def write(file: str, first: int, second: int, prefix: str, names: str) -> None:
        sections = [splash_section(tensors, prefix, name) for name in names.split()]
        write_sections(out / "draft" / file, b"MDFD0004", first, second, sections)

    layer_names = """input_layernorm.weight attention_conv.base_kernel attention_conv.kernel_projection
        self_attn.q_proj+self_attn.k_proj+self_attn.v_proj self_attn.q_norm.weight self_attn.k_norm.weight
        self_attn.o_proj post_attention_layernorm.weight mlp_conv.base_kernel mlp_conv.kernel_projection
        mlp.gate_proj mlp.up_proj mlp.down_proj"""
    for layer in range(layers):
        write(f"layer-{layer}.bin", layer, 0, f"layers.{layer}.", layer_names)
    selector = ("hidden_projection", "predecessor_codebook", "successor_codebook")
    names = "fc hidden_norm.weight norm.weight " + " ".join("candidate_selector." + name for name in selector)
    write("model.bin", layers, 1, "", names)
    draft = config | settings | config["rope_parameters"]
    draft |= {"layers": layers, "target_capture_layers": settings["target_layer_ids"]}
    edit_json(out / "manifest.json", draft=draft)
