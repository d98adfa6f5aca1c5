"""Decodes the affine matrices of a packed model with numpy alone, and rounds by minimum and maximum for comparison."""

import json
import re
from pathlib import Path

import numpy as np

from tests.support.tensor_files import Tensor

PANEL_ROWS = 16
DISK_BLOCK = 4096


def bits_and_group(type_name: str) -> tuple[int, int]:
    match = re.fullmatch(r"affine(\d)-g(\d+)-bf16", type_name)
    assert match, type_name
    return int(match[1]), int(match[2])


def matrix_bytes(type_name: str, rows: int, columns: int) -> int:
    padded_rows = -(-rows // PANEL_ROWS) * PANEL_ROWS
    if type_name == "bf16":
        return padded_rows * columns * 2
    bits, group = bits_and_group(type_name)
    return padded_rows * (columns * bits // 8 + columns // group * 4)


def unpack_plane(lines: np.ndarray, bits: int) -> np.ndarray:
    """From [panel, block, unit, line, row, byte] to [panel, row, block, unit, column]."""
    fields = lines[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    ordered = fields.transpose(0, 4, 1, 2, 3, 6, 5)
    return ordered.reshape(*ordered.shape[:4], 32)


def decode(file: Path, offset: int, type_name: str, rows: int, columns: int) -> np.ndarray:
    bits, group = bits_and_group(type_name)
    data = np.fromfile(file, np.uint8, matrix_bytes(type_name, rows, columns), offset=offset)
    blocks = data.reshape(-1, columns // group, 64 + 2 * group * bits)
    header = Tensor("BF16", blocks[..., :64].copy().view("<u2")).floats().transpose(0, 2, 1)[..., None, None]
    lines = blocks[..., 64:].reshape(*blocks.shape[:2], group // 32, bits, PANEL_ROWS, 4)
    low = max(plane for plane in (2, 4, 8) if plane <= bits)
    codes = unpack_plane(lines[:, :, :, :low], low)
    if bits > low:
        codes = codes | unpack_plane(lines[:, :, :, low:], bits - low) << low
    return (header[:, :PANEL_ROWS] * codes + header[:, PANEL_ROWS:]).reshape(-1, columns)[:rows]


def read_matrix(folder: Path, name: str) -> np.ndarray:
    entry = json.loads((folder / "sluice.json").read_text())["tensors"][name]
    return decode(folder / "dense.bin", entry["offset"], entry["type"], *entry["shape"])


def read_expert(folder: Path, layer: int, expert: int) -> dict[str, np.ndarray]:
    """Those of gate, up and down that are quantised."""
    entry = json.loads((folder / "sluice.json").read_text())["experts"][f"layers.{layer}"]
    _, width, hidden = entry["shape"]
    shapes = {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
    sizes = {part: matrix_bytes(entry[part], *shape) for part, shape in shapes.items()}
    offset = entry["offset"] + expert * -(-sum(sizes.values()) // DISK_BLOCK) * DISK_BLOCK
    matrices = {}
    for part, shape in shapes.items():
        if entry[part] != "bf16":
            matrices[part] = decode(folder / "experts.bin", offset, entry[part], *shape)
        offset += sizes[part]
    return matrices


def min_max_copy(values: np.ndarray, bits: int, group: int) -> np.ndarray:
    """With scales and biases in full precision, which favours it."""
    groups = values.reshape(-1, group)
    low = groups.min(axis=1, keepdims=True)
    step = np.maximum((groups.max(axis=1, keepdims=True) - low) / (2**bits - 1), 1e-30)
    return (np.rint((groups - low) / step) * step + low).reshape(values.shape)


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))
