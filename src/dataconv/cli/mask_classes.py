"""What a mask's values stand for, judged by how many pixels have each."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from dataconv.fields import Field

_WHITE = 255
# Data sets mark unlabelled pixels with one of these.
_VOIDS = (_WHITE, 65535, -1, -100)
# Up to here, numbers are taken as classes however many between them are unused.
_LOW_NUMBERS = 64
# More values with gaps between them are amounts, such as depths.
_MOST_SPARSE = 64
# JPEG leaves most pixels of a black and white mask this near to either.
_BLUR, _MOST_PIXELS = 16, 0.9


class MaskClasses(NamedTuple):
    """The `pixels` that have each value, in order, and the `void` value that means no class.

    A mask that `is_blurred` is black and white, with grays at its edges: it has two classes, 0 and
    255, which part at 127.
    """

    pixels: dict[int, int]
    void: int | None = None
    is_blurred: bool = False

    @property
    def values(self) -> list[int]:
        return [value for value in self.pixels if value != self.void]


def mask_classes(*splits: Field) -> MaskClasses | None:
    """From one field in one or more splits. It is None unless that is a mask of class numbers."""
    counts: Counter[int] = Counter()
    for field in splits:
        if is_stack(field) or not (own := (field.statistics or {}).get("pixels")):
            return None
        counts.update({int(value): count for value, count in own.items()})
    pixels, names = dict(sorted(counts.items())), splits[0].classes
    for void in (None, *(value for value in _VOIDS if value in pixels)):
        values = [value for value in pixels if value != void]
        # Beside 0 alone, white is the object, unless the names have more classes.
        is_object = values == [0] and (void or 0) > 0 and len(names or ()) <= 2
        if values and not is_object and are_class_numbers(values, names):
            return MaskClasses(pixels, void)
    if min(pixels) >= 0 and max(pixels) == _WHITE and _WHITE - 1 in pixels:
        sure = sum(count for value, count in pixels.items() if not _BLUR <= value < 256 - _BLUR)
        if sure > _MOST_PIXELS * counts.total():
            white = sum(count for value, count in pixels.items() if value > _WHITE // 2)
            return MaskClasses({0: counts.total() - white, _WHITE: white}, is_blurred=True)
        return None
    return MaskClasses(pixels) if len(pixels) <= _MOST_SPARSE else None


def is_stack(mask: Field) -> bool:
    """Whether a mask has a plane for each instance or each class, not one of class numbers."""
    return any(length != 1 for length in mask.shape[:-2])


def are_class_numbers(values: list[int], names: list[str] | None) -> bool:
    """Whether sorted values can number a model's outputs as they are."""
    low, high = values[0], values[-1]
    if names and high < len(names):
        return low >= 0
    # Every gray up to white is a picture, not 256 classes.
    is_gray = high in (_WHITE - 1, _WHITE)
    return low >= 0 and high < max(_LOW_NUMBERS, 2 * len(values)) and not is_gray


def class_name(field: Field, number: int) -> str:
    """The name of a mask's or a box's class, or its number where it has none."""
    names = field.classes or ()
    return names[number] if 0 <= number < len(names) else str(number)


def numbered_name(field: Field, number: int, void: int | None = None) -> str:
    name = "ignore" if number == void else class_name(field, number)
    return name if name == str(number) else f"{number} = {name}"
