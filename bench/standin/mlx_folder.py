"""Writes a stand-in as an MLX checkpoint. Each worker process writes whole shards."""

import json
import math
import struct
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from bench.standin import tokenizer
from bench.standin.qwen3_5 import Qwen35
from bench.standin.tensors import GROUP, Floats, Matrix, Shape, Tensor, bf16

PREFIX = "language_model."
ITEM_BYTES = {"BF16": 2, "U32": 4}


def stored_arrays(tensor: Tensor) -> dict[str, tuple[str, Shape]]:
    """The type and shape of each array that holds the tensor."""
    name = PREFIX + tensor.name
    if isinstance(tensor, Floats):
        return {name: ("BF16", tensor.shape)}
    *rows, columns = tensor.shape
    groups = ("BF16", (*rows, columns // tensor.group))
    codes = ("U32", (*rows, columns * tensor.bits // 32))
    return {name + ".weight": codes, name + ".scales": groups, name + ".biases": groups}


def stored_pieces(tensor: Tensor) -> Iterator[tuple[np.ndarray, ...]]:
    """One piece of each of those arrays at a time."""
    if isinstance(tensor, Floats):
        yield (bf16(tensor.values()),)
        return
    for rows in tensor.pieces():
        yield rows.codes, bf16(rows.scales), bf16(rows.scales * -(2 ** (rows.bits - 1)))


def write_shard(path: Path, tensors: list[Tensor]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "mlx"}}
    end = 0
    for tensor in tensors:
        for name, (dtype, shape) in stored_arrays(tensor).items():
            start, end = end, end + math.prod(shape) * ITEM_BYTES[dtype]
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()  # Unpadded, as MLX writes it.
    with path.open("wb") as file:
        data_start = file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors:
            offsets = [data_start + header[name]["data_offsets"][0] for name in stored_arrays(tensor)]
            for pieces in stored_pieces(tensor):
                for index, piece in enumerate(pieces):
                    file.seek(offsets[index])
                    offsets[index] += file.write(piece.data)


def write_texts(model: Qwen35, folder: Path, shards: dict[str, list[Tensor]]) -> None:
    vocabulary = model.geometry.vocabulary
    weight_map = {name: file for file, shard in shards.items() for tensor in shard for name in stored_arrays(tensor)}
    quantization: dict[str, Any] = {"group_size": GROUP, "bits": 4, "mode": "affine"}
    for shard in shards.values():
        for tensor in shard:
            if isinstance(tensor, Matrix) and (tensor.bits, tensor.group) != (4, GROUP):
                quantization[PREFIX + tensor.name] = {"group_size": tensor.group, "bits": tensor.bits}
    end_tokens = [tokenizer.control_id(vocabulary, token) for token in ("<|im_end|>", "<|endoftext|>")]
    sampling = {"do_sample": True, "temperature": 1.0, "top_k": 20, "top_p": 0.95}
    for name, content in {
        "config.json": {**model.config(), "quantization": quantization},
        "generation_config.json": {**sampling, "eos_token_id": end_tokens},
        "model.safetensors.index.json": {"metadata": {}, "weight_map": weight_map},
        "tokenizer.json": tokenizer.tokenizer_json(vocabulary),
        "tokenizer_config.json": {"eos_token": "<|im_end|>"},
    }.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(tokenizer.CHAT_TEMPLATE)


def mlx_bytes(model: Qwen35) -> int:
    arrays = (array for shard in model.shards() for tensor in shard for array in stored_arrays(tensor).values())
    return sum(math.prod(shape) * ITEM_BYTES[dtype] for dtype, shape in arrays)


def write_mlx(model: Qwen35, folder: Path, workers: Executor) -> None:
    folder.mkdir()
    groups = list(model.shards())
    shards = {f"model-{number:05}-of-{len(groups):05}.safetensors": group for number, group in enumerate(groups, 1)}
    written = workers.map(write_shard, [folder / name for name in shards], groups)
    write_texts(model, folder, shards)
    list(written)
