"""Writes a stand-in: a checkpoint with a published model's geometry and file layout, filled with seeded weights.

It speaks nonsense, but costs what the real model costs. The MLX folder and the Q4_0 GGUF file hold the same values.

    python -m bench.standin mlx FOLDER
    python -m bench.standin gguf FILE.gguf --layers 4
"""

import argparse
from dataclasses import replace
from pathlib import Path

from bench.standin.geometry import ATTENTION_INTERVAL, GEOMETRIES
from bench.standin.write import FORMATS, write_standin


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.standin", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("out", type=Path, help="the folder or file to make")
    parser.add_argument("--geometry", choices=GEOMETRIES, default="35b", help="default: %(default)s")
    parser.add_argument("--layers", type=int, help=f"keep this many layers, a multiple of {ATTENTION_INTERVAL}")
    arguments = parser.parse_args()
    geometry = GEOMETRIES[arguments.geometry]
    if arguments.layers is not None:
        if arguments.layers not in range(ATTENTION_INTERVAL, geometry.layers + 1, ATTENTION_INTERVAL):
            parser.error(f"--layers must be a multiple of {ATTENTION_INTERVAL}, up to {geometry.layers}")
        geometry = replace(geometry, layers=arguments.layers)
    try:
        write_standin(geometry, arguments.format, arguments.out)
    except OSError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
