"""The files of `make dist`, tried as a user would. `make test-dist` runs these."""

import ssl
import subprocess
from collections.abc import Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.loopback_hub import LoopbackHub
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.tiny_towers import write_hugging_face

pytest.register_assert_rewrite("tests.dist.checks")


class TlsHub(LoopbackHub):
    def __init__(self, folder: Path) -> None:
        self.certificate, key = folder / "hub.pem", folder / "hub.key"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hub"
        request += " -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2"
        subprocess.run([*request.split(), "-keyout", key, "-out", self.certificate], check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.certificate, key)
        super().__init__()
        self.url, self.cdn_url = (url.replace("http:", "https:") for url in (self.url, self.cdn_url))

    def _start(self, role: str, address: str) -> ThreadingHTTPServer:
        server = super()._start(role, address)

        def accept() -> tuple[ssl.SSLSocket, object]:
            connection, client = server.socket.accept()
            return self.context.wrap_socket(connection, server_side=True), client

        server.get_request = accept
        return server


@pytest.fixture(scope="session")
def hub(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TlsHub]:
    running = TlsHub(tmp_path_factory.mktemp("hub"))
    running.publish("test/demo", DEMO_CHECKPOINT)
    yield running
    running.close()


@pytest.fixture(scope="session")
def seeing(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_hugging_face(tmp_path_factory.mktemp("seeing") / "seeing")
