from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from tests.support.command import Sluice
from tests.support.loopback_hub import LoopbackHub
from tests.support.scripted_models import write_speaker
from tests.support.server import Server
from tests.support.tiny_towers import write_hugging_face


@pytest.fixture
def hub() -> Iterator[LoopbackHub]:
    running = LoopbackHub()
    yield running
    running.close()


@pytest.fixture
def online(sluice: Sluice, hub: LoopbackHub) -> Sluice:
    """Reaches the loopback hub, and nothing else."""
    return sluice.with_environment(HF_HUB_OFFLINE=0, HF_ENDPOINT=hub.url, no_proxy="*")


@pytest.fixture(scope="session")
def demo_server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Greedy, and shared by the tests of a worker."""
    with Server(Sluice(binary, tmp_path_factory.mktemp("server")), "demo", "--temperature", 0) as server:
        yield server


@pytest.fixture
def serve(sluice: Sluice) -> Iterator[Callable[..., Server]]:
    """Starts servers of the test's own: serve(MODEL, OPTION...)."""
    with ExitStack() as servers:
        yield lambda model, *options: servers.enter_context(Server(sluice, model, *options))


@pytest.fixture
def speaker(serve: Callable[..., Server], tmp_path: Path) -> Callable[..., Server]:
    """Serves a model that always says the same: speaker(FRAGMENTS, OPTION..., template=..., end=...)."""
    numbers = count()

    def start(fragments: Sequence[str | bytes], *options: object, **script: Any) -> Server:
        return serve(write_speaker(tmp_path / f"speaker-{next(numbers)}", fragments, **script), *options)

    return start


@pytest.fixture(scope="session")
def seeing(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A checkpoint with a vision tower. Tests must not change it."""
    return write_hugging_face(tmp_path_factory.mktemp("seeing") / "seeing")


@pytest.fixture(scope="session")
def seeing_server(binary: Path, seeing: Path) -> Iterator[Server]:
    """Greedy, and shared by the tests of a worker."""
    with Server(Sluice(binary, seeing.parent), seeing, "--temperature", 0) as server:
        yield server
