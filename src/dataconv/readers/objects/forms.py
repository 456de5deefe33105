"""How a record's member becomes a value of its field's kind. Each function raises BadSample."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv.codecs.image import as_png, decode_image, pixels_of
from dataconv.columns import NAME_END, join_names
from dataconv.dtypes import DTYPES, Array, computable
from dataconv.errors import BadSample
from dataconv.readers.base import FieldPlan
from dataconv.readers.objects.values import Value, as_text, describe, is_pil_image, to_value


@dataclass(frozen=True)
class Form:
    """What a field is, and how its member is read where `to_value` would not do."""

    plan: FieldPlan
    read: Callable[[Any], Value] | None = None
    # Whether the first axis counts things, so that samples of one length are chance.
    is_list: bool = False
    # For a field with an entry for each box: the dtype and shape of one entry.
    entry: tuple[str, tuple[int, ...]] | None = None

    def without_boxes(self, picture: Value) -> Value:
        """The value in a sample with no boxes. Datasets omit it there, or give any dtype."""
        if self.entry is None:
            return ""
        dtype, shape = self.entry
        if self.plan.kind == "mask" and isinstance(picture, bytes):
            shape = decode_image(picture).shape[:2]
        elif self.plan.kind == "mask":
            shape = np.shape(picture)[-2:]
        return np.empty((0, *shape), DTYPES[dtype])


def are_names(thing: Any) -> bool:
    """Whether a thing is a list of strings."""
    if isinstance(thing, np.ndarray):
        return thing.ndim == 1 and thing.dtype.kind in "OU" and all(map(_is_string, thing))
    return isinstance(thing, list | tuple | set) and bool(thing) and all(map(_is_string, thing))


def _is_string(thing: object) -> bool:
    return isinstance(thing, str)


def as_names(thing: Any) -> str:
    """A list of names, as `columns.from_name_lists` has it."""
    if not are_names(thing):
        thing = as_numbers(thing).tolist()
    names = [str(name) for name in (sorted(thing) if isinstance(thing, set) else thing)]
    if odd := [name for name in names if NAME_END in name]:
        raise BadSample(f"expected names without control characters, found {odd[0]!r}")
    return join_names(names)


def as_numbers(thing: Any) -> Array:
    """A list of class numbers."""
    values = to_value(sorted(thing) if isinstance(thing, set) else thing)
    if isinstance(values, np.ndarray) and values.ndim < 2:
        with np.errstate(invalid="ignore"):
            whole = computable(values).astype(np.int64)
        if np.array_equal(whole, computable(values)):
            return whole.reshape(-1)
    raise BadSample(f"expected a list of class numbers, found {describe(thing)}")


def as_distinct_numbers(thing: Any) -> Array:
    """For tags that were only guessed to be such, as a class for each word would be lost."""
    if len(set(numbers := as_numbers(thing))) < len(numbers):
        raise BadSample(
            f"expected each tag once, found {numbers.tolist()}. If the order or the count matters, "
            "give the field the kind array, as in --field y:array=NAME"
        )
    return numbers


def as_string(thing: Any) -> str:
    if isinstance(thing, str | bytes):
        return as_text(thing)
    if isinstance(thing, list) and all(isinstance(item, str | dict) for item in thing):
        with suppress(TypeError):
            return json.dumps(thing, ensure_ascii=False)
    value = to_value(thing)
    if isinstance(value, np.ndarray) and value.size == 1:
        return str(computable(value).item())
    if not isinstance(value, str):
        raise BadSample(f"expected a text or one number, found {describe(thing)}")
    return value


def as_picture(thing: Any) -> Value:
    """In colours, even if it has a palette."""
    return to_value(thing.convert("RGB") if getattr(thing, "mode", "") == "P" else thing)


def as_mask(thing: Any) -> Value:
    """A PIL image as (height, width). One in colours goes on as a file, for its own message."""
    if not is_pil_image(thing):
        return to_value(thing)
    if len(thing.getbands()) > 1:
        return as_png(pixels_of(thing, set()))
    return to_value(np.asarray(thing, np.uint8 if thing.mode == "1" else None))
