"""Arrow tables whose cells hold lists, tensors or files, as a record for each row."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dataconv.errors import BadSample
from dataconv.messages import Notes, some
from dataconv.options import ReadOptions
from dataconv.readers.arrow_tables import is_list, plain_column, rounding
from dataconv.readers.base import Found
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.choose_roles import choose_roles
from dataconv.readers.objects.detection import has_no_boxes
from dataconv.readers.objects.records import FEATURE_WORDS, named_like
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.objects.values import audio_in, to_value
from dataconv.readers.selection import LABEL_WORDS


def survey_records(
    batch: Any, options: ReadOptions, notes: Notes, where: str, classes: Mapping[str, list[str]]
) -> tuple[MemberRoles, dict[str, Any], tuple[str, ...]]:
    """The members' roles, the record that they were chosen by, and the columns of raw bytes."""
    if twice := [name for name, count in Counter(batch.schema.names).items() if count > 1]:
        raise BadSample(f"expected a name for each column, found {some(twice)} twice. Rename one")
    rows = list(_records(batch, ()))
    raw = tuple(name for name in rows[0] if any(_is_raw(row[name]) for row in rows))
    record, *others = sorted(_records(batch, raw), key=has_no_boxes)
    # A null in the first row must not hide the input or the label.
    for name in named_like(record, LABEL_WORDS) + named_like(record, FEATURE_WORDS):
        if record[name] is None:
            record[name] = next((row[name] for row in rows if row[name] is not None), None)
    roles = choose_roles([record, *others], options, notes, where, classes=classes)
    used = {name for own in roles.fields.values() for name in own}
    if kept := [name for name in raw if name in used]:
        notes.notice(f"The bytes in column {some(kept)} are stored as they are, as uint8.")
    return roles, record, raw


def read_records(
    batch: Any, roles: MemberRoles, raw: Collection[str], key: str, first: int
) -> Iterator[Found]:
    import pyarrow as pa

    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for own in roles.fields.values():
        stacked = {name: plain_column(columns[name]) for name in own if name in columns}
        values = {name: _leaves(column) for name, column in stacked.items()}
        has_floats = not all(pa.types.is_signed_integer(c.type) for c in values.values())
        for name, column in values.items():
            has_holes = column.null_count and is_list(stacked[name].type)
            yield from rounding(name, column, has_holes or (has_floats and len(own) > 1))
    records = enumerate(_records(batch, raw), first)
    yield from batches_of(((f"{key}:{number}", row) for number, row in records), roles)


def _leaves(column: Any) -> Any:
    return _leaves(plain_column(column.flatten())) if is_list(column.type) else column


def _is_raw(cell: Any) -> bool:
    """Whether a cell has bytes that are neither a known kind of file nor UTF-8 text."""
    with suppress(BadSample):
        if (
            isinstance(cell, bytes)
            and not audio_in(cell)
            and isinstance(value := to_value(cell), np.ndarray | str)
        ):
            return value.encode() != cell if isinstance(value, str) else value.tobytes() == cell
    return False


def _records(batch: Any, raw: Collection[str]) -> Iterator[dict[str, Any]]:
    values = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        cells = cells_of(field, column)
        if field.name in raw:
            cells = [None if cell is None else np.frombuffer(cell, np.uint8) for cell in cells]
        values.append(cells)
    return (dict(zip(batch.schema.names, row, strict=True)) for row in zip(*values, strict=True))


def cells_of(field: Any, column: Any) -> Any:
    """A column's cells. Lists of numbers keep their dtype, which Python's lists would lose."""
    import pyarrow as pa

    column = plain_column(column)
    shape, axes = _tensor_layout(field)
    if shape == "its own":
        lists, shapes = (cells_of(pa.field("", own.type), own) for own in column.flatten())
        return [_shaped(flat, own, axes) for flat, own in zip(lists, shapes, strict=True)]
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64(), safe=False)
    if not is_list(column.type):
        return column.to_pylist()
    kind = column.type.value_type
    is_simple = pa.types.is_primitive(kind) or pa.types.is_list(kind) or pa.types.is_struct(kind)
    if is_simple and not isinstance(column.type, pa.ListViewType | pa.LargeListViewType):
        cells = column.to_numpy(zero_copy_only=False)
    else:
        cells = _split(column)
    return cells if shape is None else [_shaped(flat, shape, axes) for flat in cells]


def _split(column: Any) -> list[Any]:
    """The cells of a column of lists that Arrow can't give to NumPy, or not as numbers."""
    import pyarrow as pa
    from pyarrow import compute

    flat = column.flatten()
    is_primitive = pa.types.is_primitive(flat.type)
    items = flat.to_numpy(False) if is_primitive else cells_of(column.type.value_field, flat)
    sizes = compute.list_value_length(column).to_pylist()
    ends = np.cumsum([size or 0 for size in sizes]).tolist()
    return [None if n is None else items[end - n : end] for n, end in zip(sizes, ends, strict=True)]


def _tensor_layout(field: Any) -> tuple[Any, list[int] | None]:
    """The shape of a column of tensors, or else None; and the order of their axes."""
    kind, about = field.type, field.metadata or {}
    name = getattr(kind, "extension_name", about.get(b"ARROW:extension:name", b"").decode())
    try:
        # Arrow leaves here what it doesn't know, such as the shape of Ray's tensors.
        details = json.loads(about.get(b"ARROW:extension:metadata", b"null"))
    except ValueError:
        details = None
    if name == "arrow.variable_shape_tensor":
        order = re.search(r"permutation=(\[[\d, ]*\])", str(kind))
        return "its own", json.loads(order[1]) if order else (details or {}).get("permutation")
    if "tensor" not in name.lower():
        return None, None
    is_shape = isinstance(details, list) and all(isinstance(length, int) for length in details)
    return getattr(kind, "shape", details if is_shape else None), getattr(kind, "permutation", None)


def _shaped(flat: Any, shape: Any, axes: list[int] | None) -> Any:
    try:
        return (
            None if flat is None else np.reshape(flat, shape).transpose(axes or range(len(shape)))
        )
    except ValueError:
        raise BadSample(f"expected tensors of shape {shape}, found {len(flat)} values") from None
