"""An endless, seeded stream of training batches: rows packed with dialogues and prose."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from corpus import Corpus
from dialogues import training_dialogue
from hints import NO_HINT, Hint, hint_targets, without_marks
from vocabulary import read_tokenizer
from writer import Writer

ROW_TOKENS = 2048
GAP = 3  # Empty positions between documents, so that the 4-tap convolution never spans two.
PROSE_SHARE = 0.06
PROSE_WEIGHT = 0.15
PROMPT_WEIGHT = 0.02
SHORT_REPLY_TOKENS = 60  # Shorter replies weigh as much as one of this length: a choice is a single token.


class Batch(NamedTuple):
    ids: torch.Tensor  # [rows, tokens], as are the next two.
    weights: torch.Tensor  # Of each token as a target.
    documents: torch.Tensor  # Numbered from 1; 0 in the gaps.
    hints: torch.Tensor  # [rows, tokens, hints]


class Document(NamedTuple):
    ids: NDArray[np.int64]
    weights: NDArray[np.float64]
    hints: NDArray[np.int64]


class Batches(IterableDataset[Batch]):
    def __init__(self, corpus: Corpus, rows: int, seed: int) -> None:
        self.corpus, self.rows, self.seed = corpus, rows, seed
        self.tokenizer = read_tokenizer()
        self.start, self.end, self.assistant = map(
            self.tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>", "assistant")
        )

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        writer = Writer(self.corpus, f"training {self.seed} {worker.id if worker else 0}")
        while True:
            yield self.batch(writer)

    def reply_weights(self, ids: NDArray[np.int64]) -> NDArray[np.float64]:
        in_reply = np.zeros(len(ids), bool)
        for start, end in zip(np.flatnonzero(ids == self.start), np.flatnonzero(ids == self.end), strict=True):
            in_reply[start + 3 : end + 1] = ids[start + 1] == self.assistant
        return np.where(in_reply, max(1, SHORT_REPLY_TOKENS / in_reply.sum()), PROMPT_WEIGHT)

    def document(self, writer: Writer) -> Document:
        is_prose = writer.chance(PROSE_SHARE)
        marked = (
            writer.prose(writer.randint(2, 16)) + "<|endoftext|>" if is_prose else training_dialogue(writer).marked()
        )
        encoding = self.tokenizer.encode(without_marks(marked))
        ids = np.array(encoding.ids)
        weights = np.full(len(ids), PROSE_WEIGHT) if is_prose else self.reply_weights(ids)
        weights[0] = 0
        return Document(ids, weights, hint_targets(marked, [end for _, end in encoding.offsets]))

    def batch(self, writer: Writer) -> Batch:
        pool, room = [], self.rows * ROW_TOKENS
        while room > 0:
            document = self.document(writer)
            if len(document.ids) <= ROW_TOKENS:
                pool.append(document)
                room -= len(document.ids) + GAP
        shape = (self.rows, ROW_TOKENS)
        ids, weights, numbers = np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros(shape, np.int64)
        hints = np.full((*shape, len(Hint)), NO_HINT)
        used = [0] * self.rows
        for number, document in enumerate(sorted(pool, key=lambda each: -len(each.ids)), 1):
            row = min(range(self.rows), key=used.__getitem__)
            end = used[row] + len(document.ids)
            if end <= ROW_TOKENS:
                place = np.s_[row, used[row] : end]
                ids[place], weights[place], hints[place] = document
                numbers[place], used[row] = number, end + GAP
        return Batch(*map(torch.from_numpy, (ids, weights, numbers, hints)))
