"""The files that `sluice chat` keeps."""

import json
from pathlib import Path

from tests.support.command import Sluice


def chats_folder(sluice: Sluice) -> Path:
    return sluice.folder / "home" / "chats"


def chat_files(sluice: Sluice) -> list[Path]:
    """Oldest first."""
    return sorted(chats_folder(sluice).glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns)


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def saved_texts(sluice: Sluice, role: str) -> list[str]:
    """Of all chats."""
    return [line["content"] for path in chat_files(sluice) for line in read_lines(path) if line.get("role") == role]
