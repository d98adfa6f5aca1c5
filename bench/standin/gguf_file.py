"""Writes a stand-in as a GGUF file. The header fixes every tensor's offset, so worker processes write side by side."""

import math
import struct
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.standin import geometry as sizes
from bench.standin import tokenizer
from bench.standin.geometry import Geometry
from bench.standin.mixes import F32, MIXES, Q4_0, BlockType, random_blocks
from bench.standin.qwen3_5 import Qwen35
from bench.standin.tensors import Floats, Matrix, Rows, Shape, Tensor, seeded

ALIGNMENT = 32
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9
Q4_0_BLOCK = np.dtype([("scale", "<f2"), ("codes", "V16")])

NAMES = {
    "model.embed_tokens": "token_embd.weight",
    "model.norm.weight": "output_norm.weight",
    "lm_head": "output.weight",
    "input_layernorm.weight": "attn_norm.weight",
    "post_attention_layernorm.weight": "post_attention_norm.weight",
    **{f"self_attn.{part}_proj": f"attn_{part}.weight" for part in "qkv"},
    **{f"self_attn.{part}_norm.weight": f"attn_{part}_norm.weight" for part in "qk"},
    "self_attn.o_proj": "attn_output.weight",
    "linear_attn.in_proj_qkv": "attn_qkv.weight",
    "linear_attn.in_proj_z": "attn_gate.weight",
    "linear_attn.in_proj_b": "ssm_beta.weight",
    "linear_attn.in_proj_a": "ssm_alpha.weight",
    "linear_attn.conv1d.weight": "ssm_conv1d.weight",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm.weight": "ssm_norm.weight",
    "linear_attn.out_proj": "ssm_out.weight",
    "mlp.gate": "ffn_gate_inp.weight",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp.weight",
    **{f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp.weight" for part in ("gate", "up", "down")},
    **{f"mlp.switch_mlp.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate", "up", "down")},
}


def gguf_name(tensor: Tensor) -> str:
    if not tensor.name.startswith("model.layers."):
        return NAMES[tensor.name]
    _, _, layer, module = tensor.name.split(".", 3)
    return f"blk.{layer}.{NAMES[module]}"


def has_value_heads(tensor: Tensor) -> bool:
    return ".linear_attn." in tensor.name and not tensor.name.endswith("norm.weight")


def in_gguf_order(array: np.ndarray, tensor: Tensor, geometry: Geometry) -> np.ndarray:
    """GGUF orders a delta net's value heads so that head j uses key head j % key_heads."""
    heads = np.arange(geometry.value_heads).reshape(geometry.key_heads, -1).T.ravel()
    if tensor.name.endswith("out_proj"):
        return array.reshape(len(array), len(heads), -1).take(heads, axis=1).reshape(array.shape)
    first = 2 * geometry.keys if tensor.name.endswith(("in_proj_qkv", "conv1d.weight")) else 0
    values = array[first:]
    return np.concatenate([array[:first], values.reshape(len(heads), -1)[heads].reshape(values.shape)])


