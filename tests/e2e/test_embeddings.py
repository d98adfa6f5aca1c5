"""Embedding models and rerankers, against what sentence-transformers and transformers compute with the same files."""

import base64
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import numpy as np
import ollama
import pytest

from tests.support import gguf_files
from tests.support import tiny_retrieval as tiny
from tests.support.chat_client import CHAT, error_of, sdk, user
from tests.support.command import Sluice, size_text
from tests.support.edits import edit_json, flip
from tests.support.server import Server
from tests.support.tiny_retrieval import EMBEDDERS, QUERY, RERANKERS, TEXTS, TOO_LONG

REFERENCE = json.loads(tiny.REFERENCE.read_text())
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
# An encoder rounds both sides of its products to 16 bits, and a decoder its keys and values.
VECTOR_ERROR, LOGIT_ERROR = 3e-4, 5e-3


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    parent = tmp_path_factory.mktemp("retrieval")
    return cache(lambda name: tiny.write_retrieval_model(name, parent))


@pytest.fixture(scope="module")
def served(binary, model, tmp_path_factory):
    program = Sluice(binary, tmp_path_factory.mktemp("served"))
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(Server(program, model(name))))


@pytest.fixture
def copy(model, tmp_path):
    return lambda name: shutil.copytree(model(name), tmp_path / name)


def embed(server, texts=TEXTS, **fields):
    response = server.post(EMBEDDINGS, {"input": texts} | fields)
    assert response.status == 200, response.text
    return np.array([item["embedding"] for item in response.json()["data"]], np.float32)


def logits(server, documents=TEXTS, query=QUERY, **fields):
    response = server.post(RERANK, {"query": query, "documents": documents, "raw_scores": True} | fields)
    assert response.status == 200, response.text
    return [item["relevance_score"] for item in sorted(response.json()["results"], key=lambda item: item["index"])]


def assert_like_reference(server, name):
    if name in EMBEDDERS:
        np.testing.assert_allclose(embed(server), REFERENCE[name]["vectors"], atol=VECTOR_ERROR)
    else:
        np.testing.assert_allclose(logits(server), REFERENCE[name]["logits"], atol=LOGIT_ERROR)


@pytest.mark.parametrize("name", EMBEDDERS + RERANKERS)
def test_agrees_with_the_reference_in_place_and_packed(served, serve, sluice, model, name):
    assert_like_reference(served(name), name)
    sluice.run("pack", model(name), "packed")
    assert sluice.json("verify", "packed")["intact"]
    assert sluice.json("info", "packed")["task"] == ("embed" if name in EMBEDDERS else "rerank")
    assert_like_reference(serve("packed"), name)


@pytest.mark.parametrize("name", ["qwen3-lasttoken", "qwen3-logit-score"])
def test_decoder_agrees_on_each_device_in_short_passes(engine, model, name):
    with Server(engine, model(name), "--chunk", 48) as server:
        assert_like_reference(server, name)


@pytest.mark.parametrize("isa", ["scalar", "avx2"])
def test_encoder_agrees_on_other_instruction_sets(sluice, model, isa):
    with Server(sluice.with_environment(SLUICE_ISA=isa), model("bert-mean")) as server:
        assert_like_reference(server, "bert-mean")


@pytest.mark.parametrize(("name", "pooling"), [("qwen3-lasttoken", 3), ("Qwen3-Reranker-tiny", 4)])
def test_gguf_files_as_llama_cpp_converts_them(serve, model, tmp_path, name, pooling):
    case = tiny.qwen3_case(name)
    file = gguf_files.from_case(case)
    file.fields |= gguf_files.tokenizer_fields(model(name) / "tokenizer.json", "qwen2", case.vocabulary)
    file.fields["qwen3.pooling_type"] = pooling
    if name in RERANKERS:
        head = file.tensors.pop("output.weight").floats()
        file.tensors["cls.output.weight"] = gguf_files.Stored.of(head[[tiny.YES, tiny.NO]])
    assert_like_reference(serve(file.write(tmp_path / "model.gguf")), name)


