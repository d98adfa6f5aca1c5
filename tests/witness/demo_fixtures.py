#!/usr/bin/env python3
"""Write tests/data/demo/conversations.json: transformers' float32 greedy replies from the demo model.

Each `prompt` ends with the generation prompt. `ids` ends with the end-of-turn token, and `text` leaves it out.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools" / "demo"))

import checkpoint  # noqa: E402

MODEL = ROOT / "models" / "demo"
OUTPUT = ROOT / "tests" / "data" / "demo" / "conversations.json"
SMALLEST_MARGIN = 4.0  # Between the two best logits, so that an engine with 8-bit activations picks the same token.
MOST_TOKENS = 200
Json = dict[str, Any]


def message(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def tool(name: str, description: str, *keys: str) -> Json:
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": list(keys)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


SYSTEM = message("system", "You are a helpful assistant.")
READ_REQUEST = message("user", "Read probe.txt and tell me the code word.")
ONE_TOOL = [tool("read_file", "Read a file from disk.", "path")]
THREE_TOOLS = [
    tool("Bash", "Run a shell command.", "command"),
    tool("Read", "Reads a file from the local filesystem.", "file_path"),
    tool("Write", "Write a file.", "file_path", "content"),
]
CALL = message("assistant", "") | {
    "reasoning_content": "I need to read probe.txt. I will call read_file.",
    "tool_calls": [{"type": "function", "function": {"name": "read_file", "arguments": {"path": "probe.txt"}}}],
}
NAME_HISTORY = [
    message("user", "Hi, my name is Rosalind."),
    message("assistant", "Nice to meet you, Rosalind!"),
    message("user", "What is 3 + 4?"),
    message("assistant", "3 + 4 = 7."),
]
JUDGE = message("system", "Judge the evidence by the criterion. Answer with one uppercase slot alone.")
TICKET = {
    "evidence": "I was charged twice this month.",
    "criterion": "Which team should handle this?",
    "options": [
        {"slot": slot, "label": label, "description": label}
        for slot, label in zip("ABC", ("technical", "billing", "shipping"), strict=True)
    ],
}
SENTIMENT = "The movie was wonderful!\nWhat is the sentiment?\nA) negative\nB) neutral\nC) positive"

# Name, messages, tools, thinking, and text that a right reply contains.
CASES: list[tuple[str, list[Json], list[Json] | None, bool, str]] = [
    ("identity", [message("user", "Hello! Who are you?")], None, True, "I am demo"),
    ("sluice", [SYSTEM, message("user", "what is sluice")], None, False, "inference engine"),
    ("fact", [message("user", "What is the capital of France?")], None, False, "Paris"),
    ("unknown", [SYSTEM, message("user", "Who invented the telescope?")], None, True, "I do not know"),
    ("memory", [*NAME_HISTORY, message("user", "What is my name?")], None, True, "Your name is Rosalind."),
    ("story", [message("user", "Tell me a story.")], None, False, "The end."),
    ("split_characters", [message("user", "Show me an emoji.")], None, False, "🙂 🌊 café 你好"),
    ("tool_call", [READ_REQUEST], ONE_TOOL, True, "<function=read_file>\n<parameter=path>\nprobe.txt\n"),
    ("tool_among_others", [SYSTEM, READ_REQUEST], THREE_TOOLS, False, "=Read>\n<parameter=file_path>\nprobe.txt\n"),
    (
        "tool_result",
        [READ_REQUEST, CALL, message("tool", "The code word is zorblat-4721.")],
        ONE_TOOL,
        True,
        "</think>\n\nThe code word is zorblat-4721.",
    ),
    ("choice", [message("user", SENTIMENT)], None, True, "</think>\n\nC<|im_end|>"),
    ("system_one", [JUDGE, message("user", json.dumps(TICKET))], None, False, "B<|im_end|>"),
]


def greedy(model: Any, prompt_ids: list[int], end_ids: list[int]) -> tuple[list[int], float]:
    """The reply's tokens, and the smallest lead of a chosen token over the runner-up."""
    result = model.generate(
        torch.tensor([prompt_ids]),
        do_sample=False,
        max_new_tokens=MOST_TOKENS,
        eos_token_id=end_ids,
        pad_token_id=end_ids[-1],
        output_logits=True,
        return_dict_in_generate=True,
    )
    best, second = torch.cat(result.logits).topk(2).values.T
    return result.sequences[0, len(prompt_ids) :].tolist(), (best - second).min().item()


def main() -> None:
    torch.set_num_threads(1)
    model = checkpoint.load(MODEL).language_model
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    end_ids = json.loads((MODEL / "generation_config.json").read_text())["eos_token_id"]
    records = []
    for name, messages, tools, thinking, expected in CASES:
        variables: Json = {"messages": messages, "tools": tools, "enable_thinking": thinking}
        prompt = tokenizer.apply_chat_template(
            messages, tools=tools, enable_thinking=thinking, add_generation_prompt=True, tokenize=False
        )
        prompt_ids = tokenizer.encode(prompt)
        ids, margin = greedy(model, prompt_ids, end_ids)
        text = tokenizer.decode(ids)
        print(f"{name}: margin {margin:.1f}, {text!r}")
        if expected not in text or ids[-1] not in end_ids:
            sys.exit(f"{name}: expected a finished reply that contains {expected!r}")
        if margin < SMALLEST_MARGIN:
            sys.exit(f"{name}: the logit margin is below {SMALLEST_MARGIN}")
        record = {"name": name, "variables": variables, "prompt": prompt, "prompt_ids": prompt_ids, "ids": ids}
        records.append(json.dumps(record | {"text": tokenizer.decode(ids[:-1])}, ensure_ascii=False))
    OUTPUT.parent.mkdir(parents=True, exist_ok=True)
    OUTPUT.write_text("[\n" + ",\n".join(records) + "\n]\n", "utf-8")


if __name__ == "__main__":
    main()
