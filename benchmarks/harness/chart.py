"""Draw speed ratios as dots, with a row for each case."""

import math
from collections.abc import Mapping
from pathlib import Path

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999"]
MARKERS = "oDs^vPX"
GROUP_TITLES = {
    "everyday": "Everyday jobs",
    "one": "One object",
    "many": "Many objects",
    "jobs": "Repeated and mixed reads",
    "patterns": "Access patterns",
    "writes": "Writing and bulk transfers",
    "host": "With cache_dir",
}
MOST_ROWS_IN_ONE_COLUMN = 20


def draw_chart(ratios: Mapping[str, Mapping[str, float]], file: Path, caption: str) -> None:
    """`ratios[case name][series]` is a speed as a multiple of gcsfs's."""
    import matplotlib
    from matplotlib.figure import Figure

    every = [ratio for dots in ratios.values() for ratio in dots.values()]
    if not every:
        raise SystemExit("a chart needs a case that gcsfs and another contender both finished")
    series = list(dict.fromkeys(name for dots in ratios.values() for name in dots))
    series.sort(key=lambda name: "replay" in name)
    columns = _columns([name for name in ratios if ratios[name]])
    height = max(map(len, columns))
    low, high = min(0.7, *every) / 1.15, max(2, *every) * 1.15

    figure = Figure(figsize=(9, 1.2 + 0.165 * height), layout="constrained")
    all_axes = figure.subplots(1, len(columns), squeeze=False)[0]
    legend = {}
    for axes, rows in zip(all_axes, columns, strict=True):
        axes.set(xscale="log", xlim=(low, high), ylim=(height - 0.4, -0.6))
        axes.axvspan(low, 1, color="#FBE9E7", linewidth=0)
        axes.axvline(1, color="black", linewidth=0.8)
        for index, name in enumerate(series):
            dots = [
                (ratios[row][name], y) for y, row in enumerate(rows) if name in ratios.get(row, ())
            ]
            style = {"color": COLOURS[index % 7], "marker": MARKERS[index % 7], "alpha": 0.85}
            [legend[name]] = axes.plot(
                [x for x, _ in dots], [y for _, y in dots], linestyle="", markersize=4.5, **style
            )
        ticks = [tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low < tick < high]
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks], fontsize=8)
        labels = [row.partition("/")[2] or GROUP_TITLES.get(row, row) for row in rows]
        axes.set_yticks(range(len(rows)), labels, fontsize=8)
        for row, label in zip(rows, axes.get_yticklabels(), strict=True):
            label.set_fontweight("normal" if row in ratios else "bold")
        axes.minorticks_off()
        axes.tick_params(axis="y", length=0)
        axes.grid(color="#E6E6E6", linewidth=0.5)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.supxlabel(f"Speed as a multiple of gcsfs's; shaded is slower. {caption}", fontsize=8)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=6, frameon=False)
    # Text stays text, which keeps the file small; the salt keeps its ids stable between runs.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gcsblockfs"}):
        figure.savefig(file, metadata={"Date": None})


def _columns(names: list[str]) -> list[list[str]]:
    """Each group's name and then its cases, split between groups as evenly as can be."""
    rows = list(dict.fromkeys(row for name in names for row in (name.partition("/")[0], name)))
    if len(rows) <= MOST_ROWS_IN_ONE_COLUMN:
        return [rows]
    headings = [index for index, row in enumerate(rows) if index and "/" not in row]
    half = math.ceil(len(rows) / 2)
    split = min(headings, key=lambda index: abs(index - half), default=half)
    return [rows[:split], rows[split:]]
