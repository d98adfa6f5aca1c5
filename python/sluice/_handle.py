import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sluice._library import Error, Status


class Handle:
    """A pointer that is freed once it is closed or forgotten, but never while a thread is using it."""

    def __init__(self, pointer: ctypes.c_void_p, free: Callable[[ctypes.c_void_p], None], name: str) -> None:
        self._pointer = pointer
        self._name = name
        self._free = free
        self._lock = threading.Lock()
        self._users = 0
        self._closed = False
        # The library's threads do not exist in a forked child, where waiting for them would never end.
        self._process = os.getpid()

    @contextmanager
    def use(self) -> Iterator[ctypes.c_void_p]:
        if os.getpid() != self._process:
            raise Error(
                f"the {self._name} belongs to the parent process; load the model after fork()", Status.CANCELLED
            )
        with self._lock:
            if self._closed:
                raise Error(f"the {self._name} is closed", Status.CANCELLED)
            self._users += 1
        try:
            yield self._pointer
        finally:
            with self._lock:
                self._users -= 1
            self._free_if_unused()

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
        self._free_if_unused()

    def __del__(self) -> None:
        self.close()

    def _free_if_unused(self) -> None:
        with self._lock:
            if not self._closed or self._users > 0:
                return
            # Freeing the null pointer does nothing.
            pointer, self._pointer = self._pointer, ctypes.c_void_p()
        self._free(pointer)
