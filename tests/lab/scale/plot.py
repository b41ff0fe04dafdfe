"""Draws time and memory against routers from the JSON of scale.measure: plot.py FIGURES.json PLOT.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {
    "Cold start, s": {"cold start to all ACTIVE, s": "to all ACTIVE", "the agent's CPU in that, s": "the agent's CPU"},
    "Memory (PSS), MiB": {"daemons' PSS, MiB": "IPsec daemons", "agent PSS, MiB": "the agent"},
}


def main(source: str, target: str) -> None:
    results = json.loads(Path(source).read_text())
    sizes = list(map(int, results))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plot"})
    figure, axes = plt.subplots(1, len(PANELS), figsize=(9, 3.2), layout="constrained")
    for panel, (title, lines) in zip(axes, PANELS.items(), strict=True):
        for key, label in lines.items():
            panel.plot(sizes, [figures[key] for figures in results.values()], marker="o", label=label)
        panel.set(title=title, xlabel="routers, with four tunnels each", xticks=sizes, xlim=0, ylim=0)
        panel.legend(frameon=False)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
