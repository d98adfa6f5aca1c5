"""Rewrites a dense llama or qwen3 checkpoint as a qwen3_moe one that computes the same function.

Each MLP is cut along its width into experts. A router of zeros selects all of them with equal weights, which a factor
on down_proj cancels. So a small real model can exercise the path that streams experts. Needs torch and safetensors.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

EXPERTS = 8  # A power of two, so that the factor on down_proj rounds nothing.


def sliced_config(config: dict[str, Any]) -> dict[str, Any]:
    if config.get("model_type") not in ("llama", "qwen3"):
        raise ValueError(f"model_type is {config.get('model_type')}, not llama or qwen3")
    if "quantization" in config or "quantization_config" in config:
        raise ValueError("the checkpoint is quantised, and only float weights can be sliced")
    if config["intermediate_size"] % EXPERTS:
        raise ValueError(f"intermediate_size {config['intermediate_size']} is not a multiple of {EXPERTS}")
    return config | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "use_qk_norm": config["model_type"] == "qwen3",
        "head_dim": config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
        "num_experts": EXPERTS,
        "num_experts_per_tok": EXPERTS,
        "moe_intermediate_size": config["intermediate_size"] // EXPERTS,
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
    }


def sliced_tensor(name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    layer, is_mlp, part = name.partition(".mlp.")
    if not is_mlp:
        return {name: tensor}
    if part == "down_proj.weight":
        pieces = (tensor * EXPERTS).chunk(EXPERTS, dim=1)
        router = {f"{layer}.mlp.gate.weight": tensor.new_zeros(EXPERTS, len(tensor))}
    else:
        pieces, router = tensor.chunk(EXPERTS), {}
    return router | {f"{layer}.mlp.experts.{i}.{part}": piece.contiguous().clone() for i, piece in enumerate(pieces)}


def slice_checkpoint(source: Path, out: Path) -> None:
    config = sliced_config(json.loads((source / "config.json").read_text()))
    tensors: dict[str, torch.Tensor] = {}
    for shard in source.glob("*.safetensors"):
        for name, tensor in load_file(shard).items():
            tensors |= sliced_tensor(name, tensor)
    if not tensors:
        raise ValueError(f"{source} has no safetensors files")
    out.mkdir(parents=True)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
    (out / "config.json").write_text(json.dumps(config, indent=1))
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"):
        if (source / name).exists():
            shutil.copyfile(source / name, out / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of a dense checkpoint")
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    arguments = parser.parse_args()
    try:
        slice_checkpoint(arguments.source, arguments.out)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
