"""Deciding each field's shape, and telling ragged data from damaged samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dataconv import columns
from dataconv.converter.chunks import Chunk, Shape, load_batch
from dataconv.converter.conform import bad_samples
from dataconv.converter.rules import Rules
from dataconv.errors import BadSample
from dataconv.messages import counted, show_shape
from dataconv.readers.base import LINE

# A shape with None for each length that may vary.
ShapePattern = tuple[int | None, ...]
_USUAL = 0.9


def shape_for(name: str, shapes: Counter[Shape], rules: Rules) -> ShapePattern:
    """The shape that a field's samples must have, from how many have each."""
    if old := rules.existing.get(name):
        if rules.is_label(name) and not old.shape and shapes.keys() <= {(), (1,)}:
            return next(iter(shapes))
        return (None, *old.shape[1:]) if old.is_image else old.shape
    treatment, ragged = rules.treatment(name), rules.may_be_ragged(name)
    if treatment.makes_images:
        return _usual_image_size(shapes, ragged or bool(treatment.images.resize))
    return _usual_shape(shapes, ragged)


def _usual_shape(shapes: Counter[Shape], ragged: bool) -> ShapePattern:
    """An axis has a fixed length if nine in ten samples agree on it; with --ragged, if all do."""
    axes: Counter[int] = Counter()
    for shape, count in shapes.items():
        axes[len(shape)] += count
    ndim, total = axes.most_common(1)[0]
    pattern = []
    for axis in range(ndim):
        lengths: Counter[int] = Counter()
        for shape, count in shapes.items():
            if len(shape) == ndim:
                lengths[shape[axis]] += count
        length, count = lengths.most_common(1)[0]
        pattern.append(length if count >= total * (1 if ragged else _USUAL) else None)
    return tuple(pattern)


def _usual_image_size(shapes: Counter[Shape], ragged: bool) -> ShapePattern:
    """As `_usual_shape`, but for whole sizes: a few portraits among landscapes aren't damage."""
    sizes: Counter[Shape] = Counter()
    for shape, count in shapes.items():
        sizes[shape[1:]] += count
    usual = sizes.most_common(1)[0][1] >= _USUAL * sizes.total()
    return (None, *_usual_shape(sizes, ragged or not usual))


def fits(shape: Shape, pattern: ShapePattern) -> bool:
    same = (wanted in (None, length) for length, wanted in zip(shape, pattern, strict=True))
    return len(shape) == len(pattern) and all(same)


def drop_misfits(
    chunk: Chunk, patterns: dict[str, ShapePattern]
) -> tuple[Chunk, Iterator[BadSample]]:
    """The piece without the samples of another shape, and those as errors."""
    suspects = [
        name
        for name, shape in chunk.shapes.items()
        if name in patterns and (shape is None or not fits(shape, patterns[name]))
    ]
    if not suspects:
        return chunk, iter(())
    batch = load_batch(chunk.path)
    problems = {}
    for name in suspects:
        for row, shape in enumerate(map(tuple, columns.shapes_of(batch[name]).tolist())):
            if not fits(shape, patterns[name]):
                problems[row] = _explain(name, shape, patterns[name], LINE in batch)
    dropped = tuple(np.sort(list(problems)).tolist())
    return replace(chunk, dropped=dropped), bad_samples(batch, problems)


def _explain(name: str, shape: Shape, pattern: ShapePattern, from_text: bool) -> str:
    expected, found = f"{name} of shape {show_shape(pattern)}", show_shape(shape)
    if from_text and len(shape) == len(pattern) == 2:
        expected, found = _rows(pattern), f"{_rows(shape)} up to this line"
    advice = ". If samples differ on purpose, give --ragged" if len(shape) == len(pattern) else ""
    if len(shape) == len(pattern) == 3 and pattern[0] is None and shape[0] in (1, 3):
        advice += ", or for images --resize and --crop"
    return f"expected {expected} like the other samples, found {found}{advice}"


def _rows(shape: ShapePattern) -> str:
    rows, values = shape
    height = "rows" if rows is None else counted(rows, "row")
    return height if values is None else f"{height} of {counted(values, 'value')}"
