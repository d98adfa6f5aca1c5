"""Times a 1,024 x 768 image in a seeded tower of Qwen3.6-35B-A3B's size, in Sluice and in transformers.

It needs the witness environment, a build with the tests, 2 GB of disk and 10 GB of memory.
From the repository's root: python -m bench.image_speed FOLDER [--runs N] [--dtype bfloat16]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, Qwen2VLImageProcessorPil

from tests.support import image_files, tiny_towers
from tests.support.command import Sluice
from tests.support.paths import BINARY

TOWER = tiny_towers.TOWER | {
    "depth": 27,
    "hidden_size": 1152,
    "num_heads": 16,
    "intermediate_size": 4304,
    "num_position_embeddings": 2304,
    "out_hidden_size": 2048,
}
# Only the tower is timed, so the decoder is small.
CASE = replace(tiny_towers.SEEING, text_config=tiny_towers.SEEING.text_config | {"hidden_size": 2048})
MIB = 1 << 20


def prepare(sluice: Sluice) -> None:
    if (sluice.folder / "packed").exists():
        return
    tiny_towers.write_hugging_face(sluice.folder / "source", CASE, TOWER)
    (sluice.folder / "image.png").write_bytes(image_files.png(image_files.pattern("bench", 1024, 768)))
    sluice.run("pack", "source", "packed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the model between runs")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of transformers")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(exist_ok=True)
    sluice = Sluice(BINARY, folder)
    prepare(sluice)

    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    model = AutoModelForImageTextToText.from_pretrained(folder / "source", dtype=arguments.dtype)
    processor = Qwen2VLImageProcessorPil.from_pretrained(folder / "source")
    command = ("generate", "packed", "--prompt", "Hi", "--tokens", 1, "--threads", arguments.threads)
    for _ in range(arguments.runs):
        ours = sluice.on("cpu").json(*command, "--image", "image.png")
        start = time.perf_counter()
        inputs = processor(Image.open(folder / "image.png"), return_tensors="pt")
        wanted = model.get_image_features(inputs["pixel_values"], inputs["image_grid_thw"]).pooler_output[0]
        print(
            f"Sluice {ours['image_seconds']:.1f} s, peak {ours['peak_memory_bytes'] / MIB:.0f} MiB; "
            f"transformers {time.perf_counter() - start:.1f} s",
            flush=True,
        )
    found = image_files.encode(BINARY, folder / "packed", folder / "image.png", threads=arguments.threads)
    errors = image_files.relative_errors(found.embeddings, wanted.float().numpy())
    print(f"{len(errors)} embeddings differ by {np.median(errors):.2%} in the median, and at most {errors.max():.2%}")


if __name__ == "__main__":
    main()
