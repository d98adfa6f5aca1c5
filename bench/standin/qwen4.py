"""The weights of a stand-in for Qwen4 and Flash-Next, as mlx-vlm lays them out.

They are Qwen3.5's blocks between four residual streams. The gates are kept near their midpoints, so every stream holds
about what Qwen3.5's one stream does, and the routing comes out alike.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.random import Generator

from bench.standin.geometry import CONVOLUTION_TAPS, Geometry, Qwen4Sizes
from bench.standin.qwen3_5 import Qwen35
from bench.standin.tensors import GROUP, Floats, Matrix, Tensor, random_floats, random_matrix

STREAMS, GATE_RANK = 4, 320
INDEX_HEADS, INDEX_BLOCK, INDEX_BUDGET = 4, 4, 2048
TABLE_LAYER, NGRAM_SIZE, HEADS_PER_NGRAM = 1, 3, 8
TABLE_HEADS = (NGRAM_SIZE - 1) * HEADS_PER_NGRAM
TABLE_SHARDS, TABLE_ROW_MULTIPLE = 16, 128


def primes_from(first: int) -> Iterator[int]:
    return (n for n in count(max(2, first)) if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))


def dequantized(matrix: Matrix, _: Generator) -> np.ndarray:
    return np.concatenate([rows.values() for rows in matrix.pieces()])


class Qwen4(Qwen35):
    def __init__(self, geometry: Geometry, sizes: Qwen4Sizes) -> None:
        super().__init__(geometry)
        self.sizes = sizes
        self.joined = STREAMS * self.hidden
        self.row_width = self.hidden // TABLE_HEADS
        row_bytes = self.row_width // 2 + 4 * self.row_width // math.gcd(self.row_width, GROUP)
        self.least_head_rows = max(1, sizes.table_bytes // row_bytes // TABLE_HEADS)

    def config(self) -> dict[str, Any]:
        model_type = self.sizes.model_type
        text_config = {
            **self.text_config(),
            "model_type": model_type + "_text",
            "output_gate_type": "sigmoid",
            "hc_count": STREAMS,
            "hc_lowrank": GATE_RANK,
            "indexer_n_heads": INDEX_HEADS,
            "indexer_kv_heads": 1,
            "indexer_head_dim": self.sizes.index_head_size,
            "indexer_compress_ratio": INDEX_BLOCK,
            "indexer_budget": INDEX_BUDGET,
            "ple_layer_ids": [TABLE_LAYER + 1],
            "ple_embed_dim": self.hidden,
            "ple_conv_kernel_size": CONVOLUTION_TAPS,
            "ngram_size": NGRAM_SIZE,
            "heads_per_ngram": HEADS_PER_NGRAM,
            "ngram_vocab_size_base": self.least_head_rows,
            "make_ngram_vocab_size_divisible_by": TABLE_ROW_MULTIPLE,
            "split_ngram_parts": TABLE_SHARDS,
        }
        return {"model_type": model_type, "tie_word_embeddings": False, "text_config": text_config}

    def shards(self) -> Iterator[list[Tensor]]:
        yield from super().shards()
        rows = sum(islice(primes_from(self.least_head_rows), TABLE_HEADS))  # Each head has a prime number of rows.
        rows += -rows % TABLE_ROW_MULTIPLE
        for shard in range(TABLE_SHARDS):
            name = f"model.layers.{TABLE_LAYER}.ple.ple_embedding.ngram_embedding.shards.{shard}"
            yield [random_matrix(name, rows // TABLE_SHARDS, self.row_width, gain=self.row_width**0.5)]

    def norm(self, name: str, least_gain: float, most_gain: float, size: int) -> Floats:
        """This layout stores each gain less one."""
        return super().norm(name, least_gain - 1, most_gain - 1, size)

    def block_inputs(self, prefix: str, layer: int) -> Iterator[Tensor]:
        if layer == TABLE_LAYER:
            yield from self.table_mixer(prefix + "ple.")
        for block, spread in (("attn", 0.3 if layer else 0), ("mlp", 0.3)):
            yield from self.stream_gate(f"{prefix}{block}_hyper_connection.", spread)
            yield self.gate_matrix(f"{prefix}{block}_hyper_connection.block_inject_weight", STREAMS, self.joined, 0.5)

    def head_input(self) -> Iterator[Tensor]:
        return self.stream_gate("model.hyper_connection_mixer.", 0.3)

    def stream_gate(self, prefix: str, spread: float) -> Iterator[Tensor]:
        # A gain of 2 makes up for a sigmoid near one half.
        yield self.norm(prefix + "hc_norm", 2 * (1 - spread), 2 * (1 + spread), self.joined)
        yield self.gate_matrix(prefix + "input_mix_weight_down", GATE_RANK, self.joined, STREAMS / 2)
        yield self.gate_matrix(prefix + "input_mix_weight_up", self.joined, GATE_RANK, 0.5)

    def gate_matrix(self, name: str, rows: int, columns: int, gain: float) -> Tensor:
        matrix = random_matrix(name, rows, columns, gain=gain)
        if self.sizes.gate_bits == 16:
            return Floats(name + ".weight", matrix.shape, partial(dequantized, matrix))
        return matrix

    def table_mixer(self, prefix: str) -> Iterator[Tensor]:
        yield random_matrix(prefix + "key_proj", self.joined, self.hidden)
        yield random_matrix(prefix + "value_proj", self.hidden, self.hidden, gain=self.output_gain(0.4))
        for name in ("norm_key", "norm_query", "norm_conv"):
            yield self.norm(prefix + name, 0.7, 1.3, self.joined)
        yield random_floats(prefix + "conv1d.weight", -0.1, 0.1, self.joined, CONVOLUTION_TAPS, 1)

    def attention(self, prefix: str, layer: int) -> Iterator[Tensor]:
        yield from super().attention(prefix, layer)
        prefix += "self_attn.indexer."
        yield random_matrix(prefix + "index_qk_proj", (INDEX_HEADS + 1) * self.sizes.index_head_size, self.hidden)
        yield self.norm(prefix + "q_layernorm", 0.7, 1.3, self.sizes.index_head_size)
        yield self.norm(prefix + "k_layernorm", 0.7, 1.3, self.sizes.index_head_size)
