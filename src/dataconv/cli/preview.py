"""A picture of a dataset: some samples with their labels, and the class counts."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.cli.summary import class_counts
from dataconv.codecs.image import decode_image
from dataconv.columns import IMAGE, TEXT
from dataconv.dtypes import Array, computable
from dataconv.errors import import_extra
from dataconv.formats.open_dataset import OpenDataset
from dataconv.messages import counted, quoted, show_shape, some

_ACROSS = 8
_LABELS_SEEN = 5000
_MOST_BARS = 60
_MOST_LINES = 8
_BLUE = "#3b6ea5"


def draw_preview(opened: OpenDataset, title: str, count: int, out: Path) -> None:
    manifest, x = opened.manifest, opened.manifest.fields["x"]
    rows = _chosen_rows(opened, count)
    across = min(len(rows), _ACROSS if x.is_image else _ACROSS * 3 // 4)
    down, counts = math.ceil(len(rows) / across), class_counts(manifest)
    heights = [1.75 * down] + [2.4] * bool(counts)
    figure = import_extra("matplotlib.figure", "plot", "A preview").Figure(
        figsize=(13, sum(heights) + 0.4), layout="constrained"
    )
    figure.suptitle(f"{title}: {counted(len(opened), 'sample')}, x {x.dtype} {show_shape(x.shape)}")
    panels = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    grid = panels[0].subplots(down, across, squeeze=False).ravel()
    for axes, row in zip(grid, rows, strict=False):
        _draw_sample(axes, _sample(opened, "x", row), x.is_image)
        key = str(_sample(opened, "key", row))
        name = key if len(key) <= 24 else "..." + key[-21:]
        axes.set_title(f"{_label(opened, row)}\n{name}".strip(), fontsize=8, parse_math=False)
    for axes in grid[len(rows) :]:
        axes.axis("off")
    if counts:
        _draw_counts(panels[1].subplots(), counts)
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(out, dpi=100)


def _chosen_rows(opened: OpenDataset, count: int) -> list[int]:
    """Samples from the whole length, with the classes taking turns."""
    random = np.random.default_rng(0)
    rows = random.choice(len(opened), min(len(opened), _LABELS_SEEN), replace=False)
    if not opened.manifest.class_counts:
        return sorted(rows[:count].tolist())
    labels = columns.values_of(opened.gather("y", rows))
    turns = np.zeros(len(rows), int)
    for label in np.unique(labels):
        turns[labels == label] = np.arange((labels == label).sum())
    chosen = np.argsort(turns, kind="stable")[:count]
    return [int(row) for _, row in sorted(zip(labels[chosen], rows[chosen], strict=True))]


def _sample(opened: OpenDataset, name: str, row: int) -> Array | str:
    column = columns.to_ragged(opened.gather(name, np.array([row])))
    if column.encoding == TEXT:
        return column.strings()[0]
    if column.encoding == IMAGE:
        return decode_image(column.values.tobytes()).transpose(2, 0, 1)
    return computable(column.arrays()[0])


def _label(opened: OpenDataset, row: int) -> str:
    if "y" not in opened.manifest.fields:
        return ""
    label = np.asarray(_sample(opened, "y", row))
    if opened.manifest.classes:
        return opened.manifest.classes[int(label)][:26]
    return some(f"{value:.6g}" for value in label.ravel()[:4].tolist())


def _draw_sample(axes: Any, sample: Array | str, is_image: bool) -> None:
    axes.tick_params(labelsize=6)
    if isinstance(sample, str) or not sample.size:
        axes.text(0, 0.5, quoted(str(sample), 28), fontsize=7, parse_math=False)
        axes.axis("off")
    elif is_image:
        pixels = sample[:, :: 1 + min(sample.shape[1:]) // 400, :: 1 + min(sample.shape[1:]) // 400]
        pixels = pixels.transpose(1, 2, 0).astype(np.float32)
        low, high = (0, 255) if sample.dtype == np.uint8 else (pixels.min(), pixels.max())
        axes.imshow((pixels - low) / ((high - low) or 1), cmap="gray", vmin=0, vmax=1)
        axes.axis("off")
    else:
        values = np.atleast_1d(sample.squeeze()).astype(np.float64)
        values = values.reshape(len(values), -1)
        if min(values.shape) <= _MOST_LINES:
            lines = values if len(values) >= values.shape[1] else values.T
            axes.plot(lines, linewidth=0.9, marker="." if len(lines) < 20 else None)
        else:
            axes.imshow(values, aspect="auto", interpolation="nearest")


def _draw_counts(axes: Any, counts: dict[str, int]) -> None:
    if len(counts) <= _MOST_BARS:
        bars = axes.bar(range(len(counts)), counts.values(), color=_BLUE)
        axes.bar_label(bars, fontsize=7)
        turned = 90 * (sum(map(len, counts)) > 140)
        names = [name[:24].replace("$", r"\$") for name in counts]
        axes.set_xticks(range(len(counts)), names, fontsize=8, rotation=turned)
    else:
        axes.stairs(list(counts.values()), fill=True, color=_BLUE)
        axes.set_xlabel(counted(len(counts), "class", "classes"))
    axes.set_ylabel("samples")
    axes.spines[["top", "right"]].set_visible(False)
