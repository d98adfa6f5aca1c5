"""What only a pretrained mixture of experts can show: the loss of fewer bits and of fewer experts, how well prefetch
predicts real routes, and how often look-up drafts are accepted.

    python -m bench.real_experts build/sluice CHECKPOINT TEXT CODE FOLDER

TEXT is prose, and CODE a short source file. FOLDER takes one packed model at a time.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

WIDTHS = (8, 6, 5, 3, 2, 4)  # The last one stays for the other measurements.
EDIT = "Add a one-line comment above each function, and give the whole file again.\n\n```python\n{}```"


def count_prefetches(trace: Path) -> tuple[int, int, int]:
    """Of the decode steps: the reads that were prefetches, those of them that the layer then chose, and the others."""
    prefetched, used, demanded, is_decoding = 0, 0, 0, False
    waiting: set[tuple[int, int]] = set()
    for event in json.loads(trace.read_text()):
        details = event.get("args", {})
        if event.get("name") == "routes":
            chosen = details["experts"].split()
            own = {read for read in waiting if read[0] == details["layer"]}
            if is_decoding := len(chosen) == details["per_token"]:
                prefetched += len(own)
                used += len(own & {(details["layer"], int(expert)) for expert in chosen})
            waiting -= own
        elif details.get("prefetch"):
            waiting.add((details["layer"], details["expert"]))
        elif "prefetch" in details:
            demanded += is_decoding
    return prefetched, used, demanded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("sluice", "checkpoint", "text", "code", "folder"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    packed, trace = arguments.folder / "packed", arguments.folder / "trace.json"

    def sluice(*words: object) -> Any:
        command = [str(word) for word in (arguments.sluice, *words, "--json")]
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stdout
        return json.loads(output.splitlines()[-1])

    def print_loss(label: str, model: Path, *options: object) -> None:
        summary = sluice("score", model, "--prompt-file", arguments.text, "--against", arguments.checkpoint, *options)
        print(f"{label}: {summary}", flush=True)

    for count in (8, 6, 4):
        print_loss(f"{count} experts a token", arguments.checkpoint, "--experts-per-token", count)
    for bits in WIDTHS:
        shutil.rmtree(packed, ignore_errors=True)
        sluice("pack", arguments.checkpoint, packed, "--experts", bits)
        print_loss(f"experts of {bits} bits, {(packed / 'experts.bin').stat().st_size >> 20} MiB", packed)

    edit = ("generate", packed, "--chat", "--prompt", EDIT.format(arguments.code.read_text()), "--temperature", 0)
    answer = sluice(*edit, "--tokens", 400, "--draft", "ngram", "--draft-tokens", 4)
    print(
        f"look-up: {answer['accepted_tokens']} of {answer['drafted_tokens']} accepted, in {len(answer['ids'])} tokens"
    )

    quarter = (packed / "experts.bin").stat().st_size // 4
    answer = sluice(*edit, "--tokens", 200, "--draft", "off", "--expert-cache", quarter, "--trace", trace)
    prefetched, used, demanded = count_prefetches(trace)
    print(
        f"prefetch: {used} of {prefetched} reads used, {demanded} more reads; hit rate {answer['expert_hit_rate']:.2f}"
    )


if __name__ == "__main__":
    main()
