"""A real pretrained model against transformers: as published, and with its MLPs sliced into streamed experts."""

import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from tests.support.reference_logits import FLOAT_TOLERANCE, describe
from tests.witness.transformers_models import load_model, logits_of
from tools.slice_mlp import slice_checkpoint

REPOSITORY = os.environ.get("SLUICE_REAL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
QUESTION = "What is the capital of France?"
ANSWER_TOKENS = 48
PASSAGE = (
    "A sluice is a water channel with a gate at its head. In 1849, miners shovelled gravel into long wooden boxes, "
    "and the current carried off the sand while the gold settled behind the riffles.\n\n"
    "def mean(values):\n    return sum(values) / len(values)\n\nÇa coûte 12,50 € à Zürich. 水闸 🙂"
)


@pytest.fixture(scope="module")
def published():
    return Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors", "*.jinja"]))


@pytest.fixture(scope="module")
def tokenizer(published):
    return AutoTokenizer.from_pretrained(published)


@pytest.fixture(scope="module")
def witness(published):
    return load_model(published)


@pytest.fixture(scope="module")
def sliced(published, tmp_path_factory):
    out = tmp_path_factory.mktemp("real") / "sliced"
    slice_checkpoint(published, out)
    return out


@pytest.fixture(scope="module", params=["published", "sliced"])
def model_and_options(request):
    streaming = ("--expert-cache", "16M") if request.param == "sliced" else ()
    return request.getfixturevalue(request.param), *streaming


def test_tokenizer_matches(sluice, published, tokenizer):
    assert sluice.json("tokenize", published, stdin=PASSAGE)["ids"] == tokenizer.encode(PASSAGE)


@pytest.mark.parametrize("path", [(), ("--prefill", 1)], ids=["prompt", "decode"])
def test_logits_match(engine, model_and_options, witness, tokenizer, path):
    model, *options = model_and_options
    ids = tokenizer.encode(PASSAGE)
    expected = logits_of(witness, ids)
    rows = engine.score(model, ids, "--top", 50, *options, *path).positions
    differences = np.array([row["top_logits"] - expected[row["position"], row["top_ids"]] for row in rows])
    errors = np.sqrt(np.mean(differences**2, axis=1)) / expected.std(axis=1)
    print(describe(errors))
    assert FLOAT_TOLERANCE.accepts(errors), describe(errors)
    assert np.mean([row["top_ids"][0] for row in rows] == expected.argmax(axis=1)) >= 0.98


def test_greedy_chat_answer_matches(engine, model_and_options, witness, tokenizer):
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt", return_dict=True
    )
    prompt_length = prompt["input_ids"].shape[1]
    expected = witness.generate(**prompt, do_sample=False, max_new_tokens=ANSWER_TOKENS)[0, prompt_length:]
    question = ("--chat", "--no-think", "--prompt", QUESTION, "--temperature", 0, "--tokens", ANSWER_TOKENS)
    result = engine.json("generate", *model_and_options, *question)
    print(result["text"])
    assert "Paris" in result["text"]
    assert result["text"] == tokenizer.decode(expected, skip_special_tokens=True)
    assert result["prompt_tokens"] == prompt_length
    if "--expert-cache" in model_and_options:
        assert result["expert_hit_rate"] < 0.5
