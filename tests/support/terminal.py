"""Runs sluice on a pseudo-terminal, and shows its screen as a terminal would."""

import os
import pty
import select
import subprocess
import termios
import time
from collections.abc import Callable

import pyte

from tests.support.command import Sluice

HANG_SECONDS = 120
ROWS, COLUMNS = 80, 100
ENTER, CTRL_C, CTRL_D = "\r", "\x03", "\x04"
UP, LEFT, HOME = "\x1b[A", "\x1b[D", "\x01"
BRACKETED_PASTE = 2004 << 5  # As pyte numbers private modes.


class Screen(pyte.Screen):
    """pyte knows no dim text, so it counts as blinking."""

    def select_graphic_rendition(self, *attributes: int, **options: bool) -> None:
        super().select_graphic_rendition(*(5 if each == 2 else each for each in attributes), **options)


class Terminal:
    def __init__(self, sluice: Sluice, *arguments: object) -> None:
        self._keyboard, self._line = pty.openpty()
        termios.tcsetwinsize(self._line, (ROWS, COLUMNS))
        self._first_modes = termios.tcgetattr(self._line)
        self.screen = Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self.screen)
        inherited = {name: value for name, value in sluice.environment().items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *sluice.command_line(*arguments)],
            stdin=self._line,
            stdout=self._line,
            stderr=self._line,
            cwd=sluice.folder,
            env=inherited | {"TERM": "xterm"} | dict(sluice.variables),
        )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._line)

    @property
    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def style(self, part: str) -> pyte.screens.Char:
        """Of the first letter of `part`, in the last line that has it."""
        row, line = [(row, line) for row, line in enumerate(self.screen.display) if part in line][-1]
        return self.screen.buffer[row][line.index(part)]

    def is_dim(self, part: str) -> bool:
        return self.style(part).blink

    def is_as_found(self) -> bool:
        return termios.tcgetattr(self._line) == self._first_modes and BRACKETED_PASTE not in self.screen.mode

    def type(self, *keys: str) -> None:
        os.write(self._keyboard, "".join(keys).encode())

    def paste(self, text: str) -> None:
        assert BRACKETED_PASTE in self.screen.mode
        self.type("\x1b[200~", text.replace("\n", "\r"), "\x1b[201~")

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while not condition():
            has_ended = self.process.poll() is not None
            if not self._read(0.02):
                assert not has_ended or condition(), f"status {self.process.returncode}\n{self.text}"
            assert time.monotonic() < deadline, self.text

    def wait_for(self, part: str) -> None:
        self.wait_until(lambda: part in self.text)

    def wait_for_prompt(self, prompt: str = "\n>") -> None:
        self.wait_until(lambda: self.text.endswith(prompt))

    def enter(self, *keys: str, until: str = "\n>") -> str:
        """Types a line, waits for the next prompt, and returns what has been added to the screen."""
        before = self.text
        self.type(*keys, ENTER)
        self.wait_until(lambda: self.text != before and self.text.endswith(until))
        return self.text[len(before) :]

    def wait_for_exit(self) -> int:
        self.wait_until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        return self.process.returncode

    def _read(self, seconds: float) -> bool:
        is_ready = bool(select.select([self._keyboard], [], [], seconds)[0])
        if is_ready:
            self._stream.feed(os.read(self._keyboard, 1 << 16))
        return is_ready
