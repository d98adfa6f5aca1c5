"""`pull` against the real hub, and the tests' loopback hub against the hub's own client."""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

from tests.support.edits import file_contents
from tests.support.loopback_hub import LoopbackHub

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_pull_from_the_real_hub_matches_the_clients_download(sluice):
    settings = {name: os.environ[name] for name in ("HF_ENDPOINT", "HF_HUB_DOWNLOAD_TIMEOUT") if name in os.environ}
    online = sluice.with_environment(HF_HUB_OFFLINE=0, **settings)
    output, peak = online.run_measured("pull", REPOSITORY, "--json")
    result = json.loads(output.stdout)
    snapshot = Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors", "*.jinja"]))
    assert result["commit"] == snapshot.name
    assert result["downloaded_bytes"] <= sum(path.stat().st_size for path in snapshot.iterdir())
    assert peak < 1 << 30
    sluice.run("pack", snapshot, "packed")
    pulled, packed = file_contents(Path(result["path"])), file_contents(sluice.folder / "packed")
    assert {name for name in packed if pulled[name] != packed[name]} == {"sluice.json", "sluice.spare.json"}

    with (Path(result["path"]) / "dense.bin").open("r+b") as file:
        file.seek(result["bytes"] // 2)
        file.write(b"damage")
    assert online.json("verify", REPOSITORY, "--repair")["downloaded_bytes"] < 4 << 20
    assert sluice.json("verify", REPOSITORY)["intact"]
    answer = sluice.json("generate", REPOSITORY, "--chat", "--prompt", "What is the capital of France?", "--top-k", 1)
    assert "Paris" in answer["text"]


def test_the_hubs_client_understands_the_loopback_hub(sluice, checkpoint, tmp_path):
    hub = LoopbackHub()
    try:
        commit = hub.publish("someone/tiny", checkpoint("mlx-4bit"))
        api = HfApi(endpoint=hub.url, token=False)
        assert sorted(api.list_repo_files("someone/tiny")) == sorted(hub.files("someone/tiny"))
        snapshot = Path(api.snapshot_download("someone/tiny", cache_dir=tmp_path / "hf/hub"))
        assert snapshot.name == commit
        assert file_contents(snapshot) == hub.files("someone/tiny")
        assert sluice.json("verify", "someone/tiny")["checksums"] == len(hub.files("someone/tiny"))
        with pytest.raises(RepositoryNotFoundError):
            api.model_info("someone/absent", revision="main")
        with pytest.raises(RevisionNotFoundError):
            api.model_info("someone/tiny", revision="v9")
        hub.repositories["someone/tiny"].token = "hf_example"
        with pytest.raises(GatedRepoError):
            api.hf_hub_download("someone/tiny", "config.json", cache_dir=tmp_path / "empty")
    finally:
        hub.close()
