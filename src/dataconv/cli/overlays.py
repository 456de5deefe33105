"""A sample's pictures in a preview: its images, with masks and boxes laid over the input."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import Any

import numpy as np

from dataconv.cli.mask_classes import class_name, is_stack, mask_classes, numbered_name
from dataconv.drawing import draw_pixels, thinned
from dataconv.dtypes import Array, computable
from dataconv.errors import printable
from dataconv.fields import BOX_LABELS, BOXES, Field, input_of, kind_of

# Red, green, blue and opacity.
Colour = tuple[float, float, float, float]

_CLEAR: Colour = (0, 0, 0, 0)
_GRAY: Colour = (0.85, 0.85, 0.85, 1)
_OPACITY = 0.55
# Steps of this share of the colour circle keep each new hue far from all before it.
_GOLDEN = 0.618034
# The names of more boxes would hide the image.
_MOST_NAMES, _MOST_BOXES = 12, 300
_MOST_IN_LEGEND = 60


def colour_of(number: int) -> Colour:
    saturation, brightness = [(0.9, 1), (0.55, 1), (1, 0.75)][number % 3]
    return (*colorsys.hsv_to_rgb(number * _GOLDEN % 1, saturation, brightness), 1)


class Overlays:
    """Draws the fields in `drawn`. Those in `pictures` get axes of their own, the input first.

    The first mask lies over the input, and each further one over a copy of it. A mask of amounts
    stands alone.
    """

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields, self._input = fields, input_of(fields)
        main = fields[self._input]
        others = {n: field for n, field in fields.items() if field.is_spatial and field is not main}
        masks = {name: field for name, field in others.items() if field.is_mask}
        self._stacks = [name for name, field in masks.items() if is_stack(field)]
        found = {n: mask_classes(field) for n, field in masks.items()}
        self.classes = {name: classes for name, classes in found.items() if classes}
        layers = [name for name in masks if name in (*self._stacks, *self.classes)]
        self._over_input = layers[:1] if main.is_image else []
        self._has_boxes = main.is_image and BOXES in others
        alone = [name for name in others if name not in (BOXES, *self._over_input)]
        self.pictures = [self._input, *alone]
        of_boxes = [name for name in (BOXES, BOX_LABELS) if self._has_boxes and name in fields]
        self.drawn = [*self.pictures, *self._over_input, *of_boxes]

    def colour(self, name: str, value: int) -> Colour:
        """A class's colour in the mask `name`. 0 is mostly the background, and stays clear."""
        classes = self.classes[name]
        if value == classes.void:
            return _GRAY
        # By place, as the few classes of a mask may have any numbers.
        return colour_of([own for own in classes.values if own].index(value)) if value else _CLEAR

    def legend(self) -> dict[str, Colour]:
        """The colours of the masks' most common classes, by their names."""
        entries = {}
        for name, classes in self.classes.items():
            prefix = f"{name}: " * (len(self.classes) > 1)
            for value in sorted(
                nlargest(_MOST_IN_LEGEND, classes.pixels, classes.pixels.__getitem__)
            ):
                text = numbered_name(self._fields[name], value, classes.void)
                text = prefix + printable(text[:24]) + " (clear)" * (value == 0)
                entries[text] = self.colour(name, value)
        for name in self._stacks:
            for plane in range(self._fields[name].fixed_shape[0])[:_MOST_IN_LEGEND]:
                entries[f"{name}[{plane}]"] = colour_of(plane)
        return entries

    def draw(self, group: Sequence[Any], sample: Mapping[str, Any]) -> None:
        main = self._fields[self._input]
        for axes, name in zip(group, self.pictures, strict=True):
            is_layer = name in (*self._stacks, *self.classes)
            if main.is_image or not is_layer:
                below = self._input if is_layer else name
                kind_of(self._fields[below]).draw(axes, sample[below])
            if is_layer:
                self._draw_mask(axes, name, sample[name])
        for name in self._over_input:
            self._draw_mask(group[0], name, sample[name])
        if self._has_boxes:
            self._draw_boxes(group[0], sample[BOXES], sample.get(BOX_LABELS))

    def _draw_mask(self, axes: Any, name: str, mask: Array) -> None:
        if not mask.size:
            return
        planes = thinned(mask.reshape(-1, *mask.shape[-2:]))
        colours = np.zeros((*planes.shape[1:], 4), np.float32)
        if classes := self.classes.get(name):
            values = np.where(planes[0] > 127, 255, 0) if classes.is_blurred else planes[0]
            for value in np.unique(values).tolist():
                colours[values == value] = self.colour(name, int(value))
        else:
            for number, plane in enumerate(planes):
                colours[plane > 0.5] = colour_of(number)
        colours[..., 3] *= _OPACITY
        draw_pixels(axes, colours, mask.shape, interpolation="nearest")

    def _draw_boxes(self, axes: Any, boxes: Array, labels: Array | None) -> None:
        numbers = [0] * len(boxes) if labels is None else computable(labels).astype(int).tolist()
        (width, height), named = (axes.get_xlim()[1], axes.get_ylim()[0]), set()
        axes.autoscale(False)
        for (left, top, right, bottom), number in zip(boxes[:_MOST_BOXES], numbers, strict=False):
            colour = colour_of(number)
            corners = [left, right, right, left], [top, top, bottom, bottom]
            axes.fill(*corners, fill=False, edgecolor=colour, linewidth=1.2, clip_on=False)
            if labels is None or (len(boxes) > _MOST_NAMES and number in named):
                continue
            named.add(number)
            # A name stays within the image, whichever edge its box is at.
            is_right = left > 0.7 * width
            is_light = np.dot(colour[:3], (0.3, 0.6, 0.1)) > 0.45
            axes.text(
                right if is_right else left,
                top,
                printable(class_name(self._fields[BOX_LABELS], number)[:24]),
                fontsize=6.5,
                color="black" if is_light else "white",
                ha="right" if is_right else "left",
                va="top" if top < 0.08 * height else "bottom",
                bbox={"facecolor": colour, "linewidth": 0, "pad": 0.8},
                in_layout=False,
            )
