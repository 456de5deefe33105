"""A dataset, or a conversion's outcome, in a few lines."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.cli.snippet import training_snippet
from dataconv.columns import IMAGE_FILE, UTF8
from dataconv.converter.run import Report, Trial
from dataconv.dtypes import computable
from dataconv.errors import printable
from dataconv.fields import KEY, Field
from dataconv.manifest import Manifest
from dataconv.messages import counted, show_shape, show_size, some
from dataconv.storage.locations import Location

_WIDTH = 60


def of_conversion(report: Report, seconds: float) -> str:
    if report.trial is not None:
        return _of_trial(report, report.trial)
    verb = "Converted" if report.written == report.count else "Appended"
    headline = f"{verb} {counted(report.written, 'sample')} in {seconds:.1f} s."
    if not report.written:
        headline = "Nothing to do: the dataset is up to date."
    snippet = "\n".join(map(printable, training_snippet(report.path, report.manifests).split("\n")))
    blocks = [headline, of_datasets(report.path, report.manifests), _left_out(report), snippet]
    return "\n\n".join(filter(None, blocks))


def _left_out(report: Report, every_name: bool = False) -> str:
    most = [(own, len(own) if every_name else own.fitting(_WIDTH)) for own in report.left_out]
    lines = [entry.shown(count) for entry, count in most]
    # A dry run reads only the first rows.
    if any(
        len(own.names) > count and own.noun in ("file", "folder", "column") for own, count in most
    ):
        lines.append("(--dry-run names all files and columns)")
    return "\n  ".join(["Left out:", *lines]) if lines else ""


def of_datasets(path: Location, manifests: dict[str, Manifest]) -> str:
    blocks = []
    for split, manifest in manifests.items():
        size = f"{show_size(manifest.size)} in {counted(len(manifest.files), 'file')}"
        skipped = f", {manifest.skipped:,} skipped" if manifest.skipped else ""
        count = counted(manifest.count, "sample")
        title = f"{path / split}: {count}{skipped}, {size} ({manifest.format})"
        blocks.append("\n".join(map(printable, [title, *_describe(manifest)])))
    return "\n\n".join(blocks)


def as_json(manifest: Manifest) -> dict[str, Any]:
    statistics = {name: f.statistics for name, f in manifest.fields.items() if f.statistics}
    return {**manifest.to_json(), "statistics": statistics, "size": manifest.size}


def class_counts(manifest: Manifest) -> dict[str, int]:
    """The number of samples by class name, or by label where there are no names."""
    counts = manifest.class_counts or {}
    if manifest.classes is None or not counts:
        return counts
    return {f"{n} = {name}": counts.get(str(n), 0) for n, name in enumerate(manifest.classes)}


def _describe(manifest: Manifest) -> list[str]:
    width = max(map(len, [*manifest.fields, "channels"]))
    types = {name: _type_of(field) for name, field in manifest.fields.items()}
    type_width = max(map(len, types.values()))
    lines = [
        f"  {name:{width}}  {types[name]:{type_width}}  {_figures(field)}".rstrip()
        for name, field in manifest.fields.items()
    ]
    main = manifest.fields[manifest.input]
    if names := main.columns:
        lines.append(f"  {'columns':{width}}  {some(names, 8)}")
    for name, categories in islice((main.categories or {}).items(), 8):
        shown = some((f"{number} = {text}" for number, text in enumerate(categories)), 6)
        lines.append(f"  {'':{width}}  column {name}: {shown}")
    if channels := (main.statistics or {}).get("channels"):
        means, stds = (", ".join(f"{c[n] or 0:.4g}" for c in channels) for n in ("mean", "std"))
        lines.append(f"  {'channels':{width}}  mean {means}; std {stds}")
    if counts := class_counts(manifest):
        shown = some((f"{name} ({count:,})" for name, count in counts.items()), 10)
        lines.append(f"  {'classes':{width}}  {len(counts):,}: {shown}")
    return lines


def _type_of(field: Field) -> str:
    encoded = ", encoded" * (field.encoding == IMAGE_FILE)
    return f"{field.dtype} {show_shape(field.shape)}{encoded}" if field.shape else field.dtype


def _figures(field: Field) -> str:
    statistics = field.statistics or {}
    names = [name for name in ("min", "max", "mean", "std") if statistics.get(name) is not None]
    figures = [f"{name} {statistics[name]:.6g}" for name in names]
    figures += [f"{statistics[n]:,} {n}" for n in ("missing", "infinite") if statistics.get(n)]
    return ", ".join(figures)


def _of_trial(report: Report, trial: Trial) -> str:
    manifest = report.manifests[""]
    about = "about " if trial.is_estimate else ""
    lines = [
        f"Dry run: nothing was written. {report.path} would hold {about}"
        f"{counted(trial.count, 'sample')}, about {show_size(trial.size)}.",
        "",
        f"In the first {counted(manifest.count, 'sample')}:" if about else "Fields:",
        *_describe(manifest),
    ]
    lines = list(map(printable, lines))
    if report.left_out:
        lines += ["", _left_out(report, every_name=True)]
    for row, key in enumerate(columns.strings_of(trial.first[KEY])):
        lines += ["", printable(key)]
        for name, column in trial.first.items():
            if name in manifest.fields and name != KEY:
                prefix = f"  {name} = "
                lines.append(prefix + _show(columns.take(column, slice(row, row + 1)), prefix))
    return "\n".join(lines)


def _show(one: columns.Column, prefix: str) -> str:
    if columns.encoding_of(one) == UTF8:
        return repr(columns.strings_of(one)[0])
    if columns.encoding_of(one) == IMAGE_FILE:
        return f"an image of shape {show_shape(columns.shapes_of(one)[0].tolist())}"
    values = computable(columns.to_ragged(one).arrays()[0])
    return np.array2string(values, 100, threshold=24, edgeitems=3, prefix=prefix)
