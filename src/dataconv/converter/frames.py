"""What a sample's other fields need to know of its image, in order to stay with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataconv.codecs.image import height_and_width, resized_size
from dataconv.columns import Column, shapes_of, take
from dataconv.dtypes import DType, is_whole
from dataconv.fields import ImageKind, MaskKind
from dataconv.geometry import Size, centre_corner
from dataconv.moves import Move, proportions
from dataconv.options import ImageOptions

# The hidden column with each sample's `Frame`, while a batch is staged.
FRAME = "_frame"
# By chance, a table or a list of boxes could have the size of a smaller image.
_LEAST_SIDE = 5


class Frame(NamedTuple):
    """The input's upright size before any flag changed it, and the EXIF tag that turned it."""

    height: int
    width: int
    orientation: int = 1

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def size_in_file(self) -> Size:
        return (self.width, self.height) if self.orientation > 4 else self.size

    def moves(self, options: ImageOptions) -> list[Move]:
        """What --resize, --max-side and --crop do to the image."""
        moves, size = [], resized_size(self.size, options.resize, options.max_side)
        if size != self.size:
            moves.append(Move.resize(np.array([self.size]), size))
        if options.crop and (crop := height_and_width(options.crop)) != size:
            moves.append(Move.cut(np.array([size]), centre_corner(size, crop), crop))
        return moves

    def turn_for(
        self, name: str, size: Sequence[int] | None, is_upright: bool, remarks: set[str]
    ) -> int:
        """The orientation by which to turn a field that was drawn on a picture of this size.

        Where the size doesn't tell, it is the image's own, unless the field `is_upright`.
        """
        if size and self.size != self.size_in_file and size[0] != size[1]:
            return 1 if (size[0] > size[1]) == (self.height > self.width) else self.orientation
        if self.orientation == 1 or is_upright:
            return 1
        remarks.add(
            f"images that their EXIF tag turned, with {name} turned likewise: {{}}. If {name} was "
            "drawn on the upright pictures, as dataconv preview would show, save them upright"
        )
        return self.orientation


def guessed_kinds(column: Column, images: Column) -> set[str | None]:
    """The `guessed_kind` of each sample."""
    one, image = (shapes_of(take(own, slice(1))).size for own in (column, images))
    if one < 2 or image != 3:
        return {None}
    pairs = np.unique(np.hstack([shapes_of(column), shapes_of(images)[:, 1:]]), axis=0).tolist()
    return {guessed_kind(pair[:-2], column.dtype, pair[-2:]) for pair in pairs}


def guessed_kind(shape: Sequence[int], dtype: DType, image: Sequence[int]) -> str | None:
    """The kind of an array that has a value for each pixel of an image of the size `image`."""
    if len(shape) not in (2, 3) or min(*image, *shape[-2:]) < _LEAST_SIDE:
        return None
    if tuple(shape[-2:]) == tuple(image):
        is_picture = len(shape) == 3 and (shape[0] == 3 or not is_whole(dtype))
        return ImageKind.name if is_picture else MaskKind.name
    down, across = proportions(np.array([image]), np.array([shape[-2:]]))[0].tolist()
    factor = max(down, 1 / down)
    is_scaled = down == across and math.isclose(factor, round(factor))
    return ImageKind.name if is_scaled and len(shape) == 3 and shape[0] in (1, 3) else None
