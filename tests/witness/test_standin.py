"""Four layers of the 35B's real geometry, with seeded weights, against transformers' logits in ../shared."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from bench.standin.geometry import geometry_of
from bench.standin.write import write_standin
from tests.support.paths import SHARED, needs_shared

pytestmark = needs_shared


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    if existing := os.environ.get("SLUICE_STANDIN"):
        yield Path(existing).resolve()
        return
    out = tmp_path_factory.mktemp("standin") / "35b"
    write_standin(geometry_of("35b", layers=4), out)
    yield out
    shutil.rmtree(out)  # 2.4 GB, which pytest would keep after a failure.


@pytest.fixture(scope="module")
def reference():
    with np.load(SHARED / "data" / "standin" / "35b-4-layers.npz") as data:
        return dict(data)


def position_error(row, reference):
    """The rms difference over the ids that both top-20 lists hold."""
    position = row["position"]
    shared_ids, theirs, ours = np.intersect1d(reference["top_ids"][position], row["top_ids"], return_indices=True)
    differences = reference["top_logits"][position][theirs] - np.float32(row["top_logits"])[ours]
    return np.sqrt(np.mean(differences**2)) if len(shared_ids) >= 5 else np.inf


@pytest.mark.parametrize(("length", "options"), [(1536, ()), (512, ("--prefill", 1))], ids=["prompt", "decode"])
def test_logits_match_transformers(engine, standin, reference, length, options):
    """Near-ties in the routers flip at some positions, so the median is judged. A wrong RoPE base gives 0.047."""
    rows = engine.score(standin, reference["ids"][:length], "--top", 20, *options).positions
    median_error = np.median([position_error(row, reference) for row in rows])
    agreement = np.mean([row["top_ids"][0] for row in rows] == reference["top_ids"][:length, 0])
    print(f"median error {median_error:.4f}, top-1 agreement {agreement:.3f}")
    assert median_error <= 0.015
    assert agreement >= 0.97


def test_smallest_budget_holds_and_changes_no_bit(engine, standin, reference):
    ids = engine.ids_file(reference["ids"][:200])
    arguments = ("score", standin, "--ids", ids, "--prefill", 180, "--top", 20, "--json")
    budget = engine.smallest_budget("--memory", *arguments)
    output, peak = engine.run_measured(*arguments, "--memory", f"{budget // 1024}K")
    assert peak <= budget
    assert output.stdout.splitlines() == engine.run(*arguments).stdout.splitlines()
