"""The chart of the comparison with the peers."""

import math

from matplotlib.figure import Figure

COLOURS = {"dataconv": "#1f5fa8", "dataconv in a DataLoader": "#7fa9d8"}
COLOURS["dataconv, fast_decode"] = COLOURS["dataconv"]
LEFT_OUT = "gray: read"  # No peer takes part in it.


def draw_rows(results, title, path):
    titles = [row for row in results if row != LEFT_OUT] or list(results)
    heights = [
        max(len(results[row]) for row in titles[n : n + 2]) + 2 for n in range(0, len(titles), 2)
    ]
    figure = Figure(figsize=(11, 0.27 * sum(heights) + 0.6), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(len(heights), 2, squeeze=False, height_ratios=heights).ravel()
    for axes in grid:
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    for axes, row in zip(grid, titles, strict=False):
        rates = sorted((rate, name) for name, rate in results[row].items() if not math.isnan(rate))
        values, names = zip(*rates, strict=True)
        bars = axes.barh(names, values, color=[COLOURS.get(name, "#b8b8b8") for name in names])
        axes.bar_label(bars, [f"{value:,.0f}" for value in values], padding=3)
        axes.set_xlim(0, values[-1] * 1.25)
        axes.set_title(row, loc="left", fontweight="bold", fontsize=11)
    figure.savefig(path, dpi=110)
