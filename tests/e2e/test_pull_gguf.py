"""Choosing among a repository's GGUF files."""

from pathlib import Path

import pytest

pytest.importorskip("gguf")

from tests.support.gguf_files import from_case
from tests.support.tiny_cases import CASES

NAME = "someone/tiny-GGUF"
SINGLE = "tiny-F16.gguf"
FIRST_PART = "BF16/tiny-BF16-00001-of-00002.gguf"


@pytest.fixture
def published(hub, tmp_path):
    folder = tmp_path / "published"
    from_case(CASES["qwen3_5-tied"]).write(folder / SINGLE)
    split = from_case(CASES["qwen3_5_moe"])
    split.write(folder / "BF16/tiny-BF16.gguf", split_max_tensors=len(split.tensors) // 2 + 1)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.gguf")}
    hub.publish(NAME, files | {"mmproj-F16.gguf": b"GGUF", "README.md": b"hello"})
    return folder


@pytest.mark.usefixtures("published")
@pytest.mark.parametrize("choice", ["", ":tiny", ":Q9"])
def test_unclear_choice_lists_the_files(online, hub, choice):
    output = online.attempt("pull", NAME + choice)
    assert output.status == 1
    assert output.stderr.split()[-2:] == [f"{NAME}:{FIRST_PART}", f"{NAME}:{SINGLE}"]
    assert hub.weight_bytes_sent() == 0


@pytest.mark.parametrize(
    ("arguments", "file"),
    [((f"{NAME}:f16",), SINGLE), ((f"{NAME}:BF16",), FIRST_PART), ((NAME, "--file", SINGLE), SINGLE)],
)
def test_chosen_file_is_pulled_found_and_repaired(online, hub, published, arguments, file):
    result = online.json("pull", *arguments)
    assert result["name"] == f"{NAME}:{file}"
    fetched = {request.file for request in hub.weight_requests()}
    assert fetched == {file, file.replace("00001-of", "00002-of")}
    assert hub.weight_bytes_sent() == sum((published / name).stat().st_size for name in fetched)
    online.run("pack", published / file, "packed")
    dense = Path(result["path"]) / "dense.bin"
    expected = (online.folder / "packed/dense.bin").read_bytes()
    assert dense.read_bytes() == expected

    with dense.open("r+b") as damaged:
        damaged.seek(len(expected) // 2)
        damaged.write(b"damage")
    online.run("verify", arguments[0], "--repair")
    assert dense.read_bytes() == expected
    online.run("remove", NAME)
    assert online.json("list")["models"] == []
