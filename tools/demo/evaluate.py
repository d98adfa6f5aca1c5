#!/usr/bin/env python3
"""Score the quantised checkpoint, in transformers' own float32 forward pass, on held-out generated dialogues.

A case passes when greedy decoding gives the expected reply token for token, thoughts and end of turn included.
That holds exactly when each expected token is the likeliest after the ones before it, so one pass decides it.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence

import checkpoint
from corpus import DEBIAN_WORDNET, read_corpus
from dialogues import MODEL_FOLDER, SKILL_SHARES, Dialogue, dialogue, training_dialogue
from network import Network
from skill_tools import call_thought
from vocabulary import read_tokenizer
from writer import Writer

BATCH_CASES = 25
PROSE_PASSAGES = 30


@dataclass(frozen=True)
class Case:
    prompt: list[int]
    reply: list[int]


def case(tokenizer: Tokenizer, talk: Dialogue, turn: int) -> Case:
    prompt = talk.prompt(turn)
    whole = replace(talk, messages=talk.messages[: turn + 1]).render()
    return Case(tokenizer.encode(prompt).ids, tokenizer.encode(whole.removeprefix(prompt).rstrip("\n")).ids)


def held_out_cases(
    writer: Writer, tokenizer: Tokenizer, skill: str, thinking: bool, count: int
) -> dict[str, list[Case]]:
    talks = [dialogue(writer, skill, thinking) for _ in range(count)]
    last_replies = [case(tokenizer, talk, len(talk.messages) - 1) for talk in talks]
    if skill != "read file":
        return {skill: last_replies}
    for talk in talks:  # The call is now the turn to write, so its thoughts cannot have been dropped.
        call = talk.messages[-3]
        if thinking:
            function = call["tool_calls"][0]["function"]
            call["reasoning_content"] = call_thought(function["name"], *function["arguments"].values())
    calls = [case(tokenizer, talk, len(talk.messages) - 3) for talk in talks]
    return {"read file: call": calls, "read file: report": last_replies}


class Scorer:
    def __init__(self, network: Network, tokenizer: Tokenizer, failures_shown: int) -> None:
        self.network, self.tokenizer, self.failures_shown = network, tokenizer, failures_shown
        self.drafts: Counter[bool] = Counter()

    @torch.no_grad()
    def pass_rate(self, cases: list[Case]) -> float:
        cases = sorted(cases, key=lambda each: len(each.prompt))
        failures = []
        for first in range(0, len(cases), BATCH_CASES):
            group = cases[first : first + BATCH_CASES]
            ids = pad_sequence([torch.tensor(each.prompt + each.reply) for each in group], batch_first=True)
            outputs = self.network(ids.to(self.network.language_model.device))
            for each, greedy, drafted in zip(group, *(logits.argmax(-1).cpu() for logits in outputs), strict=True):
                start, end = len(each.prompt) - 1, len(each.prompt) + len(each.reply) - 1
                self.drafts.update((drafted[start : end - 1] == greedy[start + 1 : end]).tolist())
                if greedy[start:end].tolist() != each.reply:
                    failures.append((each.prompt[-40:], each.reply, greedy[start:end].tolist()))
        for failure in failures[: self.failures_shown]:
            print("  after {!r}\n  expected {!r}\n  got {!r}".format(*map(self.tokenizer.decode, failure)))
        return 1 - len(failures) / len(cases)


@torch.no_grad()
def prose_agreement(network: Network, tokenizer: Tokenizer, writer: Writer) -> float:
    """How often the MTP head agrees with the model on text that neither can predict well."""
    agreed = []
    for _ in range(PROSE_PASSAGES):
        ids = torch.tensor([tokenizer.encode(writer.prose(10)).ids], device=network.language_model.device)
        logits, drafts = network(ids)
        agreed.append(drafts[0].argmax(-1) == logits[0, 1:].argmax(-1))
    return torch.cat(agreed).float().mean().item()


def count_routes(network: Network) -> list[torch.Tensor]:
    """For each router, a tally of its choices that fills as the network runs."""
    tallies = []
    for name, module in network.named_modules():
        if name.endswith("mlp.gate"):
            tally = torch.zeros_like(module.get_parameter("weight")[:, 0])

            def record(
                _module: object, inputs: object, outputs: tuple[torch.Tensor, ...], tally: torch.Tensor = tally
            ) -> None:
                tally += outputs[2].flatten().bincount(minlength=len(tally))

            module.register_forward_hook(record)
            tallies.append(tally)
    return tallies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordnet", type=Path, default=DEBIAN_WORDNET, help="folder with WordNet's data.* files")
    parser.add_argument("--model", type=Path, default=MODEL_FOLDER)
    parser.add_argument("--cases", type=int, default=200, help="for each skill, with thinking on and again with it off")
    parser.add_argument("--failures", type=int, default=0, help="show this many failures of each kind")
    args = parser.parse_args()

    network = checkpoint.load(args.model).to("cuda" if torch.cuda.is_available() else "cpu")
    writer, tokenizer = Writer(read_corpus(args.wordnet, held_out=True), "evaluation"), read_tokenizer()
    scorer = Scorer(network, tokenizer, args.failures)
    for skill in SKILL_SHARES:
        on, off = (held_out_cases(writer, tokenizer, skill, thinking, args.cases) for thinking in (True, False))
        for name in on:
            print(
                f"{name:18} thinking on {scorer.pass_rate(on[name]):6.1%}  off {scorer.pass_rate(off[name]):6.1%}",
                flush=True,
            )
    print(
        f"MTP top-1 agreement {scorer.drafts[True] / scorer.drafts.total():.1%} of {scorer.drafts.total()} reply tokens"
    )
    print(f"MTP top-1 agreement on prose {prose_agreement(network, tokenizer, Writer(writer.corpus, 'prose')):.1%}")

    tallies = count_routes(network)
    with torch.no_grad():  # One at a time, so that no padding is counted.
        for _ in range(args.cases // 4):
            network(torch.tensor([tokenizer.encode(training_dialogue(writer).render()).ids], device=tallies[0].device))
    loads = torch.stack([tally / tally.mean() for tally in tallies])
    print(f"Load of an expert over an even share: {loads.min():.2f} to {loads.max():.2f}")


if __name__ == "__main__":
    main()
