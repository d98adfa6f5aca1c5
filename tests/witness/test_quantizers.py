"""Tensors quantised by the formats' own libraries are imported as the values that those libraries decode."""

from dataclasses import replace
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
import torch
from compressed_tensors.compressors.nvfp4.base import NVFP4PackedCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from tests.support.coded_checkpoints import QWEN3_5, Recipe, in_groups, unquantized, write_twins
from tests.support.packed_values import relative_errors
from tests.support.tensor_files import Tensor


def from_torch(tensor):
    if tensor.dtype == torch.float8_e4m3fn:
        return Tensor("F8_E4M3", tensor.view(torch.uint8).numpy())
    return Tensor({torch.uint8: "U8", torch.float32: "F32"}[tensor.dtype], tensor.numpy())


def mlx_recipe(mode, bits, group):
    settings = {"mode": mode, "bits": bits, "group_size": group}

    def code(name, values):
        arrays = mx.quantize(mx.array(values), **settings)
        types = ["U32", "F32", "F32"] if mode == "affine" else ["U32", "U8"]
        names = [name.removesuffix("weight") + part for part in ("weight", "scales", "biases")]
        parts = {key: Tensor(dtype, np.array(array)) for key, dtype, array in zip(names, types, arrays, strict=False)}
        return parts, np.array(mx.dequantize(*arrays, **settings, dtype=mx.float32))

    return Recipe(code, settings)


def transformers_fp8(name, values):
    settings = SimpleNamespace(quantization_config=FineGrainedFP8Config(weight_block_size=(64, 32)))
    parts = Fp8Quantize(settings).convert({name: torch.tensor(in_groups(name, values, 32)).reshape(values.shape)})
    if len(parts) == 1:  # It leaves a matrix alone that is not whole blocks.
        return unquantized(name, values)
    codes, scales = parts.values()
    decoded = codes.float() * scales.repeat_interleave(64, -2).repeat_interleave(32, -1)
    return {key: from_torch(tensor) for key, tensor in parts.items()}, decoded.numpy()


def compressed_nvfp4(name, values):
    scheme = preset_name_to_scheme("NVFP4A16", ["Linear"])
    groups = torch.tensor(in_groups(name, values, 16))
    whole = generate_gparam(groups.min(), groups.max())
    scales = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights, whole)[0]
    state = {"weight": groups.flatten(1), "weight_scale": scales, "weight_global_scale": whole}
    stored = NVFP4PackedCompressor.compress(state, scheme)
    parts = {name.removesuffix("weight") + key: from_torch(tensor) for key, tensor in stored.items()}
    return parts, NVFP4PackedCompressor.decompress(stored, scheme)["weight"].float().numpy()


FP8 = {"quant_method": "fp8", "weight_block_size": [64, 32]}
# Each with the largest relative error that a tensor may have.
RECIPES = {
    **{f"mlx-{bits}": (mlx_recipe("affine", bits, 64), 1e-6) for bits in (2, 3, 4, 5, 6, 8)},
    "mlx-mxfp4": (mlx_recipe("mxfp4", 4, 32), 0),
    "mlx-nvfp4": (mlx_recipe("nvfp4", 4, 16), 0),
    "mlx-mxfp8": (mlx_recipe("mxfp8", 8, 32), 0.007),
    "fp8": (Recipe(transformers_fp8, FP8, replace(QWEN3_5, fused_layers=(1,))), 0.007),
    # That library decodes to BF16, so both sides round.
    "nvfp4": (Recipe(compressed_nvfp4, {"quant_method": "compressed-tensors"}), 2**-8),
}


@pytest.mark.parametrize("name", RECIPES)
def test_values_are_the_librarys(sluice, tmp_path, name):
    recipe, limit = RECIPES[name]
    write_twins(recipe, tmp_path / "coded", tmp_path / "exact")
    for model in ("coded", "exact"):
        sluice.run("pack", model, f"{model}-packed")
    errors = relative_errors(tmp_path / "coded-packed", tmp_path / "exact-packed")
    print(f"{name}: the largest error is {max(errors.values()):.2g}")
    assert {tensor: error for tensor, error in errors.items() if not error <= limit} == {}
