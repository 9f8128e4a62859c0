"""Draw a run's speed ratios as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

from harness.runner import Result

# Okabe and Ito's palette, which colour-blind readers can tell apart.
SERIES = {
    "ours": ("gcsblockfs", "#0072B2"),
    "no-tier": ("gcsblockfs, no cache_dir", "#56B4E9"),
    "tuned": ("gcsfs, hand-tuned", "#E69F00"),
    "simplecache": ("simplecache::", "#009E73"),
    "blockcache": ("blockcache::", "#CC79A7"),
    "limit": ("limit", "#BBBBBB"),
}


def draw_chart(results: Sequence[Result], file: Path, conditions: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ratios = {
        result.case.name: bars
        for result in results
        if (bars := {name: ratio for name in SERIES if (ratio := result.speed_ratio(name))})
    }
    if not ratios:
        raise SystemExit("--chart needs a case that gcsfs and another contender both finished")
    rows = sum(len(bars) + 0.8 for bars in ratios.values())
    figure = Figure(figsize=(8, 1.6 + 0.15 * rows), layout="constrained")
    axes = figure.subplots()
    legend, middles, row = {}, [], 0.0
    for bars in ratios.values():
        middles.append(row + (len(bars) - 1) / 2)
        for contender, ratio in bars.items():
            label, colour = SERIES[contender]
            # Bars grow from 1, the only origin that means something on a log scale of ratios.
            legend[label] = axes.barh(row, ratio - 1, left=1, height=0.9, color=colour)
            text = f" {ratio:,.0f}x" if ratio >= 10 else f" {ratio:.2g}x"
            axes.text(max(ratio, 1), row, text, va="center", fontsize=8)
            row += 1
        row += 0.8
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    every = [ratio for bars in ratios.values() for ratio in bars.values()]
    axes.set_xlim(min(1, *every) / 1.2, max(1, *every) * 1.6)
    axes.set_ylim(row - 0.8, -1)
    axes.set_yticks(middles, ratios, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"speed as a multiple of default gcsfs\n{conditions}", fontsize=9)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    # Text stays text, which keeps the file small; the salt keeps its ids stable between runs.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gcsblockfs"}):
        figure.savefig(file, metadata={"Date": None})
