"""libsluice's functions, as sluice.h declares them."""

import ctypes
import functools
import os
import sys
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any

NATIVE = Path(__file__).parent / "native"


class Status(IntEnum):
    OK = 0
    INVALID = 1
    TOO_LONG = 2
    BUSY = 3
    CANCELLED = 4
    FAILED = 5


class Error(Exception):
    def __init__(self, message: str, status: Status = Status.FAILED) -> None:
        super().__init__(message)
        self.status = status


class RawEvent(ctypes.Structure):
    _fields_ = (("kind", c_int), ("text", c_void_p), ("size", c_size_t))


OUT = POINTER(c_void_p)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "load": (c_int, c_char_p, c_uint64, c_char_p, OUT),
    "model_free": (None, c_void_p),
    "chat": (c_int, c_void_p, c_void_p, c_size_t, c_char_p, OUT),
    "generate": (c_int, c_void_p, c_char_p, c_char_p, OUT),
    "embed": (c_int, c_void_p, c_void_p, c_size_t, c_char_p, OUT),
    "rerank": (c_int, c_void_p, c_char_p, c_void_p, c_size_t, c_char_p, OUT),
    "next": (c_int, c_void_p, c_int, POINTER(RawEvent)),
    "reply_free": (None, c_void_p),
    "tokenize": (c_int, c_void_p, c_char_p, c_size_t, c_int, OUT, POINTER(c_size_t)),
    "detokenize": (c_int, c_void_p, POINTER(c_int32), c_size_t, OUT, POINTER(c_size_t)),
    "statistics": (c_int, c_void_p, OUT),
    "free": (None, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    name = "libsluice.0.dylib" if sys.platform == "darwin" else "libsluice.so.0"
    bundled = NATIVE / "lib" / name
    try:
        loaded = ctypes.CDLL(os.environ.get("SLUICE_LIBRARY") or (str(bundled) if bundled.exists() else name))
    except OSError as error:
        raise Error(f"cannot load libsluice: {error}; install it, or set SLUICE_LIBRARY to its path") from error
    for short_name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"sluice_{short_name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def check(status: int) -> None:
    if status != Status.OK:
        raise Error(library().sluice_last_error().decode(errors="replace"), Status(status))
