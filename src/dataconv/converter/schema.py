"""The schema: what each staged column becomes in the output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import RAW, UTF8, Batch, Column
from dataconv.converter.classes import Labelling, decide_labels, renumber
from dataconv.converter.conform import SUMS, bad_samples
from dataconv.converter.scratch import MOST_CLASSES, ColumnSurvey, Piece, Shape, Survey, load_batch
from dataconv.dtypes import BFLOAT16, DTYPES, Array, cast, computable, dtype_name
from dataconv.errors import BadSample, DataconvError
from dataconv.fields import DoesNotFit, Field, kind_of, with_kind
from dataconv.messages import Notes, counted, show_shape
from dataconv.natural_order import natural_key
from dataconv.options import Options
from dataconv.readers.base import CATEGORY, LINE, Reader

_IMAGE_SHAPES = {(784,): "1,28,28", (28, 28): "1,28,28", (3072,): "3,32,32"}

# By a column's place in `x`: its name, and the names that it holds in order.
Categories = dict[int, tuple[str, list[str]]]

Pattern = tuple[int | None, ...]

_USUAL = 0.9


@dataclass(frozen=True)
class Schema:
    fields: dict[str, Field]
    classes: list[str] | None
    label_numbers: dict[Any, int] | None
    categories: Categories
    has_images: bool

    def finish(self, batch: Batch) -> Batch:
        """A staged batch as it is stored, and the hidden column that statistics need."""
        finished = {name: self._finish(name, batch) for name in self.fields if name in batch}
        return finished | ({SUMS: batch[SUMS]} if SUMS in batch else {})

    def _finish(self, name: str, batch: Batch) -> Column:
        column, field = batch[name], self.fields[name]
        if name == "y" and self.label_numbers is not None:
            column = renumber(column, self.label_numbers)
        try:
            column = kind_of(field).store(column)
        except DoesNotFit as misfit:
            row, value = misfit.args
            raise DataconvError(
                f"{columns.strings_of(batch['key'])[row]}: expected {name} to fit {field.dtype}, "
                f"found {value}. Give a wider {'--label-dtype' if name == 'y' else '--dtype'}."
            ) from None
        if name == "x" and self.categories:
            return with_categories(columns.values_of(column), batch, self.categories)
        return column


def decide_schema(
    survey: Survey, patterns: dict[str, Pattern], reader: Reader, options: Options, notes: Notes
) -> Schema:
    fields, labelling = {}, Labelling(None)
    for name in sorted(patterns, key=lambda name: {"x": 0, "y": 1, "key": 3}.get(name, 2)):
        column, shape = survey[name], patterns[name]
        if len(column.encodings) > 1:
            raise DataconvError(
                f"Expected {name} to be of one kind in all samples, found both text and numbers. "
                "Make them alike in the source."
            )
        (encoding,) = column.encodings
        dtype = "str" if encoding == UTF8 else None
        if name == "y":
            labelling = _labelling(column, shape, reader, options, notes)
            dtype = labelling.dtype
            if encoding == UTF8 or shape == (1,):
                encoding, shape = RAW, ()
        if name == "x" and is_images(reader, options):
            shape = (count_channels(column, options, notes), *shape[1:])
        fields[name] = Field(dtype or _common_dtype(name, column, notes), shape, encoding)

    x, known = fields["x"], reader.fields.get("x", fields["x"])
    categories = decide_categories(survey, reader.column_names, {})
    fields["x"] = replace(
        x,
        columns=reader.column_names if options.shape is None else None,
        categories=dict(categories.values()) or known.categories,
    )
    has_images = len(x.shape) == 3 and x.shape[0] in (1, 3)
    has_images = has_images and (x.dtype == "uint8" or is_images(reader, options))
    if "y" in fields:
        fields["y"] = replace(fields["y"], classes=labelling.classes)
    fields = {name: with_kind(own, name == "x" and has_images) for name, own in fields.items()}
    if not reader.fields or options.changes_images:
        _give_hints(fields, survey["x"], has_images, options, notes)
    return Schema(fields, labelling.classes, labelling.numbers, categories, has_images)


def is_images(reader: Reader, options: Options) -> bool:
    """Whether the channels of `x` are those of images, which may be gray or in colour."""
    return options.changes_images or (reader.store is not None and options.shape is None)


def _labelling(
    column: ColumnSurvey, shape: Pattern, reader: Reader, options: Options, notes: Notes
) -> Labelling:
    if "y" in reader.fields and not (
        options.classes or options.reindex_labels or options.label_dtype
    ):
        return Labelling(None, reader.classes)
    return decide_labels(column, shape, reader.classes, options, notes)


def count_channels(column: ColumnSurvey, options: Options, notes: Notes) -> int:
    if len(column.dtypes) > 1:
        raise DataconvError(
            f"Expected images of one depth, found {_dtypes_in(column)}, whose whites differ. "
            "Give --mode rgb or --mode gray for 8 bits throughout, or convert them separately."
        )
    gray = sum(count for shape, count in column.shapes.items() if shape[0] == 1)
    if options.mode or gray == column.shapes.total():
        return 3 if options.mode == "rgb" else 1
    if gray:
        notes.notice(
            f"Giving three equal channels to {counted(gray, 'gray image')}, as there are also "
            f"{column.shapes.total() - gray:,} in colour. For one channel, give --mode gray."
        )
    return 3


def _give_hints(
    fields: dict[str, Field], x: ColumnSurvey, has_images: bool, options: Options, notes: Notes
) -> None:
    for name, field in fields.items():
        if None in field.shape and name == "x" and has_images:
            flags = "--crop" if options.resize else "--resize 256 --crop"
            notes.notice(
                f"The images differ in size. To batch them, open the dataset with crop=224, or "
                f"convert with {flags} 224. Otherwise batches are padded to their largest."
            )
        elif None in field.shape and not options.ragged:
            notes.notice(
                f"The samples differ in size, so {name} is stored ragged, as "
                f"{show_shape(field.shape)}. Batches are padded, and the field {name}_length has "
                "the lengths."
            )
    if shape := _IMAGE_SHAPES.get(next(iter(x.shapes))):
        cast = "" if fields["x"].dtype == "uint8" else " (and --dtype uint8 for values of 0 to 255)"
        notes.notice(f"If x holds images, as MNIST and CIFAR do, give --shape {shape}{cast}.")


def _dtypes_in(column: ColumnSurvey) -> str:
    return " and ".join(sorted(map(dtype_name, column.dtypes)))


def _common_dtype(name: str, column: ColumnSurvey, notes: Notes) -> str:
    if len(column.dtypes) == 1:
        return dtype_name(*column.dtypes)
    common = np.result_type(*(DTYPES["float32"] if d == BFLOAT16 else d for d in column.dtypes))
    notes.notice(f"{name} is {_dtypes_in(column)} in different samples, and is stored as {common}.")
    return common.name


def decide_categories(
    survey: Survey, column_names: list[str] | None, known: dict[str, list[str]]
) -> Categories:
    """Names that aren't `known` take the next numbers."""
    categories = {}
    for hidden, column in survey.items():
        if hidden.startswith(CATEGORY):
            place = int(hidden.removeprefix(CATEGORY))
            unique = column_names and column_names.count(column_names[place]) == 1
            name = column_names[place] if column_names and unique else str(place)
            if column.distinct is None:
                raise DataconvError(
                    f"Expected at most {MOST_CLASSES:,} different names in the column {name}, "
                    "found more. Leave it out with --drop."
                )
            old = known.get(name, [])
            new = sorted(column.distinct - {"", *old}, key=natural_key)
            categories[place] = name, [*old, *new]
    return categories


