"""The schema: what each staged column becomes in the output."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataconv.converter.categories import Categories, decide_categories, with_categories
from dataconv.converter.imaging import SUMS, in_colour
from dataconv.converter.labelling import Labelling, decide_labels, renumber
from dataconv.converter.shapes import Pattern
from dataconv.converter.survey import ColumnSurvey, Survey
from dataconv.core import columns
from dataconv.core.columns import RAW, TEXT, Batch, Column
from dataconv.core.dtypes import BFLOAT16, DTYPES, cast, computable, dtype_name
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import Field
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.wording import counted, show_shape
from dataconv.readers.protocol import Reader

_IMAGE_SHAPES = {(784,): "1,28,28", (28, 28): "1,28,28", (3072,): "3,32,32"}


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
        if name == "x" and self.has_images and field.shape[0] == 3:
            column = in_colour(column)
        if field.encoding != RAW:
            return column
        before = columns.values_of(column)
        values, damaged = cast(before, field.stored_dtype)
        if damaged is not None:
            place = int(damaged.argmax())
            row = columns.offsets_of(columns.sizes_of(column)).searchsorted(place, "right") - 1
            raise DataconvError(
                f"{columns.strings_of(batch['key'])[row]}: expected {name} to fit {field.dtype}, "
                f"found {computable(before).flat[place]}. Give a wider "
                f"{'--label-dtype' if name == 'y' else '--dtype'}."
            )
        if name == "x" and self.categories:
            values = with_categories(values, batch, self.categories)
        if field.dense:
            return values.reshape(len(column), *field.fixed_shape)
        return columns.to_ragged(columns.with_values(column, values))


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
        dtype = "str" if encoding == TEXT else None
        if name == "y":
            labelling = _labelling(column, shape, reader, options, notes)
            dtype = labelling.dtype
            if encoding == TEXT or shape == (1,):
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
