"""Marks in generated text that tell a training-only probe what the model should know at that point.

From its one-token answers alone, the model never learns to tie a choice question's labels to their letters. The probe
asks for each step on the way. Marks are private-use characters, and are removed before the text is tokenized.
"""

import re
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

VALUES = 32
NO_HINT = VALUES - 1
FIRST_MARK = 0xE000
MARK = re.compile("[\ue000-\ue0ff]")


class Hint(IntEnum):
    TOPIC = 0  # What the evidence is about.
    OPTION = 1  # The number of the option being read.
    FITS = 2  # Whether that option fits the evidence.
    ANSWER = 3  # The number of the option that did.

    def start(self, value: int) -> str:
        """The hint holds from the token that ends at this mark."""
        return chr(FIRST_MARK + self * VALUES + value)

    def stop(self) -> str:
        """The token that ends at this mark is the last with the hint."""
        return self.start(NO_HINT)


STOP_ALL = "".join(hint.stop() for hint in Hint)


def without_marks(text: str) -> str:
    return MARK.sub("", text)


def hint_targets(marked: str, token_ends: list[int]) -> NDArray[np.int64]:
    """[tokens, hints], given where each token ends in the text without marks."""
    targets = np.full((len(token_ends), len(Hint)), NO_HINT)
    marks = list(MARK.finditer(marked))
    tokens = np.searchsorted(token_ends, [mark.start() - earlier for earlier, mark in enumerate(marks)])
    for mark, token in zip(marks, tokens, strict=True):
        hint, value = divmod(ord(mark[0]) - FIRST_MARK, VALUES)
        targets[token + (value == NO_HINT) :, hint] = value
    return targets