def q4_0_blocks(rows: Rows) -> np.ndarray:
    """A block has 32 weights, and puts weights j and j + 16 into one byte. The bits move 64 at a time, for speed."""
    low, high = rows.codes.reshape(-1).view(np.uint64).reshape(-1, 2).T
    swapped = (low >> 4 ^ high) & np.uint64(0x0F0F_0F0F_0F0F_0F0F)
    even, odd = (low ^ swapped << 4).view(np.uint8), (high ^ swapped).view(np.uint8)
    blocks = np.empty((len(low) // 2, 2), Q4_0_BLOCK)
    blocks["codes"] = (odd.astype(np.uint16) << 8 | even).view("V16").reshape(-1, 2)
    blocks["scale"][:, 0] = blocks["scale"][:, 1] = rows.scales.astype(np.float16).ravel()
    return blocks.view(np.uint8)


@dataclass(frozen=True)
class Entry:
    """A tensor as the file stores it."""

    tensor: Tensor
    geometry: Geometry
    mix: str

    @property
    def shape(self) -> Shape:
        return tuple(size for size in self.tensor.shape if size > 1)

    @property
    def type(self) -> BlockType:
        is_quantized = isinstance(self.tensor, Matrix) and self.tensor.bits == 4
        return MIXES[self.mix].type_of(gguf_name(self.tensor)) if is_quantized else F32

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) // self.type.weights * self.type.size_bytes

    def pieces(self) -> Iterator[np.ndarray]:
        tensor = self.tensor
        if isinstance(tensor, Floats):
            values = self.ordered(tensor.values()) if has_value_heads(tensor) else tensor.values()
            yield -np.exp(values) if tensor.name.endswith("A_log") else values
        elif self.type not in (F32, Q4_0):
            rng = seeded(tensor.name + self.mix)
            yield from (random_blocks(rows, self.type, rng) for rows in tensor.pieces())
        elif has_value_heads(tensor):
            codes, scales = zip(*((rows.codes, rows.scales) for rows in tensor.pieces()), strict=True)
            yield q4_0_blocks(Rows(self.ordered(np.concatenate(codes)), self.ordered(np.concatenate(scales))))
        else:
            yield from map(q4_0_blocks if self.type == Q4_0 else Rows.values, tensor.pieces())

    def ordered(self, array: np.ndarray) -> np.ndarray:
        return in_gguf_order(array, self.tensor, self.geometry)


def fields(g: Geometry, mix: str) -> dict[str, Any]:
    model = {
        "block_count": g.layers,
        "context_length": sizes.CONTEXT,
        "embedding_length": g.hidden,
        "full_attention_interval": sizes.ATTENTION_INTERVAL,
        "attention.head_count": g.query_heads,
        "attention.head_count_kv": g.kv_heads,
        "attention.key_length": sizes.ATTENTION_HEAD_SIZE,
        "attention.value_length": sizes.ATTENTION_HEAD_SIZE,
        "attention.layer_norm_rms_epsilon": sizes.NORM_EPSILON,
        "rope.dimension_count": sizes.ROTARY_SIZE,
        "rope.dimension_sections": [*sizes.ROPE_SECTIONS, 0],
        "rope.freq_base": float(sizes.ROPE_BASE),
        "expert_count": g.experts,
        "expert_used_count": g.chosen_experts,
        "expert_feed_forward_length": g.expert_width,
        "expert_shared_feed_forward_length": g.expert_width,
        "ssm.conv_kernel": sizes.CONVOLUTION_TAPS,
        "ssm.state_size": sizes.DELTA_HEAD_SIZE,
        "ssm.group_count": g.key_heads,
        "ssm.time_step_rank": g.value_heads,
        "ssm.inner_size": g.values,
    }
    return {
        "general.architecture": "qwen35moe",
        "general.name": "standin",
        "general.file_type": MIXES[mix].file_type,
        "general.quantization_version": 2,
        **{"qwen35moe." + key: value for key, value in model.items()},
        **tokenizer.gguf_fields(g.vocabulary),
    }


def encode_text(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def encode_value(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + encode_text(value)
    if not isinstance(value, list):
        return struct.pack("<If", FLOAT32, value) if isinstance(value, float) else struct.pack("<II", UINT32, value)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(encode_text, value))
    return struct.pack(f"<IIQ{len(value)}i", ARRAY, INT32, len(value), *value)


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def write_entry(path: Path, offset: int, entry: Entry) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        for piece in entry.pieces():
            file.write(piece.data)


def entries_of(model: Qwen35, mix: str) -> list[Entry]:
    return [Entry(tensor, model.geometry, mix) for shard in model.shards() for tensor in shard]


def gguf_bytes(model: Qwen35, mix: str) -> int:
    return sum(entry.size_bytes for entry in entries_of(model, mix))


def write_gguf(model: Qwen35, mix: str, path: Path, workers: Executor) -> None:
    entries, metadata = entries_of(model, mix), fields(model.geometry, mix)
    header = bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(entries), len(metadata)))
    for key, value in metadata.items():
        header += encode_text(key) + encode_value(value)
    offsets, end = [], 0
    for entry in entries:
        header += encode_text(gguf_name(entry.tensor))
        header += struct.pack(f"<I{len(entry.shape)}QIQ", len(entry.shape), *entry.shape[::-1], entry.type.id, end)
        offsets.append(end)
        end += aligned(entry.size_bytes)
    data_start = aligned(len(header))
    with path.open("wb") as file:
        file.write(header)
        file.truncate(data_start + end)
    list(workers.map(write_entry, len(entries) * [path], [data_start + offset for offset in offsets], entries))
