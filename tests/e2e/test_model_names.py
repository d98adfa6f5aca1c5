"""The ways to name a model."""

import shutil

import pytest

from tests.support.command import Sluice

MAIN_COMMIT, OLD_COMMIT = "a" * 40, "b" * 40


@pytest.fixture
def hub_cache(checkpoint, tmp_path):
    """Laid out as the hub's client does: snapshots hold links to blobs, and refs name snapshots."""
    repository = tmp_path / "hf" / "hub" / "models--someone--tiny"
    for ref, commit, name in (("main", MAIN_COMMIT, "qwen3_next"), ("v1", OLD_COMMIT, "qwen3")):
        for folder in ("blobs", "refs", f"snapshots/{commit}"):
            (repository / folder).mkdir(parents=True, exist_ok=True)
        (repository / "refs" / ref).write_text(commit)
        for index, file in enumerate(checkpoint(name).iterdir()):
            shutil.copyfile(file, repository / "blobs" / f"{commit}{index}")
            (repository / "snapshots" / commit / file.name).symlink_to(f"../../blobs/{commit}{index}")
    return repository.parent


@pytest.mark.usefixtures("hub_cache")
@pytest.mark.parametrize(("revision", "name"), [("", "qwen3_next"), ("@v1", "qwen3"), (f"@{OLD_COMMIT}", "qwen3")])
def test_hub_name_is_found_in_the_cache(engine, checkpoint, revision, name):
    assert engine.score("someone/tiny" + revision, [1, 2, 3]) == engine.score(checkpoint(name), [1, 2, 3])


def test_hub_cache_variable_overrides_the_hub_home(sluice, hub_cache, tmp_path):
    moved = sluice.with_environment(HF_HUB_CACHE=hub_cache.rename(tmp_path / "elsewhere"))
    assert moved.json("info", "someone/tiny")["model_type"] == "qwen3_next"


@pytest.mark.usefixtures("hub_cache")
def test_folder_wins_over_a_hub_name(sluice, checkpoint, tmp_path):
    shutil.copytree(checkpoint("llama-tied"), tmp_path / "someone" / "tiny")
    assert sluice.json("info", "someone/tiny")["model_type"] == "llama"


@pytest.mark.usefixtures("hub_cache")
@pytest.mark.parametrize(
    ("model", "named"), [("someone/other", "someone/other"), ("someone/tiny@v9", "v9"), ("./nowhere", "nowhere")]
)
def test_unknown_model_is_named(sluice, model, named):
    assert named in sluice.error("info", model)


def test_demo_is_found_through_a_link_to_the_binary(binary, tmp_path):
    (tmp_path / "link").symlink_to(binary)
    assert Sluice(tmp_path / "link", tmp_path).json("info", "demo")["experts"] > 0
