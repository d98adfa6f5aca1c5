"""Peak memory and disk space of `pull`, from a hub on loopback that serves a Qwen3.5 MoE's shapes as BF16 zeros.

    python -m bench.pull_footprint build/sluice CONFIG.json --layers 8 --stop-after 6 -- --experts 3

The shards are holes in files, so only the packed model takes space.
"""

import argparse
import contextlib
import json
import math
import mmap
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from tests.support import loopback_hub
from tests.support.command import Sluice
from tests.support.edits import disk_bytes

NAME = "someone/zeros"
GIB = 1 << 30
SHARD_BYTES = 4 * GIB

Shapes = dict[str, list[int]]


def layer_shapes(config: dict[str, Any], kind: str) -> Shapes:
    hidden, experts, width = config["hidden_size"], config["num_experts"], config["moe_intermediate_size"]
    shared = config["shared_expert_intermediate_size"]
    shapes = {
        "input_layernorm.weight": [hidden],
        "post_attention_layernorm.weight": [hidden],
        "mlp.gate.weight": [experts, hidden],
        "mlp.experts.gate_up_proj": [experts, 2 * width, hidden],
        "mlp.experts.down_proj": [experts, hidden, width],
        "mlp.shared_expert.gate_proj.weight": [shared, hidden],
        "mlp.shared_expert.up_proj.weight": [shared, hidden],
        "mlp.shared_expert.down_proj.weight": [hidden, shared],
        "mlp.shared_expert_gate.weight": [1, hidden],
    }
    if kind == "full_attention":
        size = config["head_dim"]
        queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
        mixer = {"q_proj": [2 * queries, hidden], "o_proj": [hidden, queries], "q_norm": [size], "k_norm": [size]}
        mixer |= {"k_proj": [keys, hidden], "v_proj": [keys, hidden]}
        return shapes | {f"self_attn.{name}.weight": shape for name, shape in mixer.items()}
    heads, size = config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
    mixer = {"in_proj_qkv": [channels, hidden], "in_proj_z": [heads * size, hidden], "out_proj": [hidden, heads * size]}
    mixer |= {"in_proj_a": [heads, hidden], "in_proj_b": [heads, hidden], "norm": [size]}
    mixer |= {"conv1d": [channels, 1, config["linear_conv_kernel_dim"]]}
    shapes |= {"linear_attn.A_log": [heads], "linear_attn.dt_bias": [heads]}
    return shapes | {f"linear_attn.{name}.weight": shape for name, shape in mixer.items()}


def shards_of(config: dict[str, Any]) -> Iterator[Shapes]:
    table, prefix = [config["vocab_size"], config["hidden_size"]], "model.language_model."
    shapes = {"lm_head.weight": table, f"{prefix}embed_tokens.weight": table, f"{prefix}norm.weight": table[1:]}
    for layer, kind in enumerate(config["layer_types"]):
        shapes |= {f"{prefix}layers.{layer}.{name}": shape for name, shape in layer_shapes(config, kind).items()}
    shard: Shapes = {}
    for name, shape in shapes.items():
        if shard and 2 * sum(map(math.prod, [*shard.values(), shape])) > SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = shape
    yield shard


def map_zeros(shapes: Shapes, path: Path) -> mmap.mmap:
    """Sorted by name, as the safetensors library writes them."""
    header, end = {}, 0
    for name, shape in sorted(shapes.items()):
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with path.open("w+b") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def measure(sluice: Sluice, hub: loopback_hub.LoopbackHub, options: list[str], stop_bytes: float) -> dict[str, Any]:
    packed_bytes = sluice.json("pull", NAME, "--dry-run", *options)["bytes"]
    hub.requests.clear()
    memory = disk = 0
    with subprocess.Popen(sluice.command_line("pull", NAME, *options), env=sluice.environment()) as process:
        while process.poll() is None and hub.weight_bytes_sent() < stop_bytes:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                memory = int(line.split()[1]) * 1024 if line.startswith("VmHWM") else memory
            disk = max(disk, disk_bytes(sluice.folder / "home"))
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    return {
        "packed_gib": round(packed_bytes / GIB, 2),
        "downloaded_gib": round(hub.weight_bytes_sent() / GIB, 2),
        "peak_memory_mib": memory >> 20,
        "peak_disk_over_packed": round(disk / packed_bytes, 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sluice", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("pull_options", nargs="*")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--stop-after", type=float, default=math.inf, metavar="GIB")
    options = parser.parse_intermixed_args()
    stop_bytes = options.stop_after * GIB
    config = json.loads(options.config.read_text())
    text = config["text_config"]
    text["layer_types"] = text["layer_types"][: options.layers]
    text["num_hidden_layers"] = len(text["layer_types"])
    with tempfile.TemporaryDirectory() as work, contextlib.closing(loopback_hub.LoopbackHub()) as hub:
        files: dict[str, Any] = {"config.json": json.dumps(config).encode()}
        for index, shapes in enumerate(shards_of(text)):
            name = f"model-{index:03}.safetensors"
            files[name] = map_zeros(shapes, Path(work, name))
        # Hashing shards that the pull will not finish would take minutes.
        ends = zip(files, accumulate(map(len, files.values())), strict=True)
        unreached = {name for name, end in ends if end > stop_bytes + SHARD_BYTES}
        hub.publish(NAME, files, made_up_hashes=unreached)
        sluice = Sluice(options.sluice.resolve(), Path(work))
        online = sluice.with_environment(HF_HUB_OFFLINE=0, HF_ENDPOINT=hub.url, no_proxy="*")
        print(json.dumps(measure(online, hub, options.pull_options, stop_bytes)))


if __name__ == "__main__":
    main()
