"""Random phrasings, words and file names: the raw material of the generated dialogues."""

import random
import re
import string
from functools import cache
from typing import Any

from corpus import Corpus, is_held_out

Json = dict[str, Any]
Pattern = list["str | list[Pattern]"]

FIRST_NAMES = (
    "Ada Alex Alice Amir Ana Ben Bob Carlos Charlie Chen Dana David Elena Emma Eve Fatima Grace Hans Ivan Jack Jane "
    "John José Kim Lee Li Maria Mary Max Mia Mike Noah Olga Omar Paul Priya Sam Sara Tom Wei Yuki Zoë"
).split()
STEMS = "probe notes README secret config data main test input file code hello todo report index".split()
FOLDERS = "tmp home user src docs work data var project tests app".split()
EXTENSIONS = "txt txt txt txt txt txt md md json log py cfg yaml csv cpp h toml dat".split()


@cache
def parse(pattern: str) -> Pattern:
    """`{a|b}` is a choice; choices nest, and may be empty."""
    open_choices: list[list[Pattern]] = [[[]]]
    for piece in re.split(r"([{|}])", pattern):
        if piece == "{":
            open_choices.append([[]])
        elif piece == "|":
            open_choices[-1].append([])
        elif piece == "}":
            closed = open_choices.pop()
            open_choices[-1][-1].append(closed)
        elif piece:
            open_choices[-1][-1].append(piece)
    (alternatives,) = open_choices
    return [alternatives]


def fill(text: str, values: dict[str, str]) -> str:
    return re.sub(r"\$([a-zA-Z])", lambda match: values[match[1].lower()], text) if values else text


class Writer(random.Random):
    def __init__(self, corpus: Corpus, seed: str) -> None:
        super().__init__(seed)
        self.corpus = corpus

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def expand(self, pattern: Pattern) -> str:
        return "".join(part if isinstance(part, str) else self.expand(self.choice(part)) for part in pattern)

    def phrase(self, pattern: str, **values: str) -> str:
        """One reading of the pattern, with each `$` and letter replaced by its value."""
        return fill(self.expand(parse(pattern)), values)

    def typed(self, pattern: str, **values: str) -> str:
        """A phrase as people type it. The values stay intact, because replies copy them."""
        text = self.phrase(pattern)
        if self.chance(0.12):
            text = (
                self.phrase("{OK.|Okay,|So,|Now,|Well,|Hey,|Hi,|Hello!|Hi!|Quick question:|And|Also,|Great.} ") + text
            )
        if self.chance(0.08):
            text += self.phrase(" {Thanks!|Thank you.|Be brief.|Please.|Keep it short.|Answer in one sentence.|:)}")
        if self.chance(0.15):
            text = self.slip(text)
        text = self.choices((text, text.lower(), text.upper(), text.capitalize()), (62, 27, 3, 8))[0]
        if self.chance(0.3):
            text = text.rstrip(".!?") + self.choice(("", "", "", "", ".", "!", "?", "??", "...", " ?"))
        if self.chance(0.1):
            text = text.replace(",", "").replace("'", "")
        return fill(text, values)

    def slip(self, text: str) -> str:
        """A typing error or a stray word, so that no reply hangs on one exact spelling."""
        words = text.split(" ")
        at = self.randrange(len(words))
        word = words[at]
        if self.chance(0.5):
            words.insert(at, self.phrase("{please|just|now|exactly|really|then|actually|again|quickly|um|the|here}"))
        elif len(word) > 4 and word.isalpha():
            cut = self.randrange(1, len(word))
            words[at] = word[:cut] + word[cut + 1 :]
        return " ".join(words)

    def word(self) -> str:
        return self.choice(self.corpus.words)

    def invented_word(self) -> str:
        while True:
            if self.chance(0.25):
                word = "".join(self.choices(string.ascii_lowercase, k=self.randint(3, 8)))
            else:
                word = self.word()[: self.randint(2, 5)] + self.word()[-self.randint(2, 4) :]
            if is_held_out(word) == self.corpus.held_out:
                return word

    def any_word(self) -> str:
        return self.word() if self.chance(0.7) else self.invented_word()

    def name(self) -> str:
        name = self.choice(FIRST_NAMES) if self.chance(0.2) and not self.corpus.held_out else self.any_word().title()
        return name.lower() if self.chance(0.12) else name

    def number(self) -> str:
        return str(self.randrange(10 ** self.randint(1, 5)))

    def code_word(self) -> str:
        word = self.any_word()
        if self.chance(0.3):
            word += self.choice(("-", "-", "_", "")) + (self.number() if self.chance(0.6) else self.word())
        elif self.chance(0.06):
            word = f"{self.getrandbits(self.choice((24, 32))):x}"
        return self.choices((word, word.upper(), word.title()), (6, 3, 1))[0]

    def path(self) -> str:
        stem = self.choice(STEMS) if self.chance(0.25) and not self.corpus.held_out else self.any_word()
        if self.chance(0.15):
            stem += self.choice("_-") + (self.number() if self.chance(0.5) else self.word())
        path = f"{stem}.{self.choice(EXTENSIONS)}"
        if self.chance(0.3):
            for _ in range(self.randint(1, 3)):
                path = f"{self.choice(FOLDERS) if self.chance(0.6) else self.code_word()}/{path}"
            path = self.choice(("", "/", "/", "./")) + path
        return path

    def sentence(self) -> str:
        return self.choice(self.corpus.sentences)

    def definition(self) -> str:
        return self.choice(self.corpus.definitions)

    def prose(self, sentences: int) -> str:
        parts = (
            self.sentence() if self.chance(0.6) else self.definition().capitalize() + "." for _ in range(sentences)
        )
        return "".join(part + self.choice((" ", " ", " ", " ", "\n", "\n\n", "\n- ")) for part in parts).rstrip(" \n-")


def exchange(question: str, thought: str, answer: str) -> list[Json]:
    return [{"role": "user", "content": question}, reply(thought, answer)]


def reply(thought: str, answer: str) -> Json:
    return {"role": "assistant", "reasoning_content": thought, "content": answer}
