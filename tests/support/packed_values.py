"""Reads a packed model's weights back as floats, following docs/format.md."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tests.support.tensor_files import STORAGE, Tensor

TWICE_E2M1 = np.float32([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
NONLINEAR = np.float32([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


def manifest_checksum(manifest: dict[str, Any]) -> str:
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    return xxhash.xxh3_64_hexdigest(
        json.dumps(rest, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    )


def edit_manifest(folder: Path, **fields: Any) -> None:
    manifest = json.loads((folder / "sluice.json").read_text()) | fields
    (folder / "sluice.json").write_text(json.dumps(manifest | {"checksum": manifest_checksum(manifest)}))


def floats_of(raw: np.ndarray, dtype: str) -> np.ndarray:
    return Tensor(dtype, np.ascontiguousarray(raw).view(STORAGE[dtype])).floats()


def plane_codes(lines: np.ndarray, bits: int) -> np.ndarray:
    """[..., line, row, byte] to [..., row, 32 columns]."""
    fields = (lines[..., None, :, :] >> np.arange(0, 8, bits, dtype=np.uint8)[:, None, None]) & (2**bits - 1)
    return np.moveaxis(fields, -2, -4).reshape(*lines.shape[:-3], 16, 32)


def read_matrix(data: np.ndarray, format_name: str, rows: int, columns: int) -> tuple[np.ndarray, int]:
    """The matrix at the start of `data`, and its bytes."""
    panels, dtype = -(-rows // 16), format_name.rpartition("-")[2].upper()
    size = np.dtype(STORAGE[dtype]).itemsize
    coded = re.fullmatch(r"([a-z-]+)(\d)-g(\d+)-\w+", format_name)
    if not coded:
        total = panels * -(-columns * size // 4) * 64
        by_row = data[:total].reshape(panels, -1, 16, 4).swapaxes(1, 2).reshape(16 * panels, -1)
        return floats_of(by_row, dtype)[:rows, :columns], total
    scheme, bits, group = coded[1], int(coded[2]), int(coded[3])
    subscaled = scheme.startswith("subscaled")
    width = 256 if subscaled else max(group, 32)
    scales = 1 if subscaled else width // group
    floats = (scales + scheme.endswith("affine")) * 16 * size
    header = floats + subscaled * 16 * width // group
    total = panels * columns // width * (header + 2 * width * bits)
    blocks = data[:total].reshape(panels, columns // width, -1)

    def by_row(entries: np.ndarray) -> np.ndarray:
        """To [row, block, entry, 1]."""
        return (
            entries.reshape(*blocks.shape[:2], -1, 16)
            .transpose(0, 3, 1, 2)
            .reshape(16 * panels, columns // width, -1, 1)
        )

    numbers = by_row(floats_of(blocks[..., :floats], dtype))
    scale, bias = numbers[:, :, :scales], numbers[:, :, scales:]
    lines = blocks[..., header:].reshape(panels, columns // 32, bits, 16, 4)
    low = 8 if bits == 8 else 4 if bits >= 4 else 2
    codes = plane_codes(lines[:, :, :low], low)
    if bits > low:
        codes = codes | plane_codes(lines[:, :, low:], bits - low) << low
    codes = codes.swapaxes(1, 2).reshape(16 * panels, columns // width, -1, group)
    if scheme == "affine":
        values = scale * codes + bias
    elif scheme == "subscaled-affine":
        subscales = by_row(blocks[..., floats:header])
        values = scale * (subscales & 15) * codes - bias * (subscales >> 4)
    elif scheme in ("float", "nonlinear"):
        values = scale * (TWICE_E2M1 if scheme == "float" else NONLINEAR)[codes]
    else:
        scale = scale * by_row(blocks[..., floats:header]).view(np.int8) if subscaled else scale
        values = scale * (codes - np.float32(2 ** (bits - 1)))
    return values.reshape(-1, columns)[:rows], total


def read_packed(folder: Path) -> dict[str, np.ndarray]:
    manifest = json.loads((folder / "sluice.json").read_text())
    dense, experts = (np.fromfile(folder / name, np.uint8) for name in ("dense.bin", "experts.bin"))
    values = {}
    for name, entry in manifest["tensors"].items():
        data, (rows, columns) = dense[entry["offset"] :], entry["shape"]
        if entry["layout"] == "plain":
            values[name] = floats_of(data[: 4 * rows * columns], "F32")
        else:
            values[name] = read_matrix(data, entry["type"], rows, columns)[0]
    for layer, entry in manifest["experts"].items():
        offset, (count, width, hidden) = entry["offset"], entry["shape"]
        for expert in range(count):
            for part, shape in (("gate", (width, hidden)), ("up", (width, hidden)), ("down", (hidden, width))):
                values[f"{layer}.experts.{expert}.{part}"], size = read_matrix(experts[offset:], entry[part], *shape)
                offset += size
            offset += -offset % 4096
    return values


def relative_errors(packed: Path, reference: Path) -> dict[str, float]:
    """Each tensor's rms error, as a share of its rms."""
    values, expected = read_packed(packed), read_packed(reference)
    assert values.keys() == expected.keys()
    return {
        name: float(np.linalg.norm(values[name] - wanted) / np.linalg.norm(wanted))
        for name, wanted in ((name, array.astype(np.float64)) for name, array in expected.items())
    }
