"""A byte-level BPE tokenizer as large as Qwen's, with its ids for control tokens. Its words are runs of letters."""

import string
from itertools import count, islice, product
from typing import Any

CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
RESERVED_IDS = 276  # Qwen's vocabulary ends with this many control tokens and unused ids.
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def control_id(vocabulary: int, token: str) -> int:
    return vocabulary - RESERVED_IDS + CONTROL_TOKENS.index(token)


def pieces_and_merges(vocabulary: int) -> tuple[list[str], list[str]]:
    byte_pieces = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    all_words = ("".join(letters) for length in count(2) for letters in product(string.ascii_lowercase, repeat=length))
    words = list(islice(all_words, vocabulary - RESERVED_IDS - len(byte_pieces)))
    return byte_pieces + words, [f"{word[:-1]} {word[-1]}" for word in words]


def tokenizer_json(vocabulary: int) -> dict[str, Any]:
    pieces, merges = pieces_and_merges(vocabulary)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": SPLIT_PATTERN}, "behavior": "Isolated", "invert": False}
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    return {
        "version": "1.0",
        "added_tokens": [{"id": control_id(vocabulary, token), "content": token, **flags} for token in CONTROL_TOKENS],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": merges},
    }


def gguf_fields(vocabulary: int) -> dict[str, Any]:
    pieces, merges = pieces_and_merges(vocabulary)
    unused = [f"[PAD{i}]" for i in range(len(pieces) + len(CONTROL_TOKENS), vocabulary)]
    normal_type, control_type, unused_type = 1, 3, 5
    types = len(pieces) * [normal_type] + len(CONTROL_TOKENS) * [control_type] + len(unused) * [unused_type]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen35",
        "tokenizer.ggml.tokens": pieces + CONTROL_TOKENS + unused,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.bos_token_id": control_id(vocabulary, "<|endoftext|>"),
        "tokenizer.ggml.eos_token_id": control_id(vocabulary, "<|im_end|>"),
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }
