"""Runs `sluice serve` on a free loopback port, and speaks plain HTTP to it."""

import http.client
import json
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from signal import SIGTERM
from typing import Any, Self

from tests.support.command import Sluice

HANG_SECONDS = 120


@dataclass(frozen=True)
class Response:
    status: int
    headers: Message
    text: str

    @classmethod
    def of(cls, response: http.client.HTTPResponse) -> Self:
        # Strict decoding makes every test a check that responses are valid UTF-8.
        return cls(response.status, response.headers, response.read().decode())

    def json(self) -> Any:
        return json.loads(self.text)

    def lines(self) -> list[Any]:
        """Of one JSON value a line."""
        assert self.text.endswith("\n")
        return [json.loads(line) for line in self.text.split("\n")[:-1]]

    def events(self) -> list[tuple[str, Any]]:
        """The name, or "", and the data of each server-sent event. All data but "[DONE]" is JSON."""
        assert self.headers.get_content_type() == "text/event-stream", self.text
        assert self.text.endswith("\n\n")
        blocks = [dict(line.split(": ", 1) for line in block.split("\n")) for block in self.text.split("\n\n")[:-1]]
        return [(b.get("event", ""), b["data"] if b["data"] == "[DONE]" else json.loads(b["data"])) for b in blocks]


class Server:
    """Leaving its `with` block checks that SIGTERM ends it cleanly."""

    def __init__(self, sluice: Sluice, model: Path | str | None, *options: object) -> None:
        defaults = {"--port": 0, "--threads": 1, "--device": "cpu"}
        unset = [part for pair in defaults.items() if pair[0] not in (*options, *sluice.options) for part in pair]
        environment = sluice.environment()
        if "SLUICE_API_KEY" not in dict(sluice.variables):
            environment.pop("SLUICE_API_KEY", None)
        with tempfile.NamedTemporaryFile(dir=sluice.folder, prefix="serve-", suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            command = sluice.command_line("serve", *([model] if model else []), *options, *unset)
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, cwd=sluice.folder, env=environment, text=True
            )
        assert self.process.stdout
        watchdog = threading.Timer(HANG_SECONDS, self.process.kill)
        watchdog.start()
        with self.process.stdout as output:
            ready = re.fullmatch(r"Ready: .* at (http://127\.0\.0\.1:(\d+))\n", output.readline())
        watchdog.cancel()
        assert ready, f"status {self.stop()}\n{self.log()}"
        self.ready_line, self.url, self.port = ready[0].rstrip(), ready[1], int(ready[2])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.returncode is None:  # Otherwise the test has ended it.
            assert self.stop() == 0, self.log()

    def stop(self, signal: int = SIGTERM) -> int:
        """Returns the exit status."""
        self.process.send_signal(signal)
        try:
            return self.process.wait(HANG_SECONDS)
        finally:
            self.process.kill()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), HANG_SECONDS)

    def send(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> http.client.HTTPConnection:
        """Leaves the response to the caller. A body that is not bytes is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_SECONDS)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, data, headers or {})
        return connection

    def request(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Response:
        with closing(self.send(method, path, body, headers)) as connection:
            return Response.of(connection.getresponse())

    def get(self, path: str, headers: dict[str, str] | None = None) -> Response:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Response:
        return self.request("POST", path, body, headers)

    def status(self) -> dict[str, Any]:
        return self.get("/status").json()

    def wait_until(self, condition: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        """Returns the first status that meets the condition."""
        deadline = time.monotonic() + HANG_SECONDS
        while not condition(status := self.status()):
            assert time.monotonic() < deadline, status
            time.sleep(0.02)
        return status
