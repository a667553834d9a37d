"""The chart on the benchmark page."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

FILE = Path(__file__).parents[1] / "docs" / "images" / "speed.svg"


def draw(speed_ups: dict[str, tuple[float, float, str]]) -> None:
    """For each model: the best stock file's speed-up, ours, and the name of our variant."""
    stock, ours, variants = zip(*speed_ups.values(), strict=True)
    rows = range(len(speed_ups))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "coldchain", "font.size": 9}):
        axes = Figure(figsize=(7, 3.6), layout="constrained").subplots()
        bars = axes.barh([row - 0.2 for row in rows], ours, 0.38, color="#1668a8", label="Coldchain's fastest variant")
        axes.bar_label(bars, [f"{value:.1f}x {name}" for value, name in zip(ours, variants, strict=True)], padding=3)
        bars = axes.barh([row + 0.2 for row in rows], stock, 0.38, color="#aab4bd", label="best stock converter")
        axes.bar_label(bars, fmt="%.1fx", padding=3)
        axes.axvline(1, color="#444", linewidth=0.8, linestyle=":")
        axes.set_yticks(rows, list(speed_ups))
        axes.invert_yaxis()
        axes.margins(x=0.18)
        axes.set_xlabel("speed-up over the stock frozen graph (float32, batch 1, one thread)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
        axes.get_figure(root=True).savefig(FILE, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))  # type: ignore[union-attr]
