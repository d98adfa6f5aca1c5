"""Random numbers that are the same on every machine and numpy version, which numpy's generators do not promise."""

import math
import zlib

import numpy as np


def uniform(key: str, shape: tuple[int, ...], low: float = 0.0, high: float = 1.0) -> np.ndarray:
    """SplitMix64 of a counter that starts at a hash of `key`."""
    x = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(zlib.crc32(key.encode()) << 32)
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    unit = (x >> np.uint64(40)).astype(np.float64) / 2**24
    return (low + (high - low) * unit).astype(np.float32).reshape(shape)


def centred(key: str, shape: tuple[int, ...], rms: float) -> np.ndarray:
    return uniform(key, shape, -math.sqrt(3) * rms, math.sqrt(3) * rms)


def token_ids(key: str, count: int, vocabulary: int) -> list[int]:
    return [int(float(unit) * vocabulary) for unit in uniform(key, (count,))]
