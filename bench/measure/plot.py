"""Draws speed against memory from figures.json."""

from pathlib import Path

import matplotlib.pyplot as plt

from bench.measure.engines import DECODE, PREFILL
from bench.measure.tables import Record, speed_of


def draw(table: Record, path: Path) -> None:
    rows = [row for row in table["rows"] if row["results"] and not row["warm"]]
    names = dict.fromkeys(result["name"] for row in rows for result in row["results"])
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sluice"})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for panel, title, phase in zip(panels, ("decode", "prefill"), (DECODE, PREFILL), strict=True):
        width = 0.8 / max(1, len(names))
        for index, name in enumerate(names):
            offset = (index - (len(names) - 1) / 2) * width
            bars = {x + offset: speed for x, row in enumerate(rows) if (speed := speed_of(row, name, phase))}
            panel.bar_label(panel.bar(list(bars), list(bars.values()), width, label=name), fmt="{:,.1f}", fontsize=8)
        panel.set_xticks(range(len(rows)), [row["label"] for row in rows])
        panel.set(title=title, xlabel="memory", ylabel="tokens/s")
        panel.margins(y=0.12)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
