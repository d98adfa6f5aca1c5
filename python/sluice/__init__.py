"""Runs large Qwen mixture-of-experts models in a few GB of memory."""

import atexit
import base64
import ctypes
import json
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar, overload

from sluice._handle import Handle
from sluice._library import Error, Status, check, library
from sluice._reply import Answer, Event, Reply, result_of

__all__ = ["Answer", "Error", "Event", "Model", "Ranked", "Reply", "Status", "version"]

_Item = TypeVar("_Item")
_Messages = str | Sequence[Mapping[str, Any]]
# A misspelt keyword is an error.
_STRICT = {"refuse_unknown_fields": True}
# Few enough to be within the limits of one request, whatever the model.
_TEXTS_AT_ONCE = 256


def version() -> str:
    return library().sluice_version().decode()


@dataclass(frozen=True)
class Ranked:
    index: int  # Among the documents that were given.
    score: float
    document: str


class Model:
    """Threads may share one. `memory` limits the whole process's peak. A size is a number of bytes, or like "4G"."""

    def __init__(self, name: str | os.PathLike[str], **options: Any) -> None:
        """The options are those of `sluice serve` that concern the model, such as `memory` and `max_context`."""
        pointer = ctypes.c_void_p()
        check(library().sluice_load(os.fsencode(name), 0, _encode(options), pointer))
        self._handle = Handle(pointer, library().sluice_model_free, "model")
        _open_models.add(self)

    def chat(self, messages: _Messages, **options: Any) -> Reply:
        """A string is one message of the user. The options are the fields of /v1/chat/completions."""
        history = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(map(dict, messages))
        reply = ctypes.c_void_p()
        with self._handle.use() as model:
            check(library().sluice_chat(model, None, 0, _encode(options | _STRICT | {"messages": history}), reply))
        return Reply(self, reply)

    def generate(self, prompt: str | Sequence[int], **options: Any) -> Reply:
        """Continues text or token ids without the chat template. The options are the fields of /v1/completions."""
        body = options | _STRICT | {"prompt": prompt if isinstance(prompt, str) else list(prompt)}
        reply = ctypes.c_void_p()
        with self._handle.use() as model:
            check(library().sluice_generate(model, None, _encode(body), reply))
        return Reply(self, reply)

    def chat_batch(self, conversations: Iterable[_Messages], **options: Any) -> list[Answer]:
        """Answers any number of conversations, several at a time, and returns the answers in their order."""
        return self._batch(_items(conversations, "conversations"), lambda messages: self.chat(messages, **options))

    def generate_batch(self, prompts: Iterable[str | Sequence[int]], **options: Any) -> list[Answer]:
        """The same for prompts without the chat template."""
        return self._batch(_items(prompts, "prompts"), lambda prompt: self.generate(prompt, **options))

    @overload
    def embed(self, texts: Iterable[str], *, encoding_format: Literal["base64"], **options: Any) -> list[str]: ...
    @overload
    def embed(
        self, texts: Iterable[str], *, encoding_format: Literal["float"] = "float", **options: Any
    ) -> list[list[float]]: ...
    def embed(self, texts: Iterable[str], *, encoding_format: str = "float", **options: Any) -> list[Any]:
        """A vector for each of any number of texts. The options are the fields of /v1/embeddings."""
        if encoding_format not in ("float", "base64"):
            raise Error('encoding_format must be "float" or "base64"', Status.INVALID)
        listed = list(_items(texts, "texts"))
        encoded: list[str] = []
        for first in range(0, len(listed), _TEXTS_AT_ONCE):
            body = options | _STRICT | {"input": listed[first : first + _TEXTS_AT_ONCE], "encoding_format": "base64"}
            reply = ctypes.c_void_p()
            try:
                with self._handle.use() as model:
                    check(library().sluice_embed(model, None, 0, _encode(body), reply))
            except Error as error:
                if first == 0:
                    raise
                raise Error(f"counting from text {first}: {error}", error.status) from None
            encoded += [item["embedding"] for item in result_of(self, reply)["data"]]
        if encoding_format == "base64":
            return encoded
        return [memoryview(base64.b64decode(vector)).cast("f").tolist() for vector in encoded]

    def rerank(self, query: str, documents: Iterable[str], **options: Any) -> list[Ranked]:
        """The most relevant first. The options are the fields of /v1/rerank."""
        listed = list(_items(documents, "documents"))
        body = options | _STRICT | {"query": query, "documents": listed}
        reply = ctypes.c_void_p()
        with self._handle.use() as model:
            check(library().sluice_rerank(model, None, None, 0, _encode(body), reply))
        results = result_of(self, reply)["results"]
        return [Ranked(item["index"], item["relevance_score"], listed[item["index"]]) for item in results]

    def tokenize(self, text: str, *, parse_special: bool = True) -> list[int]:
        data, ids, count = text.encode(), ctypes.c_void_p(), ctypes.c_size_t()
        with self._handle.use() as model:
            check(library().sluice_tokenize(model, data, len(data), parse_special, ids, count))
        return memoryview(_take(ids, count.value * ctypes.sizeof(ctypes.c_int32))).cast("i").tolist()

    def detokenize(self, ids: Sequence[int]) -> str:
        array, text, size = (ctypes.c_int32 * len(ids))(*ids), ctypes.c_void_p(), ctypes.c_size_t()
        if list(array) != list(ids):
            raise Error("a token id does not fit in 32 bits", Status.INVALID)
        with self._handle.use() as model:
            check(library().sluice_detokenize(model, array, len(ids), text, size))
        return _take(text, size.value).decode(errors="replace")

    def statistics(self) -> dict[str, Any]:
        text = ctypes.c_void_p()
        with self._handle.use() as model:
            check(library().sluice_statistics(model, text))
        return json.loads(_take(text))

    def close(self) -> None:
        """Ends the replies under way."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batch(self, items: Iterable[_Item], start: Callable[[_Item], Reply]) -> list[Answer]:
        # Twice what runs together, so that one long answer does not leave the other places empty.
        at_once = 2 * self.statistics()["model"]["parallel"]
        answers: list[Answer] = []
        running: deque[Reply] = deque()
        try:
            for item in items:
                while True:
                    if len(running) < at_once:
                        try:
                            running.append(start(item))
                            break
                        except Error as error:
                            if error.status != Status.BUSY or not running:
                                raise
                    answers.append(running[0].wait())
                    running.popleft()
            return answers + [reply.wait() for reply in running]
        finally:
            for reply in running:
                reply.cancel()


_open_models: "weakref.WeakSet[Model]" = weakref.WeakSet()


@atexit.register
def _close_models() -> None:
    for model in list(_open_models):
        model.close()


def _items(items: Iterable[_Item], name: str) -> Iterable[_Item]:
    if isinstance(items, str):  # It would pass for a list of its characters.
        raise Error(f"{name} must be a list, not one string", Status.INVALID)
    return items


def _encode(options: Mapping[str, Any]) -> bytes:
    return json.dumps(options).encode()


def _take(pointer: ctypes.c_void_p, size: int = -1) -> bytes:
    try:
        return ctypes.string_at(pointer, size)
    finally:
        library().sluice_free(pointer)
