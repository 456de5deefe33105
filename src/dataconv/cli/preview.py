"""A picture of a dataset: some samples with their labels, and the class counts."""

from __future__ import annotations

import math
import os
import textwrap
import warnings
from contextlib import suppress
from itertools import count as counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dataconv import columns
from dataconv.cli.mask_classes import numbered_name
from dataconv.cli.overlays import Colour, Overlays, colour_of
from dataconv.cli.summary import class_counts
from dataconv.drawing import shown_bands
from dataconv.errors import import_extra, printable
from dataconv.fields import BOX_LABELS, BOXES, KEY, Decoding, Field, TagsKind, kind_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.messages import counted, show_shape, some

_LABELS_SEEN = 5000
_MOST_BARS = 60
_WIDTH = 13
# Of small text, in inches.
_LETTER, _LINE = 0.066, 0.14
_MOST_LINES = 4
_BLUE = "#3b6ea5"
# The PNG's entry Software, which tells our pictures from the user's.
_MARK = "dataconv preview"


class _Chart(NamedTuple):
    """How many of a `unit` each class has."""

    counts: dict[str, int]
    unit: str = "samples"
    colours: Any = _BLUE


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
    manifest, rows = opened.manifest, _chosen_rows(opened, count)
    fields, main = manifest.fields, manifest.fields[manifest.input]
    overlays = Overlays(fields)
    pictures = overlays.pictures
    texts = [
        name
        for name, field in fields.items()
        if name not in (manifest.input, KEY, *overlays.drawn)
        and (name == manifest.label or field.dtype == "str" or field.kind == TagsKind.name)
    ]
    # Boxes' names, masks and sentences need more room than a class's name.
    is_detailed = len(overlays.drawn) > 1 or any(fields[name].dtype == "str" for name in texts)
    per_row = 6 if is_detailed else kind_of(main).per_row
    across = min(len(rows), max(1, per_row // len(pictures)))
    down, width = math.ceil(len(rows) / across), _WIDTH / across
    titles = [_title(opened, texts, row, int(width / len(pictures) / _LETTER)) for row in rows]
    lines = max(2, *(own.count("\n") + 1 for own in titles))
    height = (min(3, 0.85 * width / len(pictures)) if is_detailed else 1.47) + _LINE * lines
    legend, chart = overlays.legend(), _chart(opened, overlays)
    in_line = int(_WIDTH / _LETTER / (max(map(len, legend), default=0) + 9))
    heights = [height * down + 0.25 * math.ceil(len(legend) / in_line)] + [2.4] * bool(chart.counts)
    figure = import_extra("matplotlib.figure", "plot", "A preview").Figure(
        figsize=(_WIDTH, sum(heights) + 0.4), layout="constrained"
    )
    shown = ", ".join(_heading(name, fields[name]) for name in pictures)
    heading = f"{printable(title)}: {counted(len(opened), 'sample')}, {shown}"
    # matplotlib's own wrapping takes dollar signs for mathematics.
    figure.suptitle(textwrap.fill(heading, 130))
    panels = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    grid = (
        panels[0].subplots(down, across * len(pictures), squeeze=False).reshape(-1, len(pictures))
    )
    for group, row, text in zip(grid, rows, titles, strict=False):
        overlays.draw(group, {name: _sample(opened, name, row) for name in overlays.drawn})
        for axes, name in zip(group, pictures, strict=True):
            axes.tick_params(labelsize=6)
            axes.set_title(text if name == manifest.input else name, fontsize=8)
    for axes in grid[len(rows) :].ravel():
        axes.axis("off")
    if legend:
        _draw_legend(panels[0], legend, in_line)
    if chart.counts:
        _draw_chart(panels[1].subplots(), chart)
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


def _heading(name: str, field: Field) -> str:
    heading = f"{name} {field.dtype} {show_shape(field.shape)}"
    if not field.is_image or field.shape[0] in (1, 3):
        return heading
    bands = shown_bands(field.fixed_shape[0])
    shown = f"bands {some(bands)} as red, green, blue" if bands[1:] else "band 0"
    return f"{heading}, {shown} (from 0, stretched)"


def _title(opened: OpenDataset, names: list[str], row: int, letters: int) -> str:
    """Some of a sample's fields in words, above its key."""
    lines = []
    for name in names:
        field, sample = opened.manifest.fields[name], _sample(opened, name, row)
        text = sample[:1000] if field.dtype == "str" else kind_of(field).caption(sample)
        text = printable(" ".join(text.split()))
        lines += textwrap.wrap(text, max(letters, 26), max_lines=_MOST_LINES, placeholder="...")
    key = _sample(opened, KEY, row)
    return "\n".join([*lines, printable(key if len(key) <= 24 else "..." + key[-21:])])


def _draw_legend(panel: Any, colours: dict[str, Colour], in_line: int) -> None:
    patch = import_extra("matplotlib.patches", "plot", "A preview").Patch
    keys = [patch(facecolor=colour, edgecolor="gray") for colour in colours.values()]
    where = "outside lower center"
    panel.legend(keys, list(colours), loc=where, ncols=in_line, fontsize=8, frameon=False)


def _chart(opened: OpenDataset, overlays: Overlays) -> _Chart:
    manifest, name = opened.manifest, opened.manifest.label
    if name is None or manifest.class_counts:
        return _Chart(class_counts(manifest))
    field = manifest.fields[name]
    if classes := overlays.classes.get(name):
        counts = {numbered_name(field, n, classes.void): c for n, c in classes.pixels.items()}
        return _Chart(counts, "pixels", [overlays.colour(name, n) for n in classes.pixels])
    if field.kind != TagsKind.name and not (name == BOX_LABELS and BOXES in manifest.fields):
        return _Chart({})
    rows = np.unique(np.linspace(0, len(opened) - 1, _LABELS_SEEN).round().astype(np.int64))
    values = columns.values_of(opened.gather(name, rows))
    seen = f" (of {len(rows):,} samples)" * (len(rows) < len(opened))
    if field.kind == TagsKind.name:
        sums = enumerate(np.count_nonzero(values, axis=0).tolist())
        return _Chart({numbered_name(field, n): c for n, c in sums}, f"samples{seen}")
    numbers, found = (own.tolist() for own in np.unique(values.astype(int), return_counts=True))
    counts = {numbered_name(field, n): c for n, c in zip(numbers, found, strict=True)}
    return _Chart(counts, f"boxes{seen}", list(map(colour_of, numbers)))


def _draw_chart(axes: Any, chart: _Chart) -> None:
    counts = chart.counts
    if len(counts) <= _MOST_BARS:
        outline = "none" if chart.colours is _BLUE else "gray"
        bars = axes.bar(range(len(counts)), counts.values(), color=chart.colours, edgecolor=outline)
        if chart.unit != "pixels":
            axes.bar_label(bars, fontsize=7)
        elif len(counts) <= _MOST_BARS / 2:
            total = sum(counts.values())
            axes.bar_label(bars, [f"{n / total:.1%}" for n in counts.values()], fontsize=7)
        turned = 90 * (sum(map(len, counts)) > 140)
        names = [printable(name[:24]) for name in counts]
        axes.set_xticks(range(len(counts)), names, fontsize=8, rotation=turned)
    else:
        axes.stairs(list(counts.values()), fill=True, color=_BLUE)
        axes.set_xlabel(counted(len(counts), "class", "classes"))
    axes.set_ylabel(chart.unit)
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.spines[["top", "right"]].set_visible(False)
