"""Puts models in the store, as a pull would have."""

from pathlib import Path

from tests.support.command import Sluice
from tests.support.scripted_models import write_speaker


def store(sluice: Sluice, name: str, source: Path) -> Path:
    path = sluice.folder / "home/models" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    sluice.run("pack", source, path)
    return path


def store_speaker(sluice: Sluice, name: str, text: str) -> Path:
    """A model that always answers with `text`."""
    return store(sluice, name, write_speaker(sluice.folder / "sources" / name, ["</think>", text]))
