"""`pack`, and what happens when a packed model is damaged."""

import json
import shutil

import pytest

from tests.support import seeded
from tests.support.edits import cut_end, edit_json, file_contents, replace_tensor
from tests.support.paths import DEMO_CHECKPOINT

WEIGHT_FILES = ["dense.bin", "experts.bin"]
IDS = seeded.token_ids("reaches every expert", 200, 320)


@pytest.fixture
def packed(sluice, checkpoint, tmp_path):
    sluice.run("pack", checkpoint("mlx-4bit"), "packed")
    return tmp_path / "packed"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_output_is_deterministic(sluice, checkpoint, packed, tmp_path):
    sluice.with_environment(SLUICE_ISA="scalar").run("pack", checkpoint("mlx-4bit"), "again")
    first, second = file_contents(packed), file_contents(tmp_path / "again")
    assert {"sluice.json", "config.json", *WEIGHT_FILES} <= first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []


def test_packed_model_needs_nothing_from_its_source(sluice, engine, tmp_path):
    source = shutil.copytree(DEMO_CHECKPOINT, tmp_path / "source")
    question = ("--chat", "--prompt", "Hello! Who are you?", "--temperature", 0, "--tokens", 20)
    expected = engine.json("generate", source, *question)["ids"]
    sluice.run("pack", source, "packed")
    shutil.rmtree(source)
    assert engine.json("generate", (tmp_path / "packed").rename(tmp_path / "moved é"), *question)["ids"] == expected


def test_out_may_end_with_a_slash(sluice, checkpoint, tmp_path):
    sluice.run("pack", checkpoint("qwen3"), "packed/")
    assert (tmp_path / "packed" / "sluice.json").is_file()


def test_dry_run_reports_and_writes_nothing(sluice, checkpoint, tmp_path):
    output = sluice.run("pack", checkpoint("mlx-4bit"), "packed", "--dry-run")
    assert output.stdout or output.stderr
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("out", ["taken", "taken/file", "taken/file/below"])
def test_dry_run_refuses_what_the_real_run_refuses(sluice, checkpoint, tmp_path, out):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/file").write_text("mine")
    command = ("pack", checkpoint("mlx-4bit"), out)
    assert out in (message := sluice.error(*command, "--dry-run"))
    assert sluice.error(*command) == message


def test_existing_out_is_refused_and_left_alone(sluice, checkpoint, tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious" / "notes.txt").write_bytes(b"keep me")
    assert "precious" in sluice.error("pack", checkpoint("mlx-4bit"), "precious")
    assert file_contents(tmp_path / "precious") == {"notes.txt": b"keep me"}


def test_bad_source_leaves_nothing_behind(sluice, checkpoint_copy, tmp_path):
    source, last_expert = checkpoint_copy("qwen3_moe"), "model.layers.1.mlp.experts.7.down_proj.weight"
    replace_tensor(source / "model.safetensors", last_expert, None)
    assert "experts.7.down_proj" in sluice.error("pack", source, "packed")
    assert names_in(tmp_path) == [source.name]


def test_failed_write_leaves_nothing_behind(sluice, checkpoint, tmp_path):
    small_files_only = ["bash", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "bash"]
    output = sluice.attempt("pack", checkpoint("mlx-4bit"), "packed", launcher=small_files_only)
    assert output.status == 1
    assert ".bin" in output.stderr
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("file", WEIGHT_FILES)
@pytest.mark.parametrize("cache", [(), ("--expert-cache", "64K")], ids=["resident", "streamed"])
def test_flipped_byte_is_reported(engine, packed, file, cache):
    content = bytearray((packed / file).read_bytes())
    not_padding = next(index for index in range(len(content) // 2, len(content)) if content[index])
    content[not_padding] ^= 0x10
    (packed / file).write_bytes(content)
    assert file in engine.error("score", packed, "--ids", engine.ids_file(IDS), *cache)


@pytest.mark.parametrize("file", [*WEIGHT_FILES, "sluice.json"])
def test_truncated_file_is_named(engine, packed, file):
    cut_end(packed / file, (packed / file).stat().st_size // 2)
    assert file in engine.error("score", packed, "--ids", engine.ids_file(IDS))


@pytest.mark.parametrize("file", WEIGHT_FILES)
def test_missing_file_is_named(engine, packed, file):
    (packed / file).unlink()
    assert file in engine.error("score", packed, "--ids", engine.ids_file(IDS))


def test_later_format_version_is_refused(sluice, packed):
    edit_json(packed / "sluice.json", version=json.loads((packed / "sluice.json").read_text())["version"] + 1)
    assert "version" in sluice.error("info", packed).replace(str(packed), "")