def with_categories(x: Array, batch: Batch, categories: Categories) -> Array:
    """`x` with the numbers filled in, and NaN for a missing name."""
    flat = x.reshape(len(x), -1).copy()
    for place, (name, names) in categories.items():
        numbers = {text: float(number) for number, text in enumerate(names)} | {"": np.nan}
        wide = np.array([numbers[text] for text in columns.strings_of(batch[f"{CATEGORY}{place}"])])
        narrow, damaged = cast(wide, x.dtype)
        if damaged is not None or not np.array_equal(computable(narrow), wide, equal_nan=True):
            raise DataconvError(
                f"Expected the {len(names):,} names and any empty cells of the column {name} to "
                f"fit {dtype_name(x.dtype)}. Give --dtype float32, or --drop {name}."
            )
        flat[:, place] = narrow
    return flat.reshape(x.shape)


def decide_shape(shapes: Counter[Shape], ragged: bool) -> Pattern:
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


def decide_image_size(shapes: Counter[Shape], ragged: bool) -> Pattern:
    """As `decide_shape`, but for whole sizes: a few portraits among landscapes aren't damage."""
    sizes: Counter[Shape] = Counter()
    for shape, count in shapes.items():
        sizes[shape[1:]] += count
    usual = sizes.most_common(1)[0][1] >= _USUAL * sizes.total()
    return (None, *decide_shape(sizes, ragged or not usual))


def fits(shape: Shape, pattern: Pattern) -> bool:
    same = (wanted in (None, length) for length, wanted in zip(shape, pattern, strict=True))
    return len(shape) == len(pattern) and all(same)


def drop_misfits(piece: Piece, patterns: dict[str, Pattern]) -> tuple[Piece, Iterator[BadSample]]:
    """The piece without the samples of another shape, and those as errors."""
    suspects = [
        name
        for name, shape in piece.shapes.items()
        if name in patterns and (shape is None or not fits(shape, patterns[name]))
    ]
    if not suspects:
        return piece, iter(())
    batch = load_batch(piece.path)
    problems = {}
    for name in suspects:
        for row, shape in enumerate(map(tuple, columns.shapes_of(batch[name]).tolist())):
            if not fits(shape, patterns[name]):
                problems[row] = _explain(name, shape, patterns[name], LINE in batch)
    dropped = tuple(np.sort(list(problems)).tolist())
    return replace(piece, dropped=dropped), bad_samples(batch, problems)


def _explain(name: str, shape: Shape, pattern: Pattern, from_text: bool) -> str:
    expected, found = f"{name} of shape {show_shape(pattern)}", show_shape(shape)
    if from_text and len(shape) == len(pattern) == 2:
        expected, found = _rows(pattern), f"{_rows(shape)} up to this line"
    advice = ". If samples differ on purpose, give --ragged" if len(shape) == len(pattern) else ""
    if len(shape) == len(pattern) == 3 and pattern[0] is None and shape[0] in (1, 3):
        advice += ", or for images --resize and --crop"
    return f"expected {expected} like the other samples, found {found}{advice}"


def _rows(shape: Pattern) -> str:
    rows, values = shape
    height = "rows" if rows is None else counted(rows, "row")
    return height if values is None else f"{height} of {counted(values, 'value')}"
