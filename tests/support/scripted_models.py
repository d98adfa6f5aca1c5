"""Checkpoints whose logits a test dictates. Text is read byte by byte, and only the last token decides the next."""

import json
import math
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from tests.support.paths import ROOT
from tests.support.tensor_files import Tensor, write_shards
from tests.support.tiny_cases import Case, decoder
from tests.support.tiny_models import make_config
from tests.support.tiny_weights import make_weights

END_OF_TEXT, END_OF_TURN, VOCABULARY = 256, 257, 258
NEVER = -40.0
CHAT_TOKENS = [
    "<|im_start|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
]
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def write_reciter(folder: Path, script: bytes, end: int = END_OF_TURN) -> Path:
    """Continues any part of `script` with the rest of it, then ends."""
    assert len(set(script)) == len(script), "a byte that occurs twice would have two successors"
    table = np.full((VOCABULARY, VOCABULARY), NEVER)
    for token, successor in pairwise([*script, end]):
        table[token, successor] = 0.0
    return write_table(folder, table)


def write_die(folder: Path, logits: dict[str, float]) -> Path:
    """Gives these letters the same logits after every token, and never ends."""
    table = np.full((VOCABULARY, VOCABULARY), NEVER)
    table[:, [ord(letter) for letter in logits]] = list(logits.values())
    return write_table(folder, table)


def write_speaker(
    folder: Path,
    fragments: Sequence[str | bytes],
    template: str = "Qwen3.6",
    end: int | None = END_OF_TURN,
    loop: int = 0,
) -> Path:
    """Answers any prompt with these fragments, one token each. Without an `end` it goes on for ever, from `loop`."""
    first = VOCABULARY + len(CHAT_TOKENS)
    ids = range(first, first + len(fragments))
    successors = np.full(ids.stop, first)
    successors[ids] = [*ids[1:], ids[loop] if end is None else end]
    write_table(folder, np.where(np.eye(ids.stop)[successors], 0.0, NEVER), positions=1 << 18)

    tokenizer = byte_tokenizer()
    for token, text in enumerate(CHAT_TOKENS, VOCABULARY):
        added = {"id": token, "content": text, "special": text.startswith("<|")}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | added)
    letters = {byte: letter for letter, byte in tokenizer["model"]["vocab"].items()}
    pieces = [fragment.encode() if isinstance(fragment, str) else fragment for fragment in fragments]
    spelled = [RepeatableKey("".join(letters[byte] for byte in piece)) for piece in pieces]
    # Of equal pieces the last is the one that text is encoded to, so no prompt ends in a fragment.
    tokenizer["model"]["vocab"] = dict(zip(spelled, ids, strict=True)) | tokenizer["model"]["vocab"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(ROOT / f"tests/data/templates/{template}.jinja", folder / "chat_template.jinja")
    return folder


class RepeatableKey(str):
    """Equal only to itself, so that a JSON object can hold the same key twice."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def write_table(folder: Path, table: np.ndarray, positions: int = 4096) -> Path:
    """With one-hot embeddings and a layer that adds nothing, the output head is `table` [token, next token]."""
    size = len(table)
    config = decoder(1, size, size, 2, 1, head_dim=16, intermediate_size=16, rope_theta=10000)
    case = Case("qwen3", config | {"eos_token_id": END_OF_TEXT, "max_position_embeddings": positions})
    weights = {name: np.zeros_like(values) for name, values in make_weights(case).items()} | {
        "model.embed_tokens.weight": np.eye(size) * math.sqrt(size),
        "model.norm.weight": np.full(size, 1 / math.sqrt(size)),
        "lm_head.weight": table.T,
    }
    folder.mkdir(parents=True)
    write_shards(folder, {name: Tensor.of(values, "F32") for name, values in weights.items()}, shards=1)
    (folder / "config.json").write_text(json.dumps(make_config(case)))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    return folder


def byte_tokenizer() -> dict:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": QWEN_SPLIT}, "behavior": "Isolated", "invert": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": END_OF_TEXT, "content": "<|endoftext|>"} | flags,
            {"id": END_OF_TURN, "content": "<|im_end|>"} | flags,
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
