"""What the tests of the agents' APIs have a scripted model say."""

THOUGHTS = ["Let me", " see.", "\n", "</think>", "\n\n"]
CODE_WORD = "zorblat-4721"
QUESTION = "Read probe.txt and tell me the code word."
PATH_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
# With its last fragment repeated, the value of `line` never ends, and a value that is no string is held back till then.
SILENT_CALL = ["<tool_call>", "\n<function=write>\n<parameter=line>\n", "1"]


def call(name: str, **parameters: list[str]) -> list[str]:
    """The fragments of a call in Qwen's XML, with each value in the given pieces."""
    body = [
        part for key, pieces in parameters.items() for part in (f"<parameter={key}>\n", *pieces, "\n</parameter>\n")
    ]
    return ["<tool_call>", f"\n<function={name}>\n", *body, "</function>\n", "</tool_call>"]
