"""The mixes of types in published GGUF files, and random blocks of those types.

A mix costs what the published file costs. Its routing stays like the Q4_0 file's, because each row keeps its size, and
the routers, the vectors, the embeddings and the first layer's delta net keep their values.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bench.standin.tensors import GROUP, NIBBLE_RMS, Rows


@dataclass(frozen=True)
class BlockType:
    id: int
    weights: int
    size_bytes: int
    rms: float = 0  # Of the weights in a block of random bits whose scale is 1.
    scale_offset: int = 0
    centre: float = 0  # The multiple of the scale that centres the weights, for types that store one after the scale.


F32 = BlockType(0, 1, 4)
Q4_0 = BlockType(2, 32, 18)
Q8_0 = BlockType(8, 32, 34, rms=74)
Q4_K = BlockType(12, 256, 144, rms=259, centre=7.5)
Q5_K = BlockType(13, 256, 176, rms=527, centre=15.5)
Q6_K = BlockType(14, 256, 210, rms=1365, scale_offset=208)
IQ2_XS = BlockType(17, 256, 74, rms=56)
IQ3_XXS = BlockType(18, 256, 98, rms=142)
IQ3_S = BlockType(21, 256, 110, rms=140)
IQ4_XS = BlockType(23, 256, 136, rms=1245)


@dataclass(frozen=True)
class Mix:
    gate_and_up: BlockType
    down: BlockType
    larger_down: BlockType  # In about one layer of ten; here, in every eighth.
    dense: BlockType
    head: BlockType
    file_type: int  # GGUF's general.file_type.

    def type_of(self, name: str) -> BlockType:
        if name == "token_embd.weight" or name.startswith(("blk.0.attn_", "blk.0.ssm_")):
            return Q4_0
        if not name.startswith("blk."):
            return self.head
        if "_exps" not in name:
            return self.dense
        if "down" not in name:
            return self.gate_and_up
        return self.larger_down if int(name.split(".")[1]) % 8 == 7 else self.down


# Two plain files, and Unsloth's of Qwen3.6-35B-A3B after the census of their headers in khimaros/aimbot.
MIXES = {
    "Q4_0": Mix(Q4_0, Q4_0, Q4_0, Q4_0, Q4_0, file_type=2),
    "Q4_K": Mix(Q4_K, Q4_K, Q4_K, Q4_K, Q4_K, file_type=14),
    "UD-Q4_K_XL": Mix(Q4_K, Q5_K, Q6_K, Q8_0, Q8_0, file_type=15),
    "UD-IQ4_XS": Mix(IQ3_S, IQ4_XS, Q6_K, Q8_0, Q6_K, file_type=30),
    "UD-Q3_K_XL": Mix(IQ3_XXS, IQ4_XS, Q6_K, Q8_0, Q6_K, file_type=12),
    "UD-Q2_K_XL": Mix(IQ2_XS, IQ3_XXS, IQ4_XS, Q5_K, Q4_K, file_type=10),
}


def random_blocks(like: Rows, kind: BlockType, rng: Generator) -> np.ndarray:
    """Every bit is random but those of the scales, which make each row about as large as that row of `like`."""
    last_columns = np.arange(kind.weights - 1, like.scales.shape[1] * GROUP, kind.weights)
    scales = like.scales.take(last_columns // GROUP, axis=1).ravel() * (NIBBLE_RMS / kind.rms)
    size = len(scales) * kind.size_bytes
    blocks = rng.bit_generator.random_raw(-(-size // 8)).view(np.float16)[: size // 2].reshape(len(scales), -1)
    blocks[:, kind.scale_offset // 2] = scales
    if kind.centre:
        blocks[:, kind.scale_offset // 2 + 1] = scales * kind.centre
    return blocks
