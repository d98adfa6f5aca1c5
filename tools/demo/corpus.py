"""Words and sentences from WordNet 3.0, split into a training part and a held-out part."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

DEBIAN_WORDNET = Path("/usr/share/wordnet")


@dataclass(frozen=True)
class Corpus:
    words: list[str]
    definitions: list[str]
    sentences: list[str]
    held_out: bool


def is_held_out(text: str) -> bool:
    return zlib.crc32(text.lower().encode()) % 16 == 0


def read_corpus(wordnet: Path, held_out: bool) -> Corpus:
    words: set[str] = set()
    definitions: set[str] = set()
    sentences: set[str] = set()
    for part in ("noun", "verb", "adj", "adv"):
        for line in (wordnet / f"data.{part}").read_text("utf-8").splitlines():
            if line.startswith(" "):  # The licence header.
                continue
            fields, gloss = line.split(" | ", 1)
            words.update(re.findall(r"[a-z]{3,12}", fields.lower()))
            definitions.add(gloss.split('"')[0].strip("; :"))
            for example in re.findall(r'"([a-zA-Z][^"]{12,})"', gloss):
                sentences.add(example[0].upper() + example[1:] + ("" if example[-1] in ".!?" else "."))

    def keep(texts: set[str]) -> list[str]:
        return sorted(text for text in texts if text and is_held_out(text) == held_out)

    return Corpus(keep(words), keep(definitions), keep(sentences), held_out)
