from collections.abc import Iterator

import pytest

from tests.support.command import Sluice
from tests.support.loopback_hub import LoopbackHub


@pytest.fixture
def hub() -> Iterator[LoopbackHub]:
    running = LoopbackHub()
    yield running
    running.close()


@pytest.fixture
def online(sluice: Sluice, hub: LoopbackHub) -> Sluice:
    """Reaches the loopback hub, and nothing else."""
    return sluice.with_environment(HF_HUB_OFFLINE=0, HF_ENDPOINT=hub.url, no_proxy="*")
