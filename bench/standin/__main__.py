"""Writes a stand-in: a checkpoint with a published model's geometry and file layout, filled with seeded weights.

It speaks nonsense, but costs what the real model costs. The MLX folder and the Q4_0 GGUF file hold the same values.

    python -m bench.standin mlx FOLDER
    python -m bench.standin gguf FILE.gguf --layers 4 --mix UD-Q4_K_XL
    python -m bench.standin mlx FOLDER --geometry qwen4-35b --gate-bits 16
"""

import argparse
from dataclasses import replace
from pathlib import Path

from bench.standin.geometry import GEOMETRIES, Geometry, geometry_of
from bench.standin.mixes import MIXES
from bench.standin.write import write_standin


def chosen_geometry(arguments: argparse.Namespace) -> Geometry:
    geometry = geometry_of(arguments.geometry, arguments.layers)
    if (qwen4 := geometry.qwen4) is None:
        if arguments.gate_bits or arguments.table_gb is not None:
            raise ValueError(f"{arguments.geometry} has neither residual gates nor an n-gram table")
        return geometry
    if arguments.table_gb is not None:
        if not 0 < arguments.table_gb <= 32:
            raise ValueError("--table-gb must be above 0 and at most 32")
        qwen4 = replace(qwen4, table_bytes=int(arguments.table_gb * 1e9))
    return replace(geometry, qwen4=replace(qwen4, gate_bits=arguments.gate_bits or qwen4.gate_bits))


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.standin", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("format", choices=("mlx", "gguf"))
    parser.add_argument("out", type=Path, help="the folder or file to make")
    parser.add_argument("--geometry", choices=GEOMETRIES, default="35b", help="the default is 35b")
    parser.add_argument("--layers", type=int, help="keep this many layers, a multiple of 4")
    parser.add_argument("--mix", choices=MIXES, help="a GGUF file's types; the default is Q4_0")
    parser.add_argument("--gate-bits", type=int, choices=(4, 16), help="of Qwen4's residual gates; the default is 4")
    parser.add_argument("--table-gb", type=float, help="the size of Qwen4's n-gram table; the default is 2")
    arguments = parser.parse_args()
    if arguments.mix and arguments.format != "gguf":
        parser.error("--mix is for GGUF files")
    try:
        mix = (arguments.mix or "Q4_0") if arguments.format == "gguf" else None
        write_standin(chosen_geometry(arguments), arguments.out, mix)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
