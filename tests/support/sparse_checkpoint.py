"""A BF16 checkpoint with the 35B's real tensor list, whose weights are a hole in the file."""

import json
import math
import shutil
import struct
from pathlib import Path

import numpy as np

from tests.support.tensor_files import STORAGE


def write_sparse_35b(shared: Path, folder: Path) -> None:
    listed = json.loads((shared / "data/tensors/Qwen3.6-35B-A3B-bf16.json").read_text())
    # The list has one layer of each kind: 0 is a delta net, and 3 is attention.
    tensors = {
        name.replace(f"language_model.layers.{like}.", f"language_model.layers.{layer}."): entry
        for layer, like in enumerate([0, 0, 0, 3] * 10)
        for name, entry in listed.items()
    }
    header, offset = {}, 0
    for name, (dtype, shape) in tensors.items():
        end = offset + math.prod(shape) * np.dtype(STORAGE[dtype]).itemsize
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    folder.mkdir()
    shutil.copyfile(shared / "data/configs/Qwen3.6-35B-A3B.json", folder / "config.json")
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + offset)
