"""The schema: what each staged column becomes in the output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv.converter.labelling import decide_labels, renumber
from dataconv.converter.shapes import Pattern
from dataconv.converter.survey import ColumnSurvey, Survey
from dataconv.core import columns
from dataconv.core.columns import TEXT, Batch, Column
from dataconv.core.dtypes import BFLOAT16, DTYPES, cast, computable, dtype_name
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import Field
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.wording import show_shape
from dataconv.readers.protocol import Reader


@dataclass(frozen=True)
class Schema:
    fields: dict[str, Field]
    classes: list[str] | None
    label_numbers: dict[Any, int] | None

    def finish(self, batch: Batch) -> Batch:
        """A staged batch as it is stored."""
        return {name: self._finish(name, batch) for name in self.fields if name in batch}

    def _finish(self, name: str, batch: Batch) -> Column:
        column, field = batch[name], self.fields[name]
        if name == "y" and self.label_numbers is not None:
            column = renumber(column, self.label_numbers)
        if field.encoding == TEXT:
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
        if field.dense:
            return values.reshape(len(column), *field.fixed_shape)
        return columns.to_ragged(columns.with_values(column, values))


def decide_schema(
    survey: Survey, patterns: dict[str, Pattern], reader: Reader, options: Options, notes: Notes
) -> Schema:
    fields, classes, numbers = {}, None, None
    for name in sorted(survey, key=lambda name: {"x": 0, "y": 1, "key": 3}.get(name, 2)):
        column, shape = survey[name], patterns[name]
        if len(column.encodings) > 1:
            raise DataconvError(
                f"Expected {name} to be of one kind in all samples, found both text and numbers. "
                "Make them alike in the source."
            )
        (encoding,) = column.encodings
        dtype = None
        if name == "y":
            labelling = decide_labels(column, shape, reader.classes, options, notes)
            dtype, classes, numbers = labelling.dtype, labelling.classes, labelling.numbers
            if encoding == TEXT or shape == (1,):
                encoding, shape = columns.RAW, ()
        dtype = dtype or ("str" if encoding == TEXT else _common_dtype(name, column, notes))
        names = reader.column_names if name == "x" and options.shape is None else None
        fields[name] = Field(dtype, shape, encoding, names)
        if None in shape and not options.ragged:
            notes.notice(
                f"The samples differ in size, so {name} is stored ragged, as {show_shape(shape)}. "
                f"Batches are padded, and the field {name}_length has the lengths."
            )
    return Schema(fields, classes, numbers)


def _common_dtype(name: str, column: ColumnSurvey, notes: Notes) -> str:
    if len(column.dtypes) == 1:
        return dtype_name(*column.dtypes)
    common = np.result_type(
        *(DTYPES["float32"] if d == BFLOAT16 else d for d in column.dtypes)
    ).name
    found = " and ".join(sorted(map(dtype_name, column.dtypes)))
    notes.notice(f"{name} is {found} in different samples, and is stored as {common}.")
    return common
