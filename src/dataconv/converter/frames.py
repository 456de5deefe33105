"""What a sample's other fields need to know of its image, in order to stay with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataconv.codecs.image import height_and_width, resized_size
from dataconv.geometry import Size, centre_corner
from dataconv.moves import Move
from dataconv.options import ImageOptions

# The hidden column with each sample's `Frame`, while a batch is staged.
FRAME = "_frame"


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
            f"images that their EXIF tag turned, with their {name} turned likewise: {{}}. Look at "
            "them with dataconv preview. If the two don't match, save those images upright"
        )
        return self.orientation
