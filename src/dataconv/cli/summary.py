"""A dataset, or a conversion's outcome, in a few lines."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.cli.mask_classes import mask_classes, numbered_name
from dataconv.cli.snippet import training_snippet
from dataconv.codecs.mask import unpack_mask
from dataconv.columns import IMAGE_FILE, UTF8
from dataconv.converter.run import Report, Trial
from dataconv.dtypes import DTYPES, computable
from dataconv.errors import printable
from dataconv.fields import BOXES, KEY, Field, TagsKind, kind_of
from dataconv.manifest import Manifest
from dataconv.messages import counted, show_shape, show_size, some
from dataconv.storage.locations import Location

_WIDTH = 60
_MOST_BANDS = 16
_MOST_FAR_CLASSES = 100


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
        f"  {name:{width}}  {types[name]:{type_width}}  {_contents(field, manifest.count)}".rstrip()
        for name, field in manifest.fields.items()
    ]
    main = manifest.fields[manifest.input]
    if names := main.columns:
        lines.append(f"  {'columns':{width}}  {some(names, 8)}")
    for name, categories in islice((main.categories or {}).items(), 8):
        shown = some((f"{number} = {text}" for number, text in enumerate(categories)), 6)
        lines.append(f"  {'':{width}}  column {name}: {shown}")
    if channels := (main.statistics or {}).get("channels"):
        bands, digits = ("", 4) if len(channels) in (1, 3) else (f"{len(channels):,} bands: ", 5)
        means, stds = (
            some((f"{c[n] or 0:.{digits}g}" for c in channels), _MOST_BANDS)
            for n in ("mean", "std")
        )
        lines.append(f"  {'channels':{width}}  {bands}mean {means}; std {stds}")
    counts, labels = class_counts(manifest), list(map(int, manifest.class_counts or ()))
    # Many whole numbers that lie far apart are amounts, such as prices.
    if counts and not (
        len(labels) > _MOST_FAR_CLASSES and max(labels) > 10 * len(labels) and not manifest.classes
    ):
        shown = some((f"{name} ({count:,})" for name, count in counts.items()), 10)
        lines.append(f"  {'classes':{width}}  {len(counts):,}: {shown}")
    return lines


def _type_of(field: Field) -> str:
    encoded = ", encoded" * (field.encoding == IMAGE_FILE)
    return f"{field.dtype} {show_shape(field.shape)}{encoded}" if field.shape else field.dtype


def _contents(field: Field, samples: int) -> str:
    """What a field holds. The mean of class numbers or of corners would say nothing."""
    statistics, names = field.statistics or {}, field.classes or []
    if field.kind == BOXES:
        count = statistics.get("count", 0) // 4
        return f"{counted(count, 'box', 'boxes')}, {count / samples:,.1f} a sample"
    if field.kind == TagsKind.name:
        each = (statistics.get("mean") or 0) * len(names)
        return f"{counted(len(names), 'tag')}, {each:.1f} a sample: {some(names, 8)}"
    if field.is_audio and field.sample_rate:
        seconds = statistics.get("count", 0) / field.fixed_shape[0] / field.sample_rate / samples
        figures = _figures(field, ("min", "max"))
        return f"audio at {field.sample_rate} Hz, {seconds:.3g} s a clip on average, {figures}"
    if field.is_mask and field.per_box:
        return "a mask for each box"
    if field.is_mask and (classes := mask_classes(field)):
        total = sum(classes.pixels.values())
        shares = (
            f"{numbered_name(field, value, classes.void)} ({100 * count / total:.3g}%)"
            for value, count in classes.pixels.items()
        )
        found = counted(len(classes.values), "class", "classes")
        return f"mask of {found}{', blurred' * classes.is_blurred}: {some(shares, 10)}"
    if field.per_box and names:
        shown = some((numbered_name(field, number) for number in range(len(names))), 8)
        return f"{counted(len(names), 'class', 'classes')}: {shown}"
    return _figures(field, ("min", "max") if field.per_box else ("min", "max", "mean", "std"))


def _figures(field: Field, wanted: tuple[str, ...]) -> str:
    statistics = field.statistics or {}
    names = [name for name in wanted if statistics.get(name) is not None]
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
                one = columns.take(column, slice(row, row + 1))
                lines.append(prefix + _show(one, manifest.fields[name], prefix))
    return "\n".join(lines)


def _show(one: columns.Column, field: Field, prefix: str) -> str:
    if columns.encoding_of(one) == UTF8:
        return repr(columns.strings_of(one)[0])
    shape, is_encoded = columns.shapes_of(one)[0].tolist(), columns.encoding_of(one) == IMAGE_FILE
    if is_encoded and not field.is_mask:
        return f"an image of shape {show_shape(shape)}"
    flat = columns.values_of(one)
    values = unpack_mask(flat, shape, DTYPES[field.dtype]) if is_encoded else flat.reshape(shape)
    values = computable(values)
    if field.is_mask:
        found = some((f"{value:.6g}" for value in np.unique(values)[:11].tolist()), 10)
        return f"a mask of shape {show_shape(shape)}" + f" with the values {found}" * bool(found)
    if field.kind == BOXES:
        values = values.astype(np.float64).round(1)
    shown = np.array2string(
        values, 100, threshold=24, edgeitems=3, prefix=prefix, suppress_small=field.kind == BOXES
    )
    if field.classes and values.size and (field.per_box or field.kind == TagsKind.name):
        return f"{shown}  {kind_of(field).caption(values)}"
    return shown
