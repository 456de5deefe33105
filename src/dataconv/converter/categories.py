"""Numbering the names in a table's text columns."""

from __future__ import annotations

import numpy as np

from dataconv.converter.survey import MOST_CLASSES, Survey
from dataconv.core import columns
from dataconv.core.columns import Batch
from dataconv.core.dtypes import Array, cast, computable, dtype_name
from dataconv.core.errors import DataconvError
from dataconv.core.natural import natural_key
from dataconv.readers.protocol import CATEGORY

# By a column's place in `x`: its name, and the names that it holds in order.
Categories = dict[int, tuple[str, list[str]]]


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
