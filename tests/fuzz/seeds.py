"""Writes valid inputs for the fuzzer to start from: python -m tests.fuzz.seeds FOLDER"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from tests.e2e.test_compressed_requests import zstd
from tests.fuzz.file_seeds import file_seeds
from tests.fuzz.model_seeds import DATA, Seeds, model_seeds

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
# Each with an answer, most of them for what no grammar can enforce.
ANSWERED_SCHEMAS = [
    *(
        ({"type": "string", "format": name}, text)
        for name, text in {
            "date": "2024-02-29",
            "duration": "P1DT2H",
            "uuid4": "0",
            "email": "a@b.c",
            "ipv6": "::1",
            "uri": "a://b/c",
            "regex": "(a|b)+",
            "base64": "YQ==",
            "ipv4network": "10.0.0.0/8",
            "json-string": "[1]",
        }.items()
    ),
    ({"type": "string", "pattern": r"^(?<a>\p{L})(?=\1)\b[^\u00e9-\u{1F600}]*?$"}, "aab"),
    ({"type": "array", "uniqueItems": True, "contains": {"const": 1}, "minContains": 1, "maxContains": 2}, [1, [2]]),
    ({"type": "number", "multipleOf": 0.3, "not": {"const": 3}}, 0.9),
    ({"if": {"required": ["a"]}, "then": {"minProperties": 2}, "else": False}, {"a": 1, "b": 2}),
    ({"patternProperties": {"^a": {"type": "null"}}, "propertyNames": {"maxLength": 2}}, {"ab": None}),
    ({"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": {"maxProperties": 2}}}, {"a": 1, "b": 2}),
]
ANSWERS = [
    '\20<|tool_call|>[{"name": "f", "arguments": {"n": 1}}, {"name": "f", "arguments": {}}]',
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
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "a+"}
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
    {"type": "custom_tool_call", "call_id": "2", "name": "g", "input": "x"},
    {"type": "compaction", "encrypted_content": "sluice-1:So far."},
    {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,SGk="},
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
    "e": {"input": ["a", "b"], "dimensions": 4, "encoding_format": "base64", "truncate": False},
    "i": {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}], "n_indent": 1, "samplers": []},
    "k": {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1, "return_documents": True},
    "t": {"input": "a\n\U0001f600"},
    "c": {"prompt": [[1, 2], [3]], "n": 2, "echo": False, "logprobs": 2, "response_format": {"type": "json_object"}},
    "g": {"prompt": "Hi", "raw": True, "options": {"num_predict": 5}},
    "o": {"messages": HISTORY, "tools": TOOLS, "think": "low", "format": "json", "options": {"num_predict": 5}},
    "r": {
        "input": ITEMS,
        "instructions": "S",
        "tools": [{"type": "function"} | FUNCTION, {"type": "custom", "name": "g", "format": GRAMMAR}],
        "order": "asc",
        "limit": 2,
        "reasoning": {"effort": "low"},
    },
}


def bodies() -> Seeds:
    body = json.dumps({"assets": {"a": {"part": "file"}}, "text": "a" * 99}).encode()
    part = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    yield "body", b"gzip\n\n" + gzip.compress(body[:9], mtime=0) + gzip.compress(body[9:], mtime=0)
    yield "body", b"zstd\n\n" + zstd.compress(body)
    parts = part % (b"request", body) + part % (b"file", b"PNG") + b"--b--\r\n"
    yield "body", b'identity\nmultipart/form-data; boundary="b"\n' + parts


def seeds(scratch: Path) -> Seeds:
    yield from model_seeds(scratch)
    yield from file_seeds()
    yield from bodies()
    yield from (("template", path.read_bytes()) for path in DATA.glob("*/*.jinja"))
    yield from (
        ("template", case["source"].encode()) for case in json.loads((DATA / "text/language.json").read_text())[1:]
    )
    yield from (("schema", json.dumps(schema).encode()) for schema in SCHEMAS)
    for schema, answer in ANSWERED_SCHEMAS:
        # The length chooses between a response's schema and a tool's.
        yield from (("schema", f"{pad}{json.dumps(schema)}\n{json.dumps(answer)}".encode()) for pad in ("", " "))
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
