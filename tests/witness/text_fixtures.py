"""Regenerates tests/data/text from the tokenizers library and transformers. Takes no arguments."""

import json
import random
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from text_conversations import CONVERSATIONS
from text_corpus import EDGES, PROSE, WITH_ADDED_TOKENS
from text_language import EDITED_TEMPLATE, EXPRESSIONS, TEMPLATES, VARIABLES
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

DATA = Path(__file__).resolve().parents[1] / "data"
OUT = DATA / "text"

QWEN35_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN3_PATTERN = QWEN35_PATTERN.replace(r"\p{M}", "")
TEXTS = [*PROSE, *(unicodedata.normalize("NFD", PROSE[i]) for i in (3, 4, 6, 8, 9)), *EDGES, *WITH_ADDED_TOKENS]
ENCODED_CONVERSATIONS = ["system", "history", "unicode spaces", "ordinary added tokens", "after a tool round"]


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def write_lines(name: str, records: list[Any]) -> None:
    """Writes a JSON array with one record a line, so that a change shows as a small diff."""
    (OUT / name).write_text("[\n" + ",\n".join(map(compact, records)) + "\n]\n", "utf-8")


def train(pre_tokenizer: Any, *, nfc: bool, all_bytes: bool = True) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    # Trained without splitting, so that merges cross word boundaries and a wrong split changes the ids.
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = sorted(ByteLevel.alphabet()) if all_bytes else []
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, max_token_length=8, show_progress=False)
    tokenizer.train_from_iterator(PROSE + EDGES * 2 if all_bytes else PROSE, trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|user|>"])
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    return tokenizer


def qwen_like(pattern: str) -> Tokenizer:
    steps = [Split(Regex(pattern), "isolated"), ByteLevel(add_prefix_space=False, use_regex=False)]
    return train(Sequence(steps), nfc=True)


def with_every_option() -> Tokenizer:
    steps = [Split("|", "removed"), Split(Regex(r"[^;]+"), "removed", invert=True), Digits(), ByteLevel()]
    tokenizer = train(Sequence(steps), nfc=True)
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True),
            AddedToken("<right>", rstrip=True),
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("gate", single_word=True),
            AddedToken("<pad>"),
            AddedToken("<pad><pad>"),
            AddedToken("cafe\u0301!"),
            AddedToken("<K>", special=True, normalized=True),
        ]
    )
    first = ("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))
    template = processors.TemplateProcessing(single="<|endoftext|> $A", special_tokens=[first])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def tokenizer_files() -> dict[str, dict[str, Any]]:
    smollm2 = train(Sequence([Digits(True), ByteLevel(add_prefix_space=False)]), nfc=False, all_bytes=False)
    tokenizers = {
        "qwen3.5": qwen_like(QWEN35_PATTERN),
        "qwen3": qwen_like(QWEN3_PATTERN),
        "smollm2": smollm2,
        "options": with_every_option(),
    }
    files = {name: json.loads(tokenizer.to_str()) for name, tokenizer in tokenizers.items()}
    # The older spelling of merges, and keys in another order.
    files["qwen3"]["model"]["merges"] = [" ".join(pair) for pair in files["qwen3"]["model"]["merges"]]
    files["qwen3"] = json.loads(json.dumps(files["qwen3"], sort_keys=True))
    # Without the later merges, only ignore_merges reaches their pieces.
    files["options"]["model"]["ignore_merges"] = True
    del files["options"]["model"]["merges"][200:]
    return files


def write_tokenizers() -> None:
    write_lines("texts.json", TEXTS)
    for name, file in tokenizer_files().items():
        (OUT / f"{name}.tokenizer.json").write_text(compact(file) + "\n", "utf-8")
        tokenizer = Tokenizer.from_str(compact(file))
        write_lines(f"{name}.ids.json", [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS])


def write_decodings() -> None:
    tokenizer = Tokenizer.from_file(str(OUT / "qwen3.5.tokenizer.json"))
    generator = random.Random(1)
    cases = []
    for _ in range(60):
        ids = [generator.randrange(400) for _ in range(12)]
        cases.append({"ids": ids, "text": tokenizer.decode(ids)})
    write_lines("decodings.json", cases)


def outcome(render: Callable[..., str], *arguments: Any) -> dict[str, Any]:
    try:
        return {"text": render(*arguments)}
    except (jinja2.TemplateError, SyntaxError, TypeError, ValueError, ArithmeticError) as error:
        # Only raise_exception throws the base class itself.
        return {"refusal": str(error)} if type(error) is jinja2.TemplateError else {"error": type(error).__name__}


def render_snippet(source: str) -> str:
    rendered, _ = render_jinja_template([[]], chat_template=source, **VARIABLES)
    return rendered[0]


def write_language() -> None:
    sources = ["{{ " + expression + " }}" for expression in EXPRESSIONS] + TEMPLATES
    write_lines("language.json", [VARIABLES, *({"source": s, **outcome(render_snippet, s)} for s in sources)])


def write_chats() -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(OUT / "qwen3.5.tokenizer.json"), eos_token="<|im_end|>")

    def apply(source: str, variables: dict[str, Any], tokenize: bool = False) -> Any:
        options = {key: value for key, value in variables.items() if key != "messages"}
        return tokenizer.apply_chat_template(
            variables["messages"], chat_template=source, tokenize=tokenize, return_dict=False, **options
        )

    (OUT / "edited.jinja").write_text(EDITED_TEMPLATE, "utf-8")
    write_lines("conversations.json", [{"name": name, "variables": given} for name, given in CONVERSATIONS.items()])
    for path in [*sorted((DATA / "templates").glob("*.jinja")), OUT / "edited.jinja"]:
        source = path.read_text("utf-8")
        results = []
        for name, variables in CONVERSATIONS.items():
            results.append(outcome(apply, source, variables))
            if name in ENCODED_CONVERSATIONS:
                results[-1]["ids"] = apply(source, variables, tokenize=True)
        write_lines(f"{path.stem}.chats.json", results)


def main() -> None:
    OUT.mkdir(exist_ok=True)
    write_tokenizers()
    write_decodings()
    write_language()
    write_chats()


if __name__ == "__main__":
    main()
