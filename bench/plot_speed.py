"""Draws docs/speed.svg from the table of speed against memory in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
ENGINES = ("Sluice", "ik_llama.cpp")


def read_table() -> dict[float, list[str]]:
    """By GiB: each engine's decode speed, then each one's prefill speed."""
    section = (DOCS / "performance.md").read_text().split("## Speed against memory")[1].split("\n#")[0]
    rows = re.findall(r"^\| ([\d.]+) GiB[^|]*\|(.*)\|$", section, re.MULTILINE)
    return {float(memory): [cell.strip() for cell in cells.split("|")] for memory, cells in rows}


def main() -> None:
    table = read_table()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sluice"})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for index, (panel, title) in enumerate(zip(panels, ("decode", "prefill"), strict=True)):
        for column, engine in enumerate(ENGINES, index * len(ENGINES)):
            points = [(memory, float(row[column])) for memory, row in sorted(table.items()) if row[column][0].isdigit()]
            panel.plot(*zip(*points, strict=True), marker="o", label=engine)
        panel.set_xscale("log")
        panel.set_xticks(list(table), [f"{memory:g}" for memory in table])
        panel.minorticks_off()
        panel.set(title=title, xlabel="memory, GiB", ylabel="tokens/s", ylim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].legend()
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