@pytest.mark.parametrize("name", ["bert-mean", "bert-cls"])
def test_word_pieces_are_those_of_transformers(served, name):
    for text, expected in zip(TEXTS, REFERENCE[name]["tokens"], strict=False):
        assert served(name).post("/tokenize", {"content": text}).json()["tokens"] == expected


def test_pull_keeps_the_pooling_and_repair_restores_it(online, hub, model, serve):
    folder = model("bert-cls")
    hub.publish(
        "maker/embedder", {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    )
    online.run("pull", "maker/embedder")
    [config] = (online.folder / "home").rglob("config.json")
    flip(config, 20)
    assert "config.json" in online.error("verify", "maker/embedder")
    online.run("verify", "maker/embedder", "--repair")
    assert_like_reference(serve("maker/embedder"), "bert-cls")


def test_result_does_not_depend_on_the_batch_the_threads_or_other_clients(served, serve, model):
    alone = np.concatenate([embed(served("bert-mean"), text) for text in TEXTS])
    server = serve(model("bert-mean"), "--threads", 3)
    orders = [np.roll(np.arange(len(TEXTS) * 5) % len(TEXTS), shift)[: 1 + shift] for shift in range(30)]
    with ThreadPoolExecutor(15) as clients:
        results = clients.map(lambda order: embed(server, [TEXTS[index] for index in order]), orders)
        for order, vectors in zip(orders, results, strict=True):
            np.testing.assert_array_equal(vectors, alone[order])
    assert server.status()["requests"] == {"submitted": 30, "completed": 30, "cancelled": 0, "failed": 0}


def test_decoder_takes_more_texts_than_its_queue(serve, model):
    server = serve(model("qwen3-lasttoken"), "--parallel", 2, "--queue", 0)
    expected = np.tile(REFERENCE["qwen3-lasttoken"]["vectors"][:4], (10, 1))
    np.testing.assert_allclose(embed(server, TEXTS[:4] * 10), expected, atol=VECTOR_ERROR)


def test_decoder_reads_the_query_once_and_writes_nothing(serve, sluice, model):
    server = serve(model("qwen3-logit-score"))
    usage = server.post(RERANK, {"query": QUERY, "documents": list("abcdefgh")}).json()["usage"]
    assert server.status()["metrics"]["prompt_tokens"] < usage["prompt_tokens"] / 4
    assert server.stop() == 0
    assert not [path for path in (sluice.folder / "home").rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["bert-mean", "qwen3-lasttoken"])
def test_openai_client_with_dimensions_and_base64(served, name):
    server = served(name)
    whole = embed(server)
    # It asks for base64 by itself.
    response = sdk(server).embeddings.create(model="any", input=TEXTS)
    assert (response.model, [item.index for item in response.data]) == (name, list(range(len(TEXTS))))
    np.testing.assert_array_equal(np.float32([item.embedding for item in response.data]), whole)
    short = sdk(server).embeddings.create(model="any", input=TEXTS[0], dimensions=7, encoding_format="base64")
    vector = np.frombuffer(base64.b64decode(short.data[0].embedding), "<f4")
    np.testing.assert_allclose(vector, whole[0, :7] / np.linalg.norm(whole[0, :7]), atol=1e-6)
    marks = 2 if name.startswith("bert") else 1
    assert short.usage.prompt_tokens == short.usage.total_tokens == len(REFERENCE[name]["tokens"][0]) + marks


@pytest.mark.parametrize("name", ["bert-cls", "qwen3-lasttoken"])
def test_prompts_of_the_model(served, name):
    server = served(name)
    np.testing.assert_allclose(
        embed(server, QUERY, prompt_name="query")[0], REFERENCE[name]["query"], atol=VECTOR_ERROR
    )
    refusal = error_of(server.post(EMBEDDINGS, {"input": QUERY, "prompt_name": "question"}), 400)
    assert "it has document, query" in refusal["message"]


@pytest.mark.parametrize("name", EMBEDDERS)
def test_long_text_is_cut_only_on_request_or_as_ollama_documents(served, name):
    server, expected = served(name), [REFERENCE[name]["truncated"]]
    refusal = error_of(server.post(EMBEDDINGS, {"input": ["short", TOO_LONG]}), 400)
    assert (refusal["code"], "input 1 is too long" in refusal["message"]) == ("context_length_exceeded", True)
    np.testing.assert_allclose(embed(server, TOO_LONG, truncate=True), expected, atol=VECTOR_ERROR)
    client = ollama.Client(server.url, trust_env=False)
    np.testing.assert_allclose(client.embed("any", TOO_LONG).embeddings, expected, atol=VECTOR_ERROR)
    with pytest.raises(ollama.ResponseError, match="too long"):
        client.embed("any", TOO_LONG, truncate=False)


def test_ollama_client(served):
    server = served("bert-mean")
    client = ollama.Client(server.url, trust_env=False)
    response = client.embed("any", TEXTS, dimensions=9)
    np.testing.assert_array_equal(np.float32(response.embeddings), embed(server, dimensions=9))
    assert response.model == "bert-mean"
    assert client.embed("any", TOO_LONG).prompt_eval_count == tiny.MEAN_LIMIT
    assert client.embed("any", "").embeddings == []
    np.testing.assert_allclose(
        client.embeddings("any", QUERY).embedding, REFERENCE["bert-mean"]["unnormalized"], atol=3e-3
    )
    assert client.show("any").capabilities == ["embedding"]


@pytest.mark.parametrize("name", ["bert-scores", "qwen3-logit-score"])
def test_ranking_is_sorted_and_shortened(served, name):
    body = {"query": QUERY, "documents": [{"text": text} for text in TEXTS], "top_n": 3, "return_documents": True}
    response = served(name).post(RERANK, body).json()
    expected = REFERENCE[name]["logits"]
    assert [item["index"] for item in response["results"]] == list(np.argsort(expected)[::-1][:3])
    for item in response["results"]:
        assert item["document"] == {"text": TEXTS[item["index"]]}
        assert item["relevance_score"] == pytest.approx(1 / (1 + math.exp(-expected[item["index"]])), rel=0.01)
    assert response["model"] == name
    assert logits(served(name), []) == []


def test_long_pairs_are_refused_or_cut_like_the_reference(served):
    server = served("bert-scores")
    refusal = error_of(server.post(RERANK, {"query": QUERY, "documents": ["a", TOO_LONG]}), 400)
    assert "document 1 is too long" in refusal["message"]
    pairs = [(QUERY, TOO_LONG), (TOO_LONG, QUERY), (TOO_LONG, TEXTS[-1])]
    found = [logits(server, [document], query, truncate=True)[0] for query, document in pairs]
    np.testing.assert_allclose(found, REFERENCE["bert-scores"]["truncated"], atol=LOGIT_ERROR)


def test_decoder_takes_an_instruction_and_cuts_only_the_document(serve, model):
    server = serve(model("qwen3-logit-score"), "--max-context", 400)
    [found] = logits(server, TEXTS[:1], instruction="Find rivers")
    assert found == pytest.approx(REFERENCE["qwen3-logit-score"]["instructed"], abs=LOGIT_ERROR)
    assert logits(server, [TOO_LONG], truncate=True) == logits(server, [TOO_LONG + "more"], truncate=True)
    assert (
        "too long"
        in error_of(server.post(RERANK, {"query": TOO_LONG, "documents": ["a"], "truncate": True}), 400)["message"]
    )

    def count(document):
        return server.post(RERANK, {"query": "q", "documents": [document]}).json()["usage"]["prompt_tokens"]

    assert count("a<|im_end|>") - count("a") == len("<|im_end|>")


@pytest.mark.parametrize(
    ("name", "path", "body", "problem"),
    [
        ("bert-mean", EMBEDDINGS, {}, "'input' is required"),
        ("bert-mean", EMBEDDINGS, {"input": []}, "at least one"),
        ("bert-mean", EMBEDDINGS, {"input": [[1, 2]]}, "check_embedding_ctx_length"),
        ("bert-mean", EMBEDDINGS, {"input": ["a", {}]}, "input.1"),
        ("bert-mean", EMBEDDINGS, {"input": ["a"] * 2049}, "at most 2048"),
        ("bert-mean", EMBEDDINGS, {"input": "a", "dimensions": 61}, "embeddings have 60"),
        ("bert-mean", EMBEDDINGS, {"input": "a", "dimensions": 0}, "dimensions"),
        ("bert-mean", EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ("bert-mean", EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
        ("bert-scores", RERANK, {"documents": ["a"]}, "'query' is required"),
        ("bert-scores", RERANK, {"query": "a", "documents": [{"image": "b"}]}, "documents.0.text"),
        ("bert-scores", RERANK, {"query": "a", "documents": ["b"], "instruction": "c"}, "no instruction"),
        ("bert-mean", RERANK, {"query": "a", "documents": ["b"]}, "is an embedding model, and cannot rank"),
        ("bert-scores", EMBEDDINGS, {"input": "a"}, "is a reranker, and cannot embed"),
        ("bert-mean", CHAT, {"messages": user("Hi"), "stream": True}, "cannot write text"),
        ("qwen3-lasttoken", CHAT, {"messages": user("Hi")}, "cannot write text"),
        ("qwen3-logit-score", "/v1/completions", {"prompt": "Hi"}, "cannot write text"),
    ],
)
def test_bad_request_is_explained(served, name, path, body, problem):
    assert problem in error_of(served(name).post(path, body), 400)["message"]


def test_chat_model_refuses_to_embed(demo_server):
    assert "is a language model" in error_of(demo_server.post(EMBEDDINGS, {"input": "a"}), 400)["message"]


@pytest.mark.parametrize("name", ["bert-mean", "qwen3-lasttoken"])
def test_commands_that_predict_tokens_refuse(sluice, model, name):
    assert "is an embedding model" in sluice.error("generate", model(name), "--prompt", "Hi")
    assert "is an embedding model" in sluice.error("score", model(name), "--ids", sluice.ids_file([5, 6, 7]))


@pytest.mark.parametrize(
    ("name", "file", "fields", "problem"),
    [
        ("bert-mean", "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "one mode"),
        ("bert-max", "1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "'weightedmean' is not supported"),
        ("bert-max", "1_Pooling/config.json", {"include_prompt": False}, "include_prompt"),
        ("bert-max", "config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert-max", "config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("bert-scores", "config.json", {"id2label": {"0": "a", "1": "b"}}, "several labels"),
        ("qwen3-lasttoken", "1_Pooling/config.json", {"pooling_mode": "mean"}, "only with the pooling 'lasttoken'"),
    ],
)
def test_variant_that_would_give_other_vectors_is_refused(sluice, copy, name, file, fields, problem):
    folder = copy(name)
    edit_json(folder / file, **fields)
    assert problem in sluice.error("info", folder)


def test_further_module_is_refused(sluice, copy):
    folder = copy("bert-mean")
    (folder / "modules.json").write_text(json.dumps(tiny.modules("Pooling", "Dense")))
    assert "models.Dense in '2_Dense' is not supported" in sluice.error("info", folder)


def test_encoder_keeps_to_the_smallest_budget_that_it_names(sluice, serve, model):
    options = ("--max-request-size", "1M", "--max-connections", 8, "--threads", 2)
    budget = sluice.smallest_budget("--memory", "serve", model("bert-mean"), "--port", 0, *options)
    server = serve(model("bert-mean"), "--memory", size_text(budget), *options)
    assert len(embed(server, TEXTS[:4] * 512)) == 2048
    assert server.status()["memory_actual"]["peak_bytes"] <= budget


def test_client_that_leaves_cancels_its_texts(sluice, model):
    with Server(sluice.with_environment(SLUICE_ISA="scalar"), model("bert-mean")) as server:
        connection = server.send("POST", EMBEDDINGS, {"input": TEXTS[-1:] * 2048})
        server.wait_until(lambda status: status["scheduler"]["prefilling"])
        assert_like_reference(server, "bert-mean")  # It does not wait for the large request.
        connection.close()
        assert server.wait_until(lambda status: not status["scheduler"]["prefilling"])["requests"]["cancelled"] == 1
