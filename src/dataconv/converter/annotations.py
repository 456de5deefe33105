"""Staging masks and boxes: checking them, and turning, resizing and cutting them with the image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.codecs.image import orientation_of, turned
from dataconv.codecs.mask import colours_of, decode_mask, pack_mask, unpack_mask
from dataconv.columns import IMAGE_FILE, RAW, UTF8, Batch, Column
from dataconv.converter.chunks import dtype_column, located, sums_column
from dataconv.converter.frames import FRAME, Frame
from dataconv.converter.rules import Treatment
from dataconv.dtypes import DTYPES, Array, computable, is_whole
from dataconv.errors import BadSample, UsageError
from dataconv.fields import BOXES, KEY, MaskKind
from dataconv.messages import counted, show_shape
from dataconv.moves import BORDER, Move, has_area, moved_boxes, picked, source_pixels
from dataconv.options import ImageOptions
from dataconv.readers.base import BOX_FRAME, Found, Tally
from dataconv.statistics import pixel_counts

# Annotation tools round, and some count pixels from 1.
_OVERSHOOT = 0.01
# By EXIF orientation: whether it flips top and bottom, and left and right, after any transposing.
_FLIPS = {2: (0, 1), 3: (1, 1), 4: (1, 0), 6: (0, 1), 7: (1, 1), 8: (1, 0)}


def store_annotations(
    treatments: Mapping[str, Treatment], options: ImageOptions, batch: Batch
) -> Iterator[Found]:
    """Yield the batch with these fields as they are staged: masks, boxes and per-box values."""
    samples = {name: _samples_of(name, batch[name], own) for name, own in treatments.items()}
    done: dict[int, dict[str, Any]] = {}
    tallies: Counter[str] = Counter()
    palette: dict[tuple[str, int], bytes] = {}
    for row, key in enumerate(columns.strings_of(batch[KEY])):
        sample = _Sample(batch, row, options, palette)
        try:
            done[row] = sample.staged({n: own[row] for n, own in samples.items()}, treatments)
        except BadSample as bad:
            yield located(bad, batch, sample.field, row).within(key)
        else:
            tallies.update(sample.remarks)
    yield from (Tally(*entry) for entry in sorted(tallies.items()))
    if done:
        rest = {name: column for name, column in batch.items() if name not in treatments}
        staged = columns.take_batch(rest, np.array(list(done)))
        for name in treatments:
            staged |= _columns_of(name, [sample[name] for sample in done.values()])
        yield staged


def _samples_of(name: str, column: Column, treatment: Treatment) -> list[Any]:
    ragged = columns.to_ragged(column)
    if ragged.encoding == UTF8 and treatment.kind not in (BOXES, MaskKind.name):
        return columns.name_lists_of(ragged)
    if ragged.encoding == IMAGE_FILE and treatment.kind == MaskKind.name:
        return list(zip(ragged.flat_samples(), ragged.shapes.tolist(), strict=True))
    if ragged.encoding != RAW:
        raise UsageError(
            f"Expected numbers for {name}, found {'text' if ragged.encoding == UTF8 else 'images'}."
            " Give --field another source or kind."
        )
    return ragged.arrays()


class _Packed:
    """A mask as it is stored, and what is known of it."""

    def __init__(self, mask: Array) -> None:
        self.file, self.counts = pack_mask(mask), pixel_counts(mask)
        self.shape, self.dtype = mask.shape, mask.dtype


def _columns_of(name: str, values: list[Any]) -> Batch:
    if isinstance(values[0], list):
        return {name: columns.from_name_lists(values)}
    dtype = np.result_type(*{value.dtype for value in values})
    if not isinstance(values[0], _Packed):
        return {name: columns.from_arrays([value.astype(dtype, copy=False) for value in values])}
    return {
        name: columns.from_files([v.file for v in values], np.array([v.shape for v in values])),
        sums_column(name): columns.to_ragged(columns.from_arrays([v.counts for v in values])),
        dtype_column(name): np.empty((len(values), 0), dtype),
    }


class _Sample:
    """`field` is the one being staged. Without a `frame`, the input is no image.

    `palette` has the colour that earlier samples gave each number of each mask.
    """

    def __init__(
        self, batch: Batch, row: int, options: ImageOptions, palette: dict[tuple[str, int], bytes]
    ) -> None:
        frame, claimed = (
            columns.values_of(batch[name])[row].tolist() if name in batch else None
            for name in (FRAME, BOX_FRAME)
        )
        self.frame = frame and Frame(*frame)
        self.moves = self.frame.moves(options) if self.frame else []
        self.claimed_size = tuple(claimed) if claimed and all(claimed) else None
        self.field, self.remarks, self._palette = BOXES, set[str](), palette

    def staged(self, values: dict[str, Any], treatments: Mapping[str, Treatment]) -> dict[str, Any]:
        masks = {name: own for name, own in treatments.items() if own.kind == MaskKind.name}
        for self.field, treatment in masks.items():
            values[self.field] = self._mask(values[self.field], treatment)
        if BOXES in values:
            self.field = BOXES
            stays = has_area(boxes := self._boxes(values[BOXES], treatments[BOXES]))
            values[BOXES] = boxes
        for self.field, treatment in treatments.items():
            value = values[self.field]
            if treatment.per_box:
                value = _of_boxes_that_stay(value, stays)
            if self.field in masks and treatment.store != "raw" and is_whole(value.dtype):
                value = _Packed(value)
            values[self.field] = value
        return values

    def _mask(self, value: Any, treatment: Treatment) -> Array:
        mask, is_upright = value, treatment.stored_dtype is not None
        if isinstance(value, tuple) and treatment.stored_dtype:
            mask = unpack_mask(value[0], value[1], DTYPES[treatment.stored_dtype])
        elif isinstance(value, tuple):
            mask = decode_mask(data := value[0].tobytes(), self.remarks)
            is_upright = orientation_of(data) != 1
            for number, colour in colours_of(data, mask).items():
                if self._palette.setdefault((self.field, number), colour) != colour:
                    self.remarks.add(
                        "masks whose palette gives a number another colour than other masks do: "
                        "{}. The numbers are stored. If the colours are the classes, save all "
                        "masks with one palette"
                    )
        if mask.ndim < 2:
            raise BadSample(f"expected a mask of (height, width), found {show_shape(mask.shape)}")
        if self.frame is None:
            return mask  # type: ignore[no-any-return]
        if mask.ndim == 3 and mask.shape[2] == 1 < self.frame.width:
            mask = mask[..., 0]
        turn = self.frame.turn_for(self.field, mask.shape[-2:], is_upright, self.remarks)
        if mask.size and not is_upright:
            # The boxes were drawn on the same picture.
            self.claimed_size = self.claimed_size or mask.shape[-2:]
        if not mask.size:
            mask = mask.reshape(0, *self.frame.size)
        elif turn != 1:
            mask = np.moveaxis(turned(np.moveaxis(mask, (-2, -1), (0, 1)), turn), (0, 1), (-2, -1))
        if mask.shape[-2:] != self.frame.size:
            raise BadSample(
                f"expected a mask of its image's size, {_shown(self.frame.size)}, found "
                f"{_shown(mask.shape[-2:])}. See that the two belong together, and save them "
                f"with one size. If it is no mask, give --field {self.field}:image=..."
            )
        if self.moves:
            rows, cells = (source_pixels(self.moves, axis)[0] for axis in (0, 1))
            if BORDER in rows or BORDER in cells:
                self.remarks.add("masks smaller than --crop, which got a border of class 0: {}")
            mask = picked(mask, rows, cells)
        return mask  # type: ignore[no-any-return]

    def _boxes(self, boxes: Array, treatment: Treatment) -> Array:
        if boxes.size and (boxes.ndim > 2 or boxes.shape[-1:] != (4,)):
            raise BadSample(f"expected boxes of shape (N, 4), found {show_shape(boxes.shape)}")
        boxes = computable(boxes).reshape(-1, 4).astype(np.float64)
        is_sound = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= boxes[:, :2]).all(axis=1)
        if not is_sound.all():
            raise BadSample(
                "expected each box as left, top, right and bottom, found "
                f"{_first(boxes, ~is_sound)}"
            )
        if self.frame is not None:
            boxes = self._within_image(boxes, self.frame, treatment.stored_dtype is not None)
        if not (before := has_area(boxes := boxes.astype(np.float32))).all():
            self.remarks.add("samples with a box of no width or height, which was left out: {}")
        if self.moves:
            (boxes,) = moved_boxes([boxes], self.moves)
            if (has_area(boxes) != before).any():
                self.remarks.add("samples that lost a box, as it lies outside --crop: {}")
        return boxes

    def _within_image(self, boxes: Array, frame: Frame, is_upright: bool) -> Array:
        """The boxes in the pixels of the upright image."""
        size = self.claimed_size
        if size == (1, 1):
            boxes, size, is_upright = boxes * _limits(frame.size), frame.size, True
        elif size not in (None, frame.size, frame.size_in_file):
            raise BadSample(
                f"expected boxes for an image of {_shown(frame.size)}, found them drawn on one of "
                f"{_shown(size)}. If the image was resized since, scale its boxes alike"
            )
        elif size is None and not is_upright:
            fitting = [s for s in {frame.size, frame.size_in_file} if not _outside(boxes, s).any()]
            size = fitting[0] if len(fitting) == 1 else None
        turn = frame.turn_for(BOXES, size, is_upright or not len(boxes), self.remarks)
        size = frame.size if turn == 1 else frame.size_in_file
        if (outside := _outside(boxes, size)).any():
            raise BadSample(
                f"expected each box to lie within its image of {_shown(size)}, found "
                f"{_first(boxes, outside)} as left, top, right and bottom"
            )
        if boxes.size and 0 < boxes.max() <= 1 < min(size) // 16:
            self.remarks.add(
                "samples whose boxes all lie within the first pixel: {}. If those are fractions of "
                "the image, multiply them by its width and height"
            )
        clipped = boxes.clip(0, _limits(size))
        if (abs(clipped - boxes) > 0.5).any():
            self.remarks.add(
                "samples with a box a little past the image's edge, cut back to it: {}"
            )
        whole = Move.cut(np.array([frame.size]), 0, frame.size)
        flips = whole._replace(flips=np.array([_FLIPS.get(turn, (0, 0))], bool))
        return moved_boxes([clipped[:, [1, 0, 3, 2]] if turn > 4 else clipped], [flips])[0]


def _of_boxes_that_stay(value: Any, stays: Array) -> Any:
    value = value if isinstance(value, list) else np.atleast_1d(value)
    if len(value) != len(stays):
        boxes = counted(len(stays), "box", "boxes")
        raise BadSample(f"expected an entry for each of the {boxes}, found {len(value):,}")
    if isinstance(value, list):
        return [name for name, own in zip(value, stays, strict=True) if own]
    return value[stays]


def _limits(size: tuple[int, ...]) -> Array:
    return np.array(size[::-1] * 2)


def _outside(boxes: Array, size: tuple[int, ...]) -> Array:
    slack = np.maximum(1, _OVERSHOOT * _limits(size))
    return np.asarray(((boxes < -slack) | (boxes > _limits(size) + slack)).any(axis=1))


def _first(boxes: Array, chosen: Array) -> str:
    return f"({', '.join(f'{value:.6g}' for value in boxes[chosen][0])})"


def _shown(size: tuple[int, ...]) -> str:
    return f"{size[1]} x {size[0]}"
