"""KL divergence and perplexity of each width on a small Llama checkpoint, beside llama.cpp's type of the nearest size.

    python -m bench.quantization_quality build/sluice CHECKPOINT LLAMA_CPP/bin CALIBRATION TEST

Needs numpy and the gguf package. The embeddings have 8 bits throughout.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench.llama_files import LlamaCheckpoint, join_importance
from tests.support.packed_weights import cosine, min_max_copy, read_matrix
from tests.support.tensor_files import read_file

NEAREST_TYPES = {2: "Q2_K", 3: "Q3_K", 4: "Q4_K", 5: "Q5_K", 6: "Q6_K", 8: "Q8_0"}
GROUP = 64


def run(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def compare_with_min_max(checkpoint: Path, packed: Path, bits: int) -> dict[str, Any]:
    """Over the layers' matrices."""
    squares, errors, min_max_errors, cosines, wins = 0.0, 0.0, 0.0, [], 0
    for name, tensor in read_file(checkpoint / "model.safetensors").items():
        if not name.endswith("_proj.weight"):
            continue
        original = tensor.floats()
        copy = read_matrix(packed, name.removeprefix("model.").removesuffix(".weight"))
        error = float(((copy - original) ** 2).sum())
        min_max_error = float(((min_max_copy(original, bits, GROUP) - original) ** 2).sum())
        squares += float((original**2).sum())
        errors += error
        min_max_errors += min_max_error
        wins += error < min_max_error
        cosines.append(cosine(copy, original))
    return {
        "relative_rms": (errors / squares) ** 0.5,
        "min_max_relative_rms": (min_max_errors / squares) ** 0.5,
        "matrices_better_than_min_max": f"{wins} of {len(cosines)}",
        "mean_cosine": sum(cosines) / len(cosines),
        "lowest_cosine": min(cosines),
    }


class Experiment:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.model = work / "model"

    def sluice(self, *arguments: object) -> dict[str, Any]:
        output = run(self.options.sluice, *arguments, "--threads", self.options.threads, "--json")
        summary: dict[str, Any] = json.loads(output.splitlines()[-1])
        return summary

    def report(self, model: Path, **fields: Any) -> None:
        text = ("--prompt-file", self.options.test, "--top", 0)
        print(json.dumps(fields | self.sluice("score", model, *text, "--against", self.options.checkpoint)), flush=True)

    def measure_sluice(self) -> None:
        checkpoint = self.options.checkpoint
        self.report(checkpoint, name="original")
        for bits in self.options.bits:
            for calibration in (), ("--calibration", self.options.calibration):
                packed = self.sluice("pack", checkpoint, self.model, "--dense", bits, "--embeddings", 8, *calibration)
                errors = {} if calibration else compare_with_min_max(checkpoint, self.model, bits)
                self.report(
                    self.model, name=f"{bits} bits", calibrated=bool(calibration), bytes=packed["bytes"], **errors
                )
                shutil.rmtree(self.model)

    def measure_llama_cpp(self) -> None:
        programs, threads = self.options.llama_cpp, self.options.threads
        original, importance, joined, quantized = (
            self.work / f"{name}.gguf" for name in ("in", "imatrix", "joined", "out")
        )
        checkpoint = LlamaCheckpoint(self.options.checkpoint)
        checkpoint.write_gguf(original, join_rows=False)
        text = ("-f", self.options.calibration, "-c", 512, "--no-ppl")
        run(programs / "llama-imatrix", "-m", original, *text, "-o", importance, "-t", threads)
        join_importance(importance, joined)
        checkpoint.write_gguf(original, join_rows=True)
        for name in (NEAREST_TYPES[bits] for bits in self.options.bits):
            for calibration in (), ("--imatrix", joined):
                types = ("--pure", "--token-embedding-type", "q8_0")
                run(programs / "llama-quantize", *types, *calibration, original, quantized, name, threads)
                size = checkpoint.write_decoded(quantized, self.model)
                self.report(self.model, name=name, calibrated=bool(calibration), bytes=size)
                shutil.rmtree(self.model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "sluice", "checkpoint", "llama_cpp", "calibration", "test":
        parser.add_argument(name, type=Path)
    parser.add_argument("--bits", type=int, nargs="+", choices=NEAREST_TYPES, default=list(NEAREST_TYPES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", choices=["sluice", "llama.cpp"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        experiment = Experiment(options, Path(work))
        if options.only != "llama.cpp":
            experiment.measure_sluice()
        if options.only != "sluice":
            experiment.measure_llama_cpp()


if __name__ == "__main__":
    main()
