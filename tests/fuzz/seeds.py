"""Writes valid inputs for the fuzzer to start from: python -m tests.fuzz.seeds FOLDER"""

import json
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf

from tests.e2e.test_peer_containers import CONTAINERS, write_source
from tests.support.gguf_files import from_case, tokenizer_fields
from tests.support.paths import ROOT
from tests.support.peer_containers import write_bpet
from tests.support.tiny_cases import CASES
from tests.support.tiny_models import write_checkpoint

DATA = ROOT / "tests/data"
TOKENIZER = DATA / "text/qwen3.tokenizer.json"

SCHEMAS = [
    {"type": "object", "properties": {"a": {"type": "integer", "minimum": -5, "maximum": 90}}, "required": ["a"]},
    {"type": "array", "prefixItems": [{"const": 1}], "items": {"enum": ["x", None, 1.5]}, "minItems": 2, "maxItems": 4},
    {"type": "string", "pattern": "^(ab|[c-f\\d]{2,3})+\\.?$", "maxLength": 9},
    {"oneOf": [{"type": "string", "format": "date-time"}, {"type": "number", "exclusiveMinimum": 0.25}]},
    {"$defs": {"n": {"anyOf": [{"type": "null"}, {"items": {"$ref": "#/$defs/n"}}]}}, "$ref": "#/$defs/n"},
    {
        "allOf": [
            {"properties": {"a": True}},
            {"additionalProperties": {"type": ["boolean", "integer"], "multipleOf": 2}},
        ]
    },
]
ANSWERS = [
    "\1Hm.\n</think>\n\nYes.\n<tool_call>\n<function=f>\n"
    "<parameter=s>\né\n</parameter>\n<parameter=a>\n[1, 'x', True]\n"
    "</parameter>\n<parameter=n>\n1e3\n</parameter>\n</function>\n</tool_call>",
    "\2<think>Hm.</think><tool_call>\n"
    '{"name": "f", "arguments": {"s": "\\ud83d\\ude00", "o": {"k": null}}}\n</tool_call>',
    "\10```\n<tool_call>\n``` and `<think>` STOP",
]
FUNCTION = {"name": "f", "description": "Does.", "parameters": SCHEMAS[0]}
TOOLS = [{"type": "function", "function": FUNCTION}]
SAMPLING = {"temperature": 0.5, "top_k": 3, "seed": 1, "max_tokens": 9, "stop": ["x"]}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": "data:,"}}],
    },
    {
        "role": "assistant",
        "reasoning": "Hm.",
        "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "2"},
]
BLOCKS = [
    {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "name": "f", "input": {}}],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "content": [{"type": "text", "text": "2"}], "is_error": True}],
    },
]
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "reasoning", "encrypted_content": "sluice-1:Hm."},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"a": 1}'},
    {"type": "function_call_output", "call_id": "1", "output": "2"},
]
REQUESTS = {
    "m": {
        "messages": HISTORY,
        "tools": TOOLS,
        "tool_choice": "auto",
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "a": {
        "system": "S",
        "messages": BLOCKS,
        "tools": [{"name": "f", "input_schema": {}}],
        "thinking": {"type": "enabled"},
    },
    "c": {"prompt": [1, 2], "logprobs": 2, "response_format": {"type": "json_object"}},
    "g": {"prompt": "Hi", "raw": True, "options": {"num_predict": 5}},
    "o": {"messages": HISTORY, "tools": TOOLS, "think": "low", "format": "json", "options": {"num_predict": 5}},
    "r": {
        "input": ITEMS,
        "instructions": "S",
        "tools": [{"type": "function"} | FUNCTION],
        "reasoning": {"effort": "low"},
    },
}


def header_of(path: Path) -> bytes:
    content = path.read_bytes()
    if path.suffix == ".safetensors":
        return content[: 8 + struct.unpack_from("<Q", content)[0]]
    if path.suffix == ".gguf":
        return content[: gguf.GGUFReader(path).data_offset]
    return content if path.suffix == ".json" or content.startswith(b"BPET") else content[:64]


def archive(folder: Path) -> bytes:
    """As model_target.cpp reads it."""
    parts = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and "spare" not in path.name):
        size = 0 if path.suffix == ".json" else path.stat().st_size
        parts += [f"\n--{path.relative_to(folder)} {size}\n".encode(), header_of(path)]
    return b"".join(parts)


def seeds(scratch: Path) -> Iterator[tuple[str, bytes]]:
    for name in ("qwen3_5_moe", "qwen3_next", "mlx-mixed", "llama-tied"):
        write_checkpoint(CASES[name], scratch / name)
        yield "safetensors", archive(scratch / name)
    for name in ("qwen3_5_moe", "qwen3_next", "qwen3"):
        model = from_case(CASES[name])
        if name == "qwen3":
            model.fields |= tokenizer_fields(TOKENIZER, "qwen2", CASES[name].text_config["vocab_size"])
        yield "gguf", archive(model.write(scratch / f"gguf-{name}/model.gguf").parent)
    for name in ("flash-moe", "finch-second", "swiftlet", "splash"):
        case, write = CONTAINERS[name]
        write_source(case, scratch / f"{name}-source")
        write(scratch / f"{name}-source", scratch / name)
        if name == "flash-moe":
            write_bpet(TOKENIZER, scratch / name / "tokenizer.bin")
        yield "peers", archive(scratch / name)
    yield from (("packed", archive(folder)) for folder in (DATA / "packed").iterdir() if folder.is_dir())
    yield from (("tokenizer", path.read_bytes()) for path in DATA.glob("text/*.tokenizer.json"))
    yield from (("template", path.read_bytes()) for path in DATA.glob("*/*.jinja"))
    yield from (
        ("template", case["source"].encode()) for case in json.loads((DATA / "text/language.json").read_text())[1:]
    )
    yield from (("schema", json.dumps(schema).encode()) for schema in SCHEMAS)
    yield from (("answer", answer.encode()) for answer in ANSWERS)
    yield from (("request", (api + json.dumps(body | SAMPLING)).encode()) for api, body in REQUESTS.items())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for number, (target, seed) in enumerate(seeds(Path(scratch))):
            folder = Path(sys.argv[1]) / target
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
