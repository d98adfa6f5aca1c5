#!/usr/bin/env python3
"""Train the demo model's byte-level BPE tokenizer and write it to models/demo."""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from corpus import DEBIAN_WORDNET, read_corpus
from dialogues import MODEL_FOLDER, training_dialogue
from writer import Writer

SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED_TOKENS = """
    <|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|>
    <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>
    <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|> <|file_sep|>
    <tool_response> </tool_response> <think> </think> <|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos>
    <tts_text_eod> <tts_text_bos_single> <|audio_pad|>
""".split()
NOT_SPECIAL = ADDED_TOKENS[ADDED_TOKENS.index("<tool_call>") : ADDED_TOKENS.index("</think>") + 1]
BARE_TOKENS = 1350
ORDINARY_TOKENS = 2000
VOCABULARY_ROWS = 2048  # As in Qwen's models, the last rows have no text.
MAX_POSITIONS = 32768


def pre_tokenizer() -> pre_tokenizers.PreTokenizer:
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, trim_offsets=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(SPLIT), "isolated"), byte_level])


def learn_merges(texts: list[str]) -> models.BPE:
    """Merges that attach a word's leading space or sign rank last.

    A word then splits the same way wherever it stands, which lets so small a model copy words it has never seen.
    """
    splitter, added = pre_tokenizer(), re.compile("|".join(map(re.escape, ADDED_TOKENS)))
    counts: Counter[tuple[str, str]] = Counter()
    for text in texts:
        for part in added.split(text):
            for piece, _ in splitter.pre_tokenize_str(part):
                led = re.fullmatch(r"([^a-zA-Z])([a-zA-Z]+)", piece)
                counts[(led[1], led[2]) if led else ("", piece)] += 1
    bare = Tokenizer(models.BPE())
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=BARE_TOKENS, initial_alphabet=alphabet, show_progress=False)
    # Damped counts keep the template's fixed text from taking over the vocabulary.
    bare.train_from_iterator(([word] * round(count**0.8) for (_, word), count in counts.items()), trainer)
    learned = json.loads(bare.to_str())["model"]
    vocabulary, merges = learned["vocab"], [tuple(merge) for merge in learned["merges"]]
    starts: Counter[tuple[str, str]] = Counter()
    for (lead, word), count in counts.items():
        if lead:
            starts[lead, bare.encode(word).tokens[0]] += count
    for (lead, token), _ in starts.most_common():
        if len(vocabulary) < ORDINARY_TOKENS and lead + token not in vocabulary:
            vocabulary[lead + token] = len(vocabulary)
            merges.append((lead, token))
    return models.BPE(vocabulary, merges)


def write_tokenizer(model: models.BPE, folder: Path) -> None:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizer()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens([AddedToken(text, normalized=False, special=text not in NOT_SPECIAL) for text in ADDED_TOKENS])
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", "utf-8")
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": False,
        "add_prefix_space": False,
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": None,
        "clean_up_tokenization_spaces": False,
        "model_max_length": MAX_POSITIONS,
        "added_tokens_decoder": {token.pop("id"): token for token in json.loads(tokenizer.to_str())["added_tokens"]},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1) + "\n")


def read_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(str(MODEL_FOLDER / "tokenizer.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordnet", type=Path, default=DEBIAN_WORDNET, help="folder with WordNet's data.* files")
    writer = Writer(read_corpus(parser.parse_args().wordnet, held_out=False), "vocabulary")
    texts = [training_dialogue(writer).render() for _ in range(4000)] + [writer.prose(10) for _ in range(600)]
    write_tokenizer(learn_merges(texts), MODEL_FOLDER)


if __name__ == "__main__":
    main()
