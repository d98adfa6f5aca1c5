"""Tiny seeded embedding models and rerankers, laid out as their makers publish them."""

import json
import string
from pathlib import Path
from typing import Any

from tests.support import seeded
from tests.support.paths import ROOT
from tests.support.scripted_models import END_OF_TEXT, byte_tokenizer
from tests.support.tensor_files import Tensor, write_shards
from tests.support.tiny_cases import Case, decoder
from tests.support.tiny_models import make_config
from tests.support.tiny_weights import make_weights

REFERENCE = ROOT / "tests/data/retrieval.json"
EMBEDDERS = ("bert-mean", "bert-cls", "bert-max", "qwen3-lasttoken")
# The last is known by its name alone, like the first release of that model.
RERANKERS = ("bert-scores", "qwen3-logit-score", "Qwen3-Reranker-tiny")
BERT_POSITIONS, MEAN_LIMIT = 300, 260

QUERY = "Where does the river run?"
TEXTS = [
    "The river runs to the sea.",
    "Café owners don't sell $5 RIVERS; naïve İstanbul!",
    "水 and 火\u00a0are\tapart\x07\u200b, [SEP] too",
    "x",
    "unknown ☃ word " + "z" * 101,
    # Longer than one block of keys in an encoder, and than three pages in a decoder.
    " ".join(f"{letter}{letter}" for letter in string.ascii_lowercase * 4),
]
TOO_LONG = "the sea and the river " * 80

WORDS = ["the", "The", "river", "##s", "run", "##ning", "sea", "to", "cafe", "Café", "own", "##ers", "水", "##é"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_letters, *string.digits, *".,;'$!?:"]
PIECES += ["##" + letter for letter in string.ascii_letters if letter != "s"]
YES, NO = 263, 264
QWEN3 = decoder(2, 64, 270, 4, 2, head_dim=16, intermediate_size=96, rope_theta=10000)


def write_retrieval_model(name: str, parent: Path) -> Path:
    folder = parent / name
    folder.mkdir(parents=True)
    files = bert_files(name, folder) if name.startswith("bert") else qwen3_files(name, folder)
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(json.dumps(content))
    return folder


def modules(*kinds: str) -> list[dict[str, Any]]:
    return [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(("Transformer", *kinds))
    ]


def bert_files(name: str, folder: Path) -> dict[str, Any]:
    hidden, width, layers = 60, 88, 2
    shapes = {"embeddings.word_embeddings": len(PIECES), "embeddings.position_embeddings": BERT_POSITIONS}
    shapes["embeddings.token_type_embeddings"] = 2
    weights = {f"{key}.weight": seeded.centred(name + key, (rows, hidden), 1) for key, rows in shapes.items()}

    def linear(key: str, rows: int, columns: int) -> None:
        weights[key + ".weight"] = seeded.centred(name + key, (rows, columns), 1.3 / columns**0.5)
        weights[key + ".bias"] = seeded.centred(name + key + "bias", (rows,), 0.3)

    def norm(key: str) -> None:
        gain, bias = ("gamma", "beta") if name == "bert-max" else ("weight", "bias")
        weights[f"{key}.LayerNorm.{gain}"] = seeded.uniform(name + key + "gain", (hidden,), 0.5, 1.5)
        weights[f"{key}.LayerNorm.{bias}"] = seeded.centred(name + key + "shift", (hidden,), 0.2)

    norm("embeddings")
    for layer in (f"encoder.layer.{index}." for index in range(layers)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linear(f"{layer}attention.{part}", hidden, hidden)
        linear(layer + "intermediate.dense", width, hidden)
        linear(layer + "output.dense", hidden, width)
        norm(layer + "attention.output")
        norm(layer + "output")
    linear("pooler.dense", hidden, hidden)
    config = {
        "architectures": ["BertModel"],
        "model_type": "bert",
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 6,
        "max_position_embeddings": BERT_POSITIONS,
        "vocab_size": len(PIECES),
        "hidden_act": "gelu_new" if name == "bert-cls" else "gelu",
    }
    # bert-cls keeps the case, though its tokenizer.json says otherwise.
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": name != "bert-cls", "model_max_length": 512}
    files = {"config.json": config, "tokenizer.json": word_piece_tokenizer(), "tokenizer_config.json": settings}
    if name == "bert-scores":
        weights = {"bert." + key: values for key, values in weights.items()}
        linear("classifier", 1, hidden)
        config |= {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
        settings["model_max_length"] = BERT_POSITIONS
    else:
        files["modules.json"] = modules("Pooling")
        files["1_Pooling/config.json"] = {"embedding_dimension": hidden, "pooling_mode": name.removeprefix("bert-")}
    if name == "bert-mean":
        files["1_Pooling/config.json"] = {"word_embedding_dimension": hidden, "pooling_mode_mean_tokens": True}
        files["sentence_bert_config.json"] = {"max_seq_length": MEAN_LIMIT, "do_lower_case": False}
    if name == "bert-cls":
        prompts = {"query": "query: ", "document": "to: "}
        files["config_sentence_transformers.json"] = {"prompts": prompts, "default_prompt_name": "document"}
    dtype = "F16" if name == "bert-cls" else "F32"
    write_shards(folder, {key: Tensor.of(values, dtype) for key, values in weights.items()}, shards=1)
    return files


def word_piece_tokenizer() -> dict[str, Any]:
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": piece} | flags for token, piece in enumerate(PIECES[:5])],
        "normalizer": {"type": "BertNormalizer"} | normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"vocab": {piece: token for token, piece in enumerate(PIECES)}, "type": "WordPiece"} | model,
    }


def qwen3_case(name: str) -> Case:
    return Case("qwen3", QWEN3 | {"tie_word_embeddings": name == "qwen3-logit-score"})


def qwen3_files(name: str, folder: Path) -> dict[str, Any]:
    case = qwen3_case(name)
    weights = make_weights(case)
    tokenizer = byte_tokenizer()
    for token, text in enumerate(("<|im_start|>", "<think>", "</think>"), 258):
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": token, "content": text})
    tokenizer["model"]["vocab"] |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokenizer["model"]["vocab"] |= {"th": 261, "ye": 262, "yes": YES, "no": NO}
    tokenizer["model"]["merges"] = ["t h", "y e", "ye s", "n o"]
    settings = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    files = {"config.json": make_config(case), "tokenizer.json": tokenizer, "tokenizer_config.json": settings}
    if name == "qwen3-lasttoken":
        # Like Qwen3-Embedding-8B, it has no head, though its config says that the head is not the embeddings.
        weights = {key.removeprefix("model."): values for key, values in weights.items() if key != "lm_head.weight"}
        end = "<|endoftext|>"
        parts = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": end, "type_id": 0}}]
        tokenizer["post_processor"] = {
            "type": "TemplateProcessing",
            "single": parts,
            "pair": [parts[0], {"Sequence": {"id": "B", "type_id": 0}}, parts[1]],
            "special_tokens": {end: {"id": end, "ids": [END_OF_TEXT], "tokens": [end]}},
        }
        files["modules.json"] = modules("Pooling", "Normalize")
        pooling = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
        files["1_Pooling/config.json"] = {"word_embedding_dimension": QWEN3["hidden_size"]} | pooling
        files["sentence_bert_config.json"] = {"max_seq_length": 400}
        files["config_sentence_transformers.json"] = {"prompts": {"query": "Instruct: Find it\nQuery:", "document": ""}}
    if name == "qwen3-logit-score":
        files["modules.json"] = modules("LogitScore")
        files["1_LogitScore/config.json"] = {"true_token_id": YES, "false_token_id": NO}
    write_shards(folder, {key: Tensor.of(values, "BF16") for key, values in weights.items()}, shards=1)
    return files
