"""The tiny cases can tell a right engine from a wrong one."""

import pytest
import torch

from tests.support.reference_logits import Reference, describe, tolerance
from tests.support.tiny_cases import CASES
from tests.witness.transformers_models import load_model, logits_of
from tools.slice_mlp import slice_checkpoint


@pytest.mark.parametrize("name", CASES)
def test_every_tensor_matters(checkpoint, name):
    """Replaces each tensor in turn by its mean, as an engine that ignored its contents would."""
    torch.set_num_threads(1)
    model, reference, limits = load_model(checkpoint(name)), Reference.load(name), tolerance(CASES[name])
    assert reference.errors(logits_of(model, reference.ids)).max() < 1e-4
    unnoticed = {}
    for tensor_name, tensor in model.named_parameters():
        original = tensor.clone()
        tensor.fill_(original.mean())
        errors = reference.errors(logits_of(model, reference.ids))
        tensor.copy_(original)
        if limits.accepts(errors):
            unnoticed[tensor_name] = describe(errors)
    assert not unnoticed, "\n".join(f"{tensor}: {errors}" for tensor, errors in unnoticed.items())


def test_slicing_keeps_the_function(checkpoint, tmp_path):
    slice_checkpoint(checkpoint("qwen3"), tmp_path / "sliced")
    ids = Reference.load("qwen3").ids
    expected = logits_of(load_model(checkpoint("qwen3")), ids)
    assert logits_of(load_model(tmp_path / "sliced"), ids) == pytest.approx(expected, abs=1e-4)
