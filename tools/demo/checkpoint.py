"""The network as an MLX affine checkpoint, and back."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from network import END_OF_TEXT, END_OF_TURN, TEXT_CONFIG, Network
from writer import Json

GROUP = 64
EXPERT_BITS = 4
OTHER_BITS = 8
GENERATION_CONFIG = {
    "do_sample": True,
    "eos_token_id": [END_OF_TURN, END_OF_TEXT],
    "pad_token_id": END_OF_TEXT,
    "temperature": 0.2,
    "top_k": 20,
    "top_p": 0.8,
}


def quantise(weight: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    """Codes [..., groups, GROUP], and bfloat16 scales and biases [..., groups] that span each group's range."""
    groups, top = weight.unflatten(-1, (-1, GROUP)), 2**bits - 1
    biases = groups.amin(-1).bfloat16()
    scales = ((groups.amax(-1) - biases) / top).clamp(min=1e-8).bfloat16()
    return ((groups - biases[..., None]) / scales[..., None]).round().clamp(0, top), scales, biases


def dequantise(codes: Tensor, scales: Tensor, biases: Tensor) -> Tensor:
    return (codes.float() * scales.float()[..., None] + biases.float()[..., None]).flatten(-2)


def pack(codes: Tensor, bits: int) -> Tensor:
    row = codes.flatten(-2).to(torch.uint8)
    return (row if bits == 8 else row[..., 0::2] | row[..., 1::2] << 4).contiguous().view(torch.uint32)


def unpack(words: Tensor, bits: int) -> Tensor:
    row = words.view(torch.uint8)
    return (row if bits == 8 else torch.stack([row & 15, row >> 4], -1).flatten(-2)).unflatten(-1, (-1, GROUP))


def is_shifted_norm(name: str) -> bool:
    """transformers stores these as the gain less one, and MLX as the gain."""
    return "norm" in name and "linear_attn.norm" not in name


def expert_matrices(name: str) -> list[str]:
    """The MLX matrices that one of transformers' fused expert tensors holds, in row order."""
    block, fused = name.split(".experts.")
    return [f"{block}.switch_mlp.{part}_proj" for part in fused.removesuffix("_proj").split("_")]


def save(network: Network, folder: Path) -> None:
    tensors: dict[str, Tensor] = {}
    quantization: Json = {"group_size": GROUP, "bits": EXPERT_BITS, "mode": "affine"}

    def add_matrix(module: str, weight: Tensor, bits: int) -> None:
        codes, tensors[f"{module}.scales"], tensors[f"{module}.biases"] = quantise(weight, bits)
        tensors[f"{module}.weight"] = pack(codes, bits)
        if bits != EXPERT_BITS:
            quantization[module] = {"group_size": GROUP, "bits": bits}

    for name, value in network.state_dict().items():
        weight = value.cpu()
        if ".experts." in name:
            modules = expert_matrices(name)
            for module, rows in zip(modules, weight.chunk(len(modules), 1), strict=True):
                add_matrix(module, rows, EXPERT_BITS)
        elif weight.ndim == 2:
            add_matrix(name.removesuffix(".weight"), weight, OTHER_BITS)
        elif "conv1d" in name:
            tensors[name] = weight.mT.contiguous().bfloat16()
        else:
            tensors[name] = (weight + 1 if is_shifted_norm(name) else weight).bfloat16()
    config = {
        "architectures": ["Qwen3_5MoeForConditionalGeneration"],
        "model_type": "qwen3_5_moe",
        "tie_word_embeddings": False,
        "text_config": TEXT_CONFIG,
        "quantization": quantization,
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "mlx"})
    (folder / "model.safetensors").chmod(0o644)  # safetensors leaves it readable by its owner alone.
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    (folder / "generation_config.json").write_text(json.dumps(GENERATION_CONFIG, indent=1) + "\n")


def load(folder: Path) -> Network:
    """The checkpoint's exact values, in float32."""
    config = json.loads((folder / "config.json").read_text())
    tensors, quantization = load_file(folder / "model.safetensors"), config["quantization"]

    def matrix(module: str) -> Tensor:
        codes = unpack(tensors[f"{module}.weight"], quantization.get(module, quantization)["bits"])
        return dequantise(codes, tensors[f"{module}.scales"], tensors[f"{module}.biases"])

    network, state = Network(config["text_config"]), {}
    for name, weight in network.state_dict().items():
        if ".experts." in name:
            state[name] = torch.cat([matrix(module) for module in expert_matrices(name)], 1)
        elif weight.ndim == 2:
            state[name] = matrix(name.removesuffix(".weight"))
        elif "conv1d" in name:
            state[name] = tensors[name].float().mT
        else:
            state[name] = tensors[name].float() - int(is_shifted_norm(name))
    network.load_state_dict(state)
    return network.eval()
