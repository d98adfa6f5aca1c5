"""Seeded tensors, made a few rows at a time so that a worker needs little memory and stays in the CPU's cache."""

import copy
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import SFC64, Generator

GROUP = 64  # Weights that share a scale.
NIBBLE_RMS = 4.64  # Of a uniform 4-bit code minus 8.
PIECE_WEIGHTS = 1 << 20

Shape = tuple[int, ...]
Gain = float | np.ndarray


def bf16(x: np.ndarray) -> np.ndarray:
    return ((np.asarray(x, np.float32).view(np.uint32) + np.uint32(0x8000)) >> 16).astype(np.uint16)


def rounded(x: np.ndarray) -> np.ndarray:
    """The nearest values that both bf16 and f16 hold exactly, so that MLX and GGUF files can agree to the bit."""
    y = ((np.asarray(x, np.float32).view(np.uint32) + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
    return np.where(np.abs(y) < 2.0**-14, np.float32(0), y)


@dataclass
class Rows:
    """Rows of a matrix. A weight is (code - 2^(bits-1)) * scale, and 4-bit codes are packed low bits first."""

    codes: np.ndarray  # uint8 [rows, columns * bits / 8]
    scales: np.ndarray  # float32 [rows, columns / group]
    bits: int = 4

    def values(self) -> np.ndarray:
        codes = self.codes if self.bits == 8 else np.stack([self.codes & 15, self.codes >> 4], -1)
        centred = codes.reshape(*self.scales.shape, -1).astype(np.float32) - 2 ** (self.bits - 1)
        return (centred * self.scales[..., None]).reshape(len(self.scales), -1)


def seeded(name: str) -> Generator:
    """Each tensor has a seed of its own, so tensors can be made in any order and in any process."""
    return Generator(SFC64(zlib.crc32(name.encode())))


@dataclass(frozen=True)
class Matrix:
    """Quantized weights. The matrices of a layer's experts are stacked into one."""

    name: str  # As in an MLX checkpoint, without the prefix and the suffix.
    shape: Shape
    make: Callable[[Generator], Iterable[Rows]]
    bits: int = 4
    group: int = GROUP

    def pieces(self) -> Iterable[Rows]:
        return self.make(seeded(self.name))


@dataclass(frozen=True)
class Floats:
    name: str
    shape: Shape
    make: Callable[[Generator], np.ndarray]

    def values(self) -> np.ndarray:
        return self.make(seeded(self.name))


Tensor = Matrix | Floats


def quantize(weights: np.ndarray, bits: int = 4) -> Rows:
    half = 2 ** (bits - 1)
    groups = weights.reshape(len(weights), -1, GROUP)
    scales = rounded(np.abs(groups).max(-1) / (half - 1))
    levels = np.rint(groups / np.where(scales == 0, 1, scales)[..., None]).clip(1 - half, half - 1)
    codes = (levels + half).astype(np.uint8).reshape(weights.shape)
    return Rows(codes if bits == 8 else codes[:, 0::2] | codes[:, 1::2] << 4, scales, bits)


def noise(shape: Shape, gain: Gain, rng: Generator, group: int = GROUP) -> Iterator[Rows]:
    """Random 4-bit weights that turn an input of rms 1 into outputs of rms `gain`: one value, or one for each row."""
    rows, columns = math.prod(shape[:-1]), shape[-1]
    # The random stream holds all codes and then all scales, so a second generator skips ahead to the scales.
    ahead = copy.deepcopy(rng)
    ahead.bit_generator.random_raw(rows * columns // 16, output=False)
    choices = ahead.integers(0, 256, (rows, columns // group), np.uint8)
    jitter = rounded(np.linspace(0.75, 1.25, 256) * np.resize([1, -1], 256))
    sizes = (np.reshape(gain, (-1, 1)) / NIBBLE_RMS / columns**0.5).astype(np.float32)
    step = PIECE_WEIGHTS // columns
    for first in range(0, rows, step):
        count = min(step, rows - first)
        codes = rng.bit_generator.random_raw(count * columns // 16).view(np.uint8).reshape(count, -1)
        row_sizes = sizes[np.arange(first, first + count) % len(sizes)]
        yield Rows(codes, rounded(jitter.take(choices[first : first + count]) * row_sizes))


def random_matrix(name: str, *shape: int, gain: Gain = 1.0) -> Matrix:
    group = math.gcd(shape[-1], GROUP)  # Flash-Next's table has rows of 160.
    return Matrix(name, shape, partial(noise, shape, gain, group=group), group=group)


def uniform(low: float, high: float, shape: Shape, rng: Generator) -> np.ndarray:
    return rounded(rng.uniform(low, high, shape))


def random_floats(name: str, low: float, high: float, *shape: int) -> Floats:
    return Floats(name, shape, partial(uniform, low, high, shape))
