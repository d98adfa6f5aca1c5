"""Answers on their way."""

import asyncio
import ctypes
import json
from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from sluice._handle import Handle
from sluice._library import RawEvent, check, library

_NONE, _REASONING, _TEXT, _DONE = 0, 2, 3, 4
# Between waits, Python gets to handle Ctrl-C.
_WAIT_MS = 50
# An event loop polls, since a thread for each reply would soon use up its executor.
_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Event:
    kind: Literal["reasoning", "text"]
    text: str


@dataclass(frozen=True)
class Answer:
    message: dict[str, Any]  # In OpenAI's shape, ready to be appended to the history.
    finish_reason: Literal["stop", "length", "tool_calls"]
    usage: dict[str, Any]
    logprobs: list[dict[str, Any]]

    @property
    def text(self) -> str:
        return self.message["content"] or ""


class Pending:
    """Any work of the model's. Dropping it cancels it."""

    def __init__(self, model: object, pointer: ctypes.c_void_p) -> None:
        self._model = model  # A model that is forgotten ends its replies.
        self._handle = Handle(pointer, library().sluice_reply_free, "reply")
        self._done: dict[str, Any] | None = None

    def cancel(self) -> None:
        """Any thread may call it. One that is reading gets an Error whose status is CANCELLED."""
        self._handle.close()
        self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _next(self, timeout_ms: int) -> tuple[int, str]:
        raw = RawEvent()
        with self._handle.use() as reply:
            check(library().sluice_next(reply, timeout_ms, raw))
            text = ctypes.string_at(raw.text, raw.size).decode()
        if raw.kind == _DONE:
            self._done = json.loads(text)
            self.cancel()
        return raw.kind, text

    def _result(self) -> dict[str, Any]:
        """Waits for the last event."""
        while self._done is None:
            self._next(_WAIT_MS)
        return self._done


class Reply(Pending):
    """An answer on its way. Iterating streams it, with `for` or `async for`, and dropping it cancels it."""

    def __iter__(self) -> Iterator[Event]:
        while self._done is None:
            if event := _shown(*self._next(_WAIT_MS)):
                yield event

    async def __aiter__(self) -> AsyncIterator[Event]:
        try:
            while self._done is None:
                kind, text = self._next(0)
                if event := _shown(kind, text):
                    yield event
                await asyncio.sleep(_POLL_SECONDS if kind == _NONE else 0)
        except asyncio.CancelledError:
            self.cancel()
            raise

    def wait(self) -> Answer:
        done = self._result()
        return Answer(done["message"], done["finish_reason"], done["usage"], done.get("logprobs", []))

    def __await__(self) -> Generator[Any, None, Answer]:
        """As wait(), without holding up the event loop."""

        async def drain() -> Answer:
            async for _ in self:
                pass
            return self.wait()

        return drain().__await__()


def _shown(kind: int, text: str) -> Event | None:
    return Event("text" if kind == _TEXT else "reasoning", text) if kind in (_REASONING, _TEXT) else None


def result_of(model: object, pointer: ctypes.c_void_p) -> dict[str, Any]:
    """Waits for the last event of work that streams nothing."""
    with Pending(model, pointer) as pending:
        return pending._result()
