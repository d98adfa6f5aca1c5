import fcntl
import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.command import Sluice  # noqa: E402
from tests.support.paths import BINARY  # noqa: E402
from tests.support.tiny_cases import BULKY, CASES  # noqa: E402
from tests.support.tiny_models import write_checkpoint  # noqa: E402

# Vulkan is tested only on request, and then a test fails without it.
DEVICES = ["cpu", "cuda", *(["vulkan"] if os.environ.get("SLUICE_TEST_VULKAN") else [])]


def pytest_configure() -> None:
    # Or each test that names no device would time this machine's GPU first.
    if "vulkan" not in DEVICES:
        os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = "/none"
    # `nohup` and `&` ignore these, which programs under test would inherit. They do not inherit a handler.
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def binary() -> Path:
    if not BINARY.is_file():
        pytest.fail(f"{BINARY} does not exist: run `make`, or set SLUICE_BINARY", pytrace=False)
    return BINARY


@pytest.fixture(scope="session", params=DEVICES)
def device(request: pytest.FixtureRequest, binary: Path, checkpoint: Callable[[str], Path]) -> str:
    if request.param == "cuda":
        model = checkpoint("qwen3")
        probe = Sluice(binary, model.parent).on("cuda").attempt("info", model)
        if probe.status != 0:
            # A crash is no reason to skip.
            verdict = pytest.skip if probe.status == 1 else pytest.fail
            verdict(f"`sluice info --device cuda` failed with status {probe.status}: {probe.stderr.strip()}")
    return request.param


@pytest.fixture
def sluice(binary: Path, tmp_path: Path) -> Sluice:
    """For commands that compute nothing."""
    return Sluice(binary, tmp_path)


@pytest.fixture
def engine(sluice: Sluice, device: str) -> Sluice:
    """For commands that run a model: the test runs once on each device."""
    return sluice.on(device)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """The folder of a tiny case or of "bulky", written once for all workers. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    store = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "checkpoints"
    store.mkdir(exist_ok=True)

    def folder_of(name: str) -> Path:
        with (store / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (store / name / "config.json").exists():
                write_checkpoint(BULKY if name == "bulky" else CASES[name], store / name)
        return store / name

    return folder_of


@pytest.fixture
def checkpoint_copy(checkpoint: Callable[[str], Path], tmp_path: Path) -> Callable[[str], Path]:
    return lambda name: shutil.copytree(checkpoint(name), tmp_path / "copy")
