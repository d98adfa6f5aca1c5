"""The stand-ins and `python -m bench.measure`, on the tiny geometries."""

import hashlib
import json
import subprocess
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest

from bench.measure.engines import DECODE, PREFILL, read_llama_bench, read_sweep_bench
from bench.measure.tables import LAYOUTS, table_lines
from bench.standin import mixes
from bench.standin.geometry import GEOMETRIES, geometry_of
from bench.standin.qwen3_5 import Qwen35
from bench.standin.tensors import bf16, random_matrix, seeded
from bench.standin.write import write_standin
from tests.support.paths import ROOT

IDS = range(300, 324)


def tensor_named(geometry, name):
    return next(tensor for shard in Qwen35(geometry).shards() for tensor in shard if tensor.name == name)


def logits(sluice, model):
    return sluice.on("cpu").score(model, IDS, "--top", GEOMETRIES["tiny"].vocabulary).logits()


def typical_difference(a, b):
    return np.median(np.std(a - b, axis=1)) / a.std()


def run_tool(sluice, module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = sluice.with_environment(CUDA_VISIBLE_DEVICES="").environment()
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_weights_stay_those_that_the_published_figures_used():
    pieces = list(tensor_named(geometry_of("35b", 4), "model.layers.1.linear_attn.out_proj").pieces())
    codes, scales = b"".join(rows.codes.data for rows in pieces), b"".join(bf16(rows.scales).data for rows in pieces)
    assert hashlib.sha256(codes).hexdigest().startswith("8ebbe61a3f3304d3")
    assert hashlib.sha256(scales).hexdigest().startswith("51949d84d3d0de79")


def test_gguf_and_mlx_hold_the_same_model(sluice, tmp_path):
    write_standin(GEOMETRIES["tiny"], tmp_path / "mlx")
    write_standin(GEOMETRIES["tiny"], tmp_path / "tiny.gguf", "Q4_0")
    stored = next(t for t in gguf.GGUFReader(tmp_path / "tiny.gguf").tensors if t.name == "blk.2.ffn_down_exps.weight")
    source = tensor_named(GEOMETRIES["tiny"], "model.layers.2.mlp.switch_mlp.down_proj")
    expected = np.concatenate([rows.values() for rows in source.pieces()]).reshape(source.shape)
    assert np.array_equal(gguf.dequantize(stored.data, stored.tensor_type), expected)
    assert typical_difference(logits(sluice, tmp_path / "mlx"), logits(sluice, tmp_path / "tiny.gguf")) < 0.02


@pytest.mark.parametrize("name", ["Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ2_XS", "IQ3_XXS", "IQ3_S", "IQ4_XS"])
def test_random_blocks_keep_the_size_of_each_row(name):
    kind, gains = getattr(mixes, name), np.float32([0, 0.2, 1.7])
    assert kind.id == gguf.GGMLQuantizationType[name]
    (rows,) = random_matrix("rows", len(gains), 1 << 16, gain=gains * 16).pieces()
    blocks = mixes.random_blocks(rows, kind, seeded(name)).view(np.uint8).reshape(len(gains), -1)
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
    assert np.sqrt((values**2).mean(axis=1)) == pytest.approx(gains / 16, rel=0.08)


def test_qwen4_routes_like_qwen3_6_at_either_width_of_its_gates(sluice, tmp_path):
    narrow = GEOMETRIES["qwen4-tiny"]
    geometries = {"3.6": GEOMETRIES["tiny"], "4": narrow}
    geometries["wide"] = replace(narrow, qwen4=replace(narrow.qwen4, gate_bits=16))
    for name, geometry in geometries.items():
        write_standin(geometry, tmp_path / name)
    options = ("--prompt-tokens", 8, "--tokens", 64, "--expert-cache", "8M", "--threads", 1)
    old, new = (sluice.on("cpu").json("bench", tmp_path / name, *options)["expert_hit_rate"] for name in ("3.6", "4"))
    assert 0.5 < old < 0.9  # The cache holds under a third of the experts.
    assert new == pytest.approx(old, abs=0.08)
    info = sluice.on("cpu").json("info", tmp_path / "wide")
    assert sum(info["table_bytes_by_type"].values()) == pytest.approx(narrow.qwen4.table_bytes, rel=0.05)
    assert "bf16" in info["dense_bytes_by_type"]
    assert typical_difference(logits(sluice, tmp_path / "4"), logits(sluice, tmp_path / "wide")) < 0.02


def test_a_standin_never_replaces_a_file(sluice, tmp_path):
    (tmp_path / "mine").write_text("mine")
    done = run_tool(sluice, "bench.standin", "gguf", tmp_path / "mine", "--geometry", "tiny")
    assert (done.returncode, (tmp_path / "mine").read_text()) == (1, "mine")
    assert "exists already" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it measures only Linux")
def test_measure_reports_what_ran_and_keeps_earlier_sections(sluice, tmp_path):
    options = ["--sluice", sluice.binary, "--models", tmp_path / "models", "--out", tmp_path / "out"]
    options += ["--geometry", "tiny", "--runs", 1, "--cores", 1, "--budgets", 1e6]
    for section in ("cpu", "cuda"):
        done = run_tool(sluice, "bench.measure", *options, "--sections", section)
        assert done.returncode == 0, done.stderr
    tables = json.loads((tmp_path / "out/figures.json").read_text())["tables"]
    too_large, resident, _ = tables["cpu"]["rows"]
    (run,) = resident["results"][0]["runs"]
    assert (run["prompt_tokens"], run["generated_tokens"], run["expert_hit_rate"]) == (1024, 128, 1)
    assert "1 thread" in run["device_name"]
    assert "of memory is available" in too_large["skipped"]
    assert ["skipped" in row for row in tables["cuda"]["rows"]] == 4 * [True]
    text = (tmp_path / "out/tables.md").read_text()
    cells = next(line for line in text.splitlines() if line.startswith("| resident")).replace(",", "").split("|")
    assert [float(cell) for cell in cells[2:4]] == pytest.approx([run[DECODE], run[PREFILL]], abs=0.51)
    assert "all on the card: skipped" in text
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["tiny-4-layers"]


def row_of(label, gib, *results):
    named = [{"name": name, "runs": runs} for name, runs in results]
    return {"label": label, "memory_gib": gib, "resident": gib is None, "warm": False, "results": named}


def last_lines(section, rows, layers=40):
    table = {"geometry": "35b", "layers": layers, "threads": 8, "runs": 1, "disk_bytes_per_second": [], "rows": rows}
    return list(table_lines(LAYOUTS[section], table))[-len(rows) :]


def test_the_limit_is_the_lower_of_the_resident_speed_and_the_disks():
    def row(label, gib, speed):
        times = {"dense": 0.02, "experts": 0.01, "waiting_for_disk": 0.004, "handling_reads": 0.002}
        run = {DECODE: speed, PREFILL: 1234.4, "generated_tokens": 10, "disk_bytes_per_second": 3.52e9}
        return row_of(label, gib, ("Sluice", [run | {"decode": {"seconds_per_token": times, "disk_bytes_read": 5e8}}]))

    rows = [row("4 GiB", 4, 15), row("12 GiB", 12, 24), row("resident", None, 40)]
    assert last_lines("cpu", rows) == [
        "| 4 GiB | 15.0 | 1,234 | 75% | 30 | 4 | 2 | 50 |",
        "| 12 GiB | 24.0 | 1,234 | 60% | 30 | 4 | 2 | 50 |",
        "| resident | 40.0 | 1,234 |  | 30 | 4 | 2 | 50 |",
    ]
    assert "%" not in "".join(last_lines("cpu", rows, layers=8))


def test_a_peer_counts_with_its_best_median_in_each_column():
    def runs(*speeds):
        return [read_sweep_bench(f'a log line\n{{"speed_pp": {pp}, "speed_tg": {tg} }}\n') for tg, pp in speeds]

    results = ("ik_llama.cpp", runs((1, 30), (9, 31), (2, 35))), ("ik_llama.cpp", runs((3, 20), (3, 50), (4, 21)))
    assert last_lines("peer", [row_of("4 GiB", 4, *results)]) == ["| 4 GiB |  | 3.0 |  | 31.0 |"]
    figures = read_llama_bench('{"n_gen": 0, "avg_ts": 8000.5}\nlog\n{"n_gen": 128, "avg_ts": 190.5}\n')
    assert (figures[DECODE], figures[PREFILL]) == (190.5, 8000.5)
