"""Writes a Qwen3.5 GGUF file again with random blocks, in the mix of types of a published file.

    python -m bench.gguf_mixes STANDIN.gguf UD-Q4_K_XL UD-Q2_K_XL FOLDER

Each result costs what the published file costs, and speaks nonsense. Its routing, and so its hit rate, stays like the
source's: each row keeps its size, and the routers, the vectors, the embeddings and the first mixer keep their values.
"""

import argparse
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.support.gguf_files import Stored

# A prime, so that the pool's repeats line up with no row or expert.
POOL_BLOCKS = 4093
# Only these write to the residual stream, and so have rows of unlike sizes.
OUTPUTS = ("down", "_out")


@dataclass(frozen=True)
class Mix:
    gate_and_up: str
    down: str
    larger_down: str  # In about one layer of ten; here, in every eighth.
    dense: str
    head: str


# Unsloth's files of Qwen3.6-35B-A3B, after the census of their headers in khimaros/aimbot; and two plain ones.
MIXES = {
    "UD-Q4_K_XL": Mix("Q4_K", "Q5_K", "Q6_K", "Q8_0", "Q8_0"),
    "UD-IQ4_XS": Mix("IQ3_S", "IQ4_XS", "Q6_K", "Q8_0", "Q6_K"),
    "UD-Q3_K_XL": Mix("IQ3_XXS", "IQ4_XS", "Q6_K", "Q8_0", "Q6_K"),
    "UD-Q2_K_XL": Mix("IQ2_XS", "IQ3_XXS", "IQ4_XS", "Q5_K", "Q4_K"),
    "Q4_0": Mix(*5 * ["Q4_0"]),
    "Q4_K": Mix(*5 * ["Q4_K"]),
}


def type_in(mix: Mix, name: str) -> str:
    if not name.startswith("blk."):
        return mix.head
    if "_exps" not in name:
        return mix.dense
    if "down" not in name:
        return mix.gate_and_up
    return mix.larger_down if int(name.split(".")[1]) % 8 == 7 else mix.down


@cache
def pool(kind: str, rms: float) -> np.ndarray:
    like = np.random.default_rng(1).normal(0, rms, (POOL_BLOCKS, 256))
    return Stored.random(kind, like, kind).data


def byte_shape(tensor: gguf.ReaderTensor, kind: Type) -> tuple[int, ...]:
    return gguf.quant_shape_to_byte_shape(tensor.shape[::-1].tolist(), kind)


def random_blocks(tensor: gguf.ReaderTensor, kind: Type, seed: int) -> np.ndarray:
    rows = tensor.data.reshape(-1, *tensor.data.shape[-2:])[0]
    if any(part in tensor.name for part in OUTPUTS):
        sizes = gguf.dequantize(rows, tensor.tensor_type).std(axis=1)
    else:
        sizes = np.full(len(rows), gguf.dequantize(rows[:: max(1, len(rows) // 61)], tensor.tensor_type).std())
    with np.errstate(divide="ignore"):
        sizes = 2 ** (np.rint(2 * np.log2(sizes)) / 2)
    order = np.random.default_rng(seed).permutation(POOL_BLOCKS)
    shape = byte_shape(tensor, kind)
    blocks = np.zeros(shape, np.uint8)
    for size in set(sizes.tolist()) - {0}:
        alike = sizes == size
        blocks[..., alike, :] = np.resize(pool(kind.name, size)[order], (*shape[:-2], alike.sum(), shape[-1]))
    return blocks


def keeps_its_values(tensor: gguf.ReaderTensor) -> bool:
    is_first_mixer = tensor.name.startswith("blk.0.") and "ffn" not in tensor.name
    return tensor.tensor_type == Type.F32 or tensor.name == "token_embd.weight" or is_first_mixer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("mixes", nargs="+", choices=MIXES, metavar="MIX", help=", ".join(MIXES))
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    reader = gguf.GGUFReader(arguments.source)
    fields = {
        key: (field.contents(), field.types) for key, field in reader.fields.items() if not key.startswith("GGUF.")
    }
    architecture, _ = fields.pop("general.architecture")
    for name in arguments.mixes:
        writer = gguf.GGUFWriter(arguments.folder / f"{name}.gguf", architecture)
        for key, (value, types) in fields.items():
            writer.add_key_value(key, value, *types)
        kinds = [
            tensor.tensor_type if keeps_its_values(tensor) else Type[type_in(MIXES[name], tensor.name)]
            for tensor in reader.tensors
        ]
        for tensor, kind in zip(reader.tensors, kinds, strict=True):
            shape = byte_shape(tensor, kind)
            writer.add_tensor_info(tensor.name, shape, np.dtype(np.uint8), math.prod(shape), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for seed, (tensor, kind) in enumerate(zip(reader.tensors, kinds, strict=True)):
            writer.write_tensor_data(tensor.data if keeps_its_values(tensor) else random_blocks(tensor, kind, seed))
        writer.close()


if __name__ == "__main__":
    main()
