"""Asks a server for chat completions, through the official SDK or as plain JSON."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPResponse
from typing import Any

import openai

from tests.support.server import HANG_SECONDS, Response, Server

CHAT = "/v1/chat/completions"


def sdk(server: Server, key: str = "none") -> openai.OpenAI:
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=HANG_SECONDS, http_client=direct
    )


def user(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


def tool(name: str, description: str = "", /, **properties: object) -> Any:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def ask(server: Server, text: str = "Hi", **fields: object) -> Any:
    response = server.post(CHAT, {"messages": user(text)} | fields)
    assert response.status == 200, response.text
    return response.json()


def chunks_of(response: Response) -> list[Any]:
    events = response.events()
    assert events[-1] == ("", "[DONE]")
    return [data for _, data in events[:-1]]


def ask_chunks(server: Server, text: str = "Hi", **fields: object) -> list[Any]:
    return chunks_of(server.post(CHAT, {"messages": user(text), "stream": True} | fields))


@contextmanager
def open_stream(server: Server, text: str = "Hi", **fields: object) -> Iterator[HTTPResponse]:
    """The client leaves with the block."""
    request = {"messages": user(text), "stream": True} | fields
    with closing(server.send("POST", CHAT, request)) as connection, connection.getresponse() as response:
        assert response.status == 200
        yield response


def error_of(response: Response, status: int) -> Any:
    assert response.status == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error
