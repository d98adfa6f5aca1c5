"""Real encoders, pulled from the hub, against sentence-transformers."""

import os
import sys
import unicodedata

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoTokenizer

from tests.support.chat_client import sdk
from tests.support.command import Sluice
from tests.support.passages import passages
from tests.support.server import Server
from tests.support.tiny_retrieval import TEXTS

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
FOREIGN = ["Ça coûte 12,50 € à Zürich?", "水闸はダムです 🙂", "Шлюз открыт. ΟΔΟΣ", "한국어 문장", "मैं ठीक हूँ", ""]


@pytest.fixture(scope="module")
def program(binary, tmp_path_factory):
    hub = {name: value for name, value in os.environ.items() if name.startswith("HF_") and name != "HF_HOME"}
    return (
        Sluice(binary, tmp_path_factory.mktemp("encoders")).with_environment(HF_HUB_OFFLINE=0).with_environment(**hub)
    )


@pytest.mark.parametrize(
    ("name", "bits", "least"), [(EMBEDDER, None, 0.9999), (EMBEDDER, 8, 0.999), ("intfloat/e5-small-v2", None, 0.9999)]
)
def test_embeddings(program, name, bits, least):
    program.run("pull", name, "--force", *(["--dense", bits, "--embeddings", bits] if bits else []))
    texts = [*passages(60), *TEXTS, *FOREIGN, " ".join(passages(12))]
    expected = SentenceTransformer(name, device="cpu").encode(texts, normalize_embeddings=True)
    with Server(program, name) as server:
        data = sdk(server).embeddings.create(model=name, input=texts, extra_body={"truncate": True}).data
    cosine = (np.array([item.embedding for item in data]) * expected).sum(axis=1).min()
    print(f"lowest cosine {cosine:.7f}")
    assert cosine >= least


def test_ranking(program):
    program.run("pull", RERANKER)
    documents = [*passages(30), " ".join(passages(12))]
    reference = CrossEncoder(RERANKER, device="cpu", activation_fn=torch.nn.Identity())
    with Server(program, RERANKER) as server:
        for query in "What does the assert statement do?", "How is a value assigned to a slice?", "river locks":
            body = {"query": query, "documents": documents, "truncate": True, "raw_scores": True}
            found, expected = server.post("/v1/rerank", body).json()["results"], reference.rank(query, documents)
            error = max(abs(a["relevance_score"] - b["score"]) for a, b in zip(found, expected, strict=True))
            print(f"largest error of a logit {error:.5f}")
            order = [item["index"] for item in found]
            assert order[:10] == [item["corpus_id"] for item in expected[:10]]
            # Passages that have nothing to do with the query get nearly the same score, and may change places.
            scores = {item["corpus_id"]: item["score"] for item in expected}
            largest_rise = np.diff([scores[index] for index in order]).max()
            print(f"largest rise of the reference's scores in this order {largest_rise:.5f}")
            assert largest_rise < 0.0005
            assert error < 0.01


def test_word_pieces_of_every_character(program):
    """The tokenizers library has the categories of an older Unicode, so later characters are left out."""
    old = unicodedata.ucd_3_2_0
    characters = [c for c in map(chr, range(sys.maxunicode + 1)) if old.category(c) not in ("Cn", "Cs", "Co")]
    characters = [c for c in characters if old.category(c) == unicodedata.category(c)]
    characters += map(chr, [0xE000, *range(0x1F300, 0x1FB00)])
    tokenizer = AutoTokenizer.from_pretrained(EMBEDDER)
    with Server(program, EMBEDDER) as server:
        for first in range(0, len(characters), 500):
            text = " ".join(f"a{character}b" for character in characters[first : first + 500])
            found = server.post("/tokenize", {"content": text}).json()["tokens"]
            assert found == tokenizer.encode(text, add_special_tokens=False), ascii(characters[first])
