"""Writes what sentence-transformers and transformers compute with the tiny embedding models and rerankers."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny_retrieval as tiny

FLOAT32 = {"dtype": torch.float32}


def rounded(values: Any) -> Any:
    return torch.as_tensor(values).double().round(decimals=5).tolist()


def embeddings(folder: Path) -> dict[str, Any]:
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs=FLOAT32)
    result = {
        "tokens": [model.tokenizer(text, add_special_tokens=False)["input_ids"] for text in tiny.TEXTS[:-1]],
        "vectors": rounded(model.encode(tiny.TEXTS, normalize_embeddings=True)),
        "truncated": rounded(model.encode(tiny.TOO_LONG, normalize_embeddings=True)),
    }
    if model.prompts.get("query"):
        result["query"] = rounded(model.encode(tiny.QUERY, prompt_name="query", normalize_embeddings=True))
    if folder.name == "bert-mean":
        result["unnormalized"] = rounded(model.encode(tiny.QUERY))
    return result


def cross_encoder_logits(folder: Path) -> dict[str, Any]:
    model = CrossEncoder(str(folder), device="cpu", activation_fn=torch.nn.Identity())
    long_pairs = [(tiny.QUERY, tiny.TOO_LONG), (tiny.TOO_LONG, tiny.QUERY), (tiny.TOO_LONG, tiny.TEXTS[-1])]
    return {
        "logits": rounded(model.predict([(tiny.QUERY, text) for text in tiny.TEXTS])),
        "truncated": rounded(model.predict(long_pairs)),
    }


def verdict_logits(folder: Path) -> dict[str, Any]:
    """As the model card of Qwen3-Reranker computes them."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder, **FLOAT32)
    opening = (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    )
    closing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

    def logit(instruction: str, document: str) -> float:
        parts = (opening, f"<Instruct>: {instruction}\n<Query>: {tiny.QUERY}\n<Document>: {document}", closing)
        ids = [token for part in parts for token in tokenizer.encode(part, add_special_tokens=False)]
        yes, no = model(torch.tensor([ids])).logits[0, -1, tokenizer.convert_tokens_to_ids(["yes", "no"])]
        return (yes - no).item()

    usual = "Given a web search query, retrieve relevant passages that answer the query"
    return {
        "logits": rounded([logit(usual, text) for text in tiny.TEXTS]),
        "instructed": rounded(logit("Find rivers", tiny.TEXTS[0])),
    }


def main() -> None:
    torch.set_num_threads(1)
    lines = []
    with tempfile.TemporaryDirectory() as parent:
        for name in tiny.EMBEDDERS + tiny.RERANKERS:
            scores = cross_encoder_logits if name.startswith("bert") else verdict_logits
            compute = embeddings if name in tiny.EMBEDDERS else scores
            result = compute(tiny.write_retrieval_model(name, Path(parent)))
            lines.append(f'"{name}":{json.dumps(result, separators=(",", ":"))}')
    tiny.REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
