"""A picture of a dataset: some samples with their labels, and the class counts."""

from __future__ import annotations

import math
import os
import warnings
from contextlib import suppress
from itertools import count as counter
from pathlib import Path
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.cli.summary import class_counts
from dataconv.errors import import_extra, printable
from dataconv.fields import KEY, Decoding, kind_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.messages import counted, show_shape

_LABELS_SEEN = 5000
_MOST_BARS = 60
_BLUE = "#3b6ea5"
# The PNG's entry Software, which tells our pictures from the user's.
_MARK = "dataconv preview"


def free_name(dataset: str) -> Path:
    """DATASET.png, or DATASET-2.png and so on if that is anything but an earlier preview."""
    paths = (Path(f"{dataset}-{n}.png" if n > 1 else f"{dataset}.png") for n in counter(1))
    return next(path for path in paths if not os.path.lexists(path) or _is_preview(path))


def _is_preview(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return f"Software\0{_MARK}".encode() in file.read(1024)
    return False


def draw_preview(opened: OpenDataset, title: str, count: int, out: Path) -> None:
    # Names are text, even with dollar signs in them.
    with import_extra("matplotlib", "plot", "A preview").rc_context({"text.parse_math": False}):
        _draw(opened, title, count, out)


def _draw(opened: OpenDataset, title: str, count: int, out: Path) -> None:
    manifest = opened.manifest
    main = manifest.fields[manifest.input]
    rows = _chosen_rows(opened, count)
    across = min(len(rows), kind_of(main).per_row)
    down, counts = math.ceil(len(rows) / across), class_counts(manifest)
    heights = [1.75 * down] + [2.4] * bool(counts)
    figure = import_extra("matplotlib.figure", "plot", "A preview").Figure(
        figsize=(13, sum(heights) + 0.4), layout="constrained"
    )
    shown = f"{manifest.input} {main.dtype} {show_shape(main.shape)}"
    figure.suptitle(f"{printable(title)}: {counted(len(opened), 'sample')}, {shown}")
    panels = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    grid = panels[0].subplots(down, across, squeeze=False).ravel()
    for axes, row in zip(grid, rows, strict=False):
        axes.tick_params(labelsize=6)
        kind_of(main).draw(axes, _sample(opened, manifest.input, row))
        key = _sample(opened, KEY, row)
        name = key if len(key) <= 24 else "..." + key[-21:]
        axes.set_title(f"{printable(_label(opened, row))}\n{printable(name)}".strip(), fontsize=8)
    for axes in grid[len(rows) :]:
        axes.axis("off")
    if counts:
        _draw_counts(panels[1].subplots(), counts)
    is_png = out.suffix.lower() in ("", ".png")
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(out, dpi=100, metadata={"Software": _MARK} if is_png else None)


def _chosen_rows(opened: OpenDataset, count: int) -> list[int]:
    """Samples from the whole length, with the classes taking turns."""
    random = np.random.default_rng(0)
    rows = random.choice(len(opened), min(len(opened), _LABELS_SEEN), replace=False)
    if not (label := opened.manifest.label) or not opened.manifest.class_counts:
        return sorted(rows[:count].tolist())
    labels = columns.values_of(opened.gather(label, rows))
    turns = np.zeros(len(rows), int)
    for value in np.unique(labels):
        turns[labels == value] = np.arange((labels == value).sum())
    chosen = np.argsort(turns, kind="stable")[:count]
    return [int(row) for _, row in sorted(zip(labels[chosen], rows[chosen], strict=True))]


def _sample(opened: OpenDataset, name: str, row: int) -> Any:
    return kind_of(opened.manifest.fields[name]).decode(opened, name, np.array([row]), Decoding())[
        0
    ]


def _label(opened: OpenDataset, row: int) -> str:
    if (name := opened.manifest.label) is None:
        return ""
    return kind_of(opened.manifest.fields[name]).caption(_sample(opened, name, row))


def _draw_counts(axes: Any, counts: dict[str, int]) -> None:
    if len(counts) <= _MOST_BARS:
        bars = axes.bar(range(len(counts)), counts.values(), color=_BLUE)
        axes.bar_label(bars, fontsize=7)
        turned = 90 * (sum(map(len, counts)) > 140)
        names = [printable(name[:24]) for name in counts]
        axes.set_xticks(range(len(counts)), names, fontsize=8, rotation=turned)
    else:
        axes.stairs(list(counts.values()), fill=True, color=_BLUE)
        axes.set_xlabel(counted(len(counts), "class", "classes"))
    axes.set_ylabel("samples")
    axes.spines[["top", "right"]].set_visible(False)
