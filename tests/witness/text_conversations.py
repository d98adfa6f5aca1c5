"""Variables for chat templates, by name."""

from typing import Any


def turn(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def call(name: str, arguments: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def text(words: str) -> dict[str, str]:
    return {"type": "text", "text": words}


SYSTEM = turn("system", " Be brief.\n")
USER = turn("user", "How high is the river?")
IMAGE = {"type": "image_url", "image_url": {"url": "river.png"}}
HISTORY = [
    USER,
    turn("assistant", "High.", reasoning_content="\nIt rained.\n"),
    turn("user", "And now?"),
    turn("assistant", "<think>\nStill raining.\n</think>\n\nHigher."),
    turn("user", "Thanks"),
]
ARGUMENTS = {
    "place": 'Zürich "Süd"\n',
    "days": 3,
    "scale": 1.0,
    "tiny": 1e-7,
    "exact": True,
    "unit": None,
    "gates": [1, "two", {"三": False}],
    "items": {},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "level",
            "description": "Reads <b>the</b> gauge & says 'how high' \\ 水位\t\x01",
            "parameters": {
                "type": "object",
                "properties": {
                    "place": {"type": "string"},
                    "gates": {"type": "array", "items": {"type": "integer", "maximum": 2**64 - 1, "minimum": -0.5}},
                },
                "required": ["place"],
            },
        },
    },
    {"type": "function", "function": {"name": "rest", "parameters": {}}},
]
TOOL_ROUND = [
    USER,
    turn("assistant", "Looking.", reasoning_content="Ask.", tool_calls=[call("level", ARGUMENTS), call("rest", {})]),
    turn("tool", "3.2 m"),
    turn("tool", " done\n"),
]


def ask(*messages: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"messages": list(messages), "add_generation_prompt": True, **more}


CONVERSATIONS = {
    "one question": ask(USER),
    "no generation prompt": {"messages": [USER, turn("assistant", "High.")]},
    "system": ask(SYSTEM, USER),
    "empty system": ask(turn("system", ""), USER),
    "thinking off": ask(USER, enable_thinking=False),
    "thinking on": ask(USER, enable_thinking=True),
    "low effort": ask(SYSTEM, USER, reasoning_effort="low"),
    "medium effort": ask(USER, reasoning_effort="medium"),
    "unknown effort": ask(USER, reasoning_effort="heroic"),
    "history": ask(*HISTORY),
    "history kept": ask(*HISTORY, preserve_thinking=True),
    "history dropped": ask(*HISTORY, preserve_thinking=False),
    "ends with reasoning": {"messages": HISTORY[:4]},
    "unicode spaces": ask(turn("user", "\u3000\u00a0\x1f 河水 e\u0301 👍🏽\u200b\u2028\n")),
    "template syntax as text": ask(turn("user", "{{ 1 + 1 }} {% raw %} \\n %s {}")),
    "ordinary added tokens": ask(turn("user", "What does <think> mean?")),
    "text parts": ask(turn("user", [text("How "), text("high?")])),
    "images": ask(turn("user", [IMAGE, text("and"), IMAGE, {"type": "video", "video": "v"}]), add_vision_id=True),
    "image in system": ask(turn("system", [IMAGE]), USER),
    "unknown part": ask(turn("user", [{"type": "audio"}])),
    "number as content": ask(turn("user", 5)),
    "no content": ask({"role": "user"}),
    "tools": ask(USER, tools=TOOLS),
    "empty tools": ask(USER, tools=[]),
    "tool round": ask(SYSTEM, *TOOL_ROUND, tools=TOOLS[1:]),
    "after a tool round": ask(*TOOL_ROUND, turn("assistant", "3.2 m."), turn("user", "Good")),
    "call without text": ask(USER, turn("assistant", None, tool_calls=[{"name": "rest", "arguments": {"a": "b"}}])),
    "arguments as a string": ask(USER, turn("assistant", "", tool_calls=[call("level", '{"place": "x"}')])),
    "result as a user turn": ask(*HISTORY[:2], turn("user", "<tool_response>\n3\n</tool_response>")),
    "tool first": ask(turn("tool", "3"), USER),
    "late system": ask(USER, SYSTEM),
    "unknown role": ask(turn("developer", "Be brief."), USER),
    "no user": ask(SYSTEM),
}
