"""Requests of about a given size, each of a shape that takes much memory for its bytes."""

import json
from collections.abc import Callable

CHAT = "/v1/chat/completions"


def encode(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def chat(content: object = "Hi", **fields: object) -> bytes:
    return encode({"messages": [{"role": "user", "content": content}], "max_tokens": 1} | fields)


def replayed_call(arguments: object) -> bytes:
    call = {"function": {"name": "f", "arguments": encode(arguments).decode()}}
    return chat(messages=[{"content": "Hi"}, {"role": "assistant", "tool_calls": [call]}])


HEAVY_REQUESTS: dict[str, tuple[str, Callable[[int], bytes]]] = {
    "image": (CHAT, lambda size: chat([{"type": "image_url", "image_url": {"url": "A" * size}}])),
    "prose": (CHAT, lambda size: chat("the quick brown fox " * (size // 20))),
    "one word": (CHAT, lambda size: chat("er" * (size // 2))),
    "digits": (CHAT, lambda size: chat("7" * size)),
    "accents": (CHAT, lambda size: chat("e" + "\u0344" * (size // 2))),
    "control tokens": (CHAT, lambda size: chat("<think>" * (size // 7))),
    "bad bytes": (CHAT, lambda size: chat("?" * size).replace(b"?", b"\xff")),
    "empty objects": (CHAT, lambda size: chat(unknown=[{}] * (size // 3))),
    "parts": (CHAT, lambda size: chat([0] * (size // 2))),
    "messages": (CHAT, lambda size: chat(messages=[0] * (size // 2))),
    "calls": (CHAT, lambda size: chat(messages=[{"role": "assistant", "tool_calls": [{}] * (size // 3)}])),
    "arguments": (CHAT, lambda size: replayed_call({"a": [{}] * (size // 3)})),
    "tool schema": (CHAT, lambda size: chat(tools=[{"name": "f", "parameters": {"enum": [{}] * (size // 3)}}])),
    "token ids": ("/v1/completions", lambda size: encode({"prompt": [1] * (size // 2), "max_tokens": 1})),
    "tokenize": ("/tokenize", lambda size: encode({"content": "7" * size})),
}
