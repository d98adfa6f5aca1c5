"""lm-evaluation-harness scores granite through /v1/completions, and through transformers itself."""

import json

import lm_eval
import numpy as np
from huggingface_hub import snapshot_download

from tests.support.server import Server
from tests.witness.test_granite_logits import REPOSITORY

# Written and labelled by a model. The first choice is the right one, and some are beyond a model of this size.
QUESTIONS = [
    ("What is the capital of Australia?", "Canberra", "Sydney", "Melbourne"),
    ("Which gas do plants take in?", "carbon dioxide", "oxygen", "helium"),
    ("What is 17 times 23?", "391", "381", "401"),
    ("Who wrote Middlemarch?", "George Eliot", "Jane Austen", "Thomas Hardy"),
    ("Which planet is nearest the Sun?", "Mercury", "Venus", "Mars"),
    ("How many sides has a nonagon?", "nine", "eight", "eleven"),
    ("What is the chemical symbol of tin?", "Sn", "Ti", "Tn"),
    ("Which river flows through Prague?", "the Vltava", "the Danube", "the Rhine"),
    ("Which is the heaviest?", "a kilogram of feathers", "a pound of lead", "an ounce of gold"),
    ("What is the third letter of 'sluice'?", "u", "l", "i"),
    ("What comes two days before Monday?", "Saturday", "Sunday", "Tuesday"),
    ("Which animal is a mammal?", "the whale", "the shark", "the trout"),
]


def evaluate(task, model, arguments):
    """The scores, and the log-likelihood of every choice."""
    results = lm_eval.simple_evaluate(model, arguments, tasks=[task], batch_size=6, device="cpu", bootstrap_iters=0)
    samples = sorted(results["samples"]["quiz"], key=lambda sample: sample["doc_id"])
    scores = {name: results["results"]["quiz"][f"{name},none"] for name in ("acc", "acc_norm")}
    return scores, np.array([[value for value, _ in sample["filtered_resps"]] for sample in samples])


def test_multiple_choice_score_is_that_of_transformers(sluice, tmp_path):
    folder = snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors"])
    data = tmp_path / "quiz.jsonl"
    data.write_text("".join(json.dumps({"question": text, "choices": choices}) + "\n" for text, *choices in QUESTIONS))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(tmp_path / "cache")},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    with Server(sluice, folder) as server:
        arguments = {"model": "granite", "base_url": server.url + "/v1/completions", "tokenizer": folder}
        scores, found = evaluate(task, "local-completions", arguments | {"tokenizer_backend": "huggingface"})
    expected_scores, expected = evaluate(task, "hf", {"pretrained": folder, "dtype": "float32"})
    print(scores, expected_scores, f"largest error of a log-likelihood {np.abs(found - expected).max():.4f}")
    assert scores == expected_scores
    assert (found.argmax(axis=1) == expected.argmax(axis=1)).all()
    np.testing.assert_allclose(found, expected, atol=0.1)
