"""Applying --dtype, --shape and the image options to what a reader yields."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dataconv import columns
from dataconv.codecs.audio import full_scale, rescaled
from dataconv.columns import IMAGE_FILE, RAW, Batch, Column, Ragged
from dataconv.converter.annotations import store_annotations
from dataconv.converter.chunks import bad_samples, is_hidden
from dataconv.converter.frames import FRAME, Frame
from dataconv.converter.images import store_images
from dataconv.converter.rules import Treatment
from dataconv.dtypes import DTYPES, Array, cast, computable
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import (
    BOXES,
    KEY,
    AudioKind,
    ImageKind,
    MaskKind,
    guessed_kind,
    has_bands_first,
)
from dataconv.messages import show_shape
from dataconv.options import ArrayOptions, ImageOptions
from dataconv.readers.base import BOX_FRAME, Found, Tally, file_column


def conform(batch: Batch, input: str, treatments: Mapping[str, Treatment]) -> Iterator[Found]:
    """Yield the batch with each field treated, less the samples for which that fails."""
    own = {n: treatments.get(n, Treatment()) for n in batch if n != input and not is_hidden(n)}
    may_follow = any(t.follows or _has_planes(batch[name]) for name, t in own.items())
    found: Iterable[Found] = [batch]
    main = treatments[input]
    if input in batch:
        found = _treated(found, input, batch[input], main, notes_frames=may_follow)
    if may_follow:
        found = _applied(partial(_with_followers, input, main, own), found)
    return iter(found)


def _has_planes(column: Column) -> bool:
    return columns.encoding_of(column) == IMAGE_FILE or columns.count_axes(column) > 1


def _treated(
    found: Iterable[Found], name: str, column: Column, treatment: Treatment, notes_frames: bool
) -> Iterable[Found]:
    if treatment.kind == MaskKind.name:
        return _applied(partial(store_annotations, {name: treatment}, ImageOptions()), found)
    if treatment.kind == AudioKind.name and treatment.images.are_given:
        raise UsageError(
            f"{name} is audio, which the flags for images don't apply to. To cut clips, open the "
            "dataset with crop=STEPS."
        )
    as_images = partial(store_images, name, treatment, notes_frames=notes_frames)
    # Image files are decoded and then cast; arrays get their shape, and only then are images.
    if are_files := columns.encoding_of(column) == IMAGE_FILE:
        found = _applied(as_images, found)
    if treatment.arrays != ArrayOptions():
        found = _applied(partial(_cast_and_reshape, name, treatment), found)
    if not are_files and (treatment.images.are_given or treatment.kind == ImageKind.name):
        found = _applied(as_images, found)
    return found


def _applied(step: Callable[[Batch], Iterable[Found]], items: Iterable[Found]) -> Iterator[Found]:
    for item in items:
        if isinstance(item, dict) and columns.length_of(item):
            yield from step(item)
        else:
            yield item


def _with_followers(
    input: str, main: Treatment, others: Mapping[str, Treatment], batch: Batch
) -> Iterator[Found]:
    """Treat the other fields of a batch whose input is done."""
    options, treatments = main.images, dict(others)
    shapes = columns.shapes_of(batch.get(input, batch[KEY]))
    if FRAME not in batch and all(map(has_bands_first, shapes.tolist())):
        batch = batch | {FRAME: np.column_stack([shapes[:, 1:], np.ones(len(shapes), np.int64)])}
    frames = [Frame(*own) for own in columns.values_of(batch.get(FRAME, np.empty(0))).tolist()]
    for name, own in others.items():
        if own.kind is None and not own.per_box and _has_planes(batch[name]):
            treatments[name], remark = _guessed(name, own, batch, frames, options)
            yield from [remark] if remark else []
    found: Iterable[Found] = [batch]
    for name, own in treatments.items():
        is_file = columns.encoding_of(batch[name]) == IMAGE_FILE
        if own.kind == ImageKind.name or (is_file and own.kind != MaskKind.name):
            followed = options if own.kind != "array" else None
            found = _applied(partial(store_images, name, own, followed=followed), found)
    if annotations := {n: t for n, t in treatments.items() if t.kind == MaskKind.name or t.per_box}:
        if BOXES not in annotations and any(own.per_box for own in annotations.values()):
            raise DataconvError(f"Expected {BOXES} beside {', '.join(annotations)}, found none.")
        found = _applied(partial(store_annotations, annotations, options), found)
    spent = {FRAME, BOX_FRAME, *map(file_column, batch)}
    yield from _applied(lambda own: [{n: c for n, c in own.items() if n not in spent}], found)


def _guessed(
    name: str, treatment: Treatment, batch: Batch, frames: list[Frame], options: ImageOptions
) -> tuple[Treatment, Tally | None]:
    """How to treat arrays of no given kind, where their images have been turned, resized or cut."""
    column, flags = batch[name], options.geometry_flags
    moved = sum(bool(flags and frame.moves(options)) for frame in frames)
    if columns.encoding_of(column) != RAW or not (moved or any(f.orientation > 1 for f in frames)):
        return treatment, None
    shapes = columns.shapes_of(column)
    turns = (
        f.turn_for(name, s[-2:], True, set()) for f, s in zip(frames, shapes.tolist(), strict=True)
    )
    sizes = np.array(
        [f.size if turn == 1 else f.size_in_file for f, turn in zip(frames, turns, strict=True)]
    )
    kind = guessed_kind(shapes, column.dtype, sizes)
    has_size = (shapes[:, -2:] == sizes).all(axis=1) | (shapes[:, :2] == sizes).all(axis=1)
    is_colour = shapes.shape[1] == 3 and (shapes[:, 2] == 3).all()
    # A second picture may be meant to keep its size, as in super-resolution.
    if moved and has_size.all() and not options.crop and (kind == ImageKind.name or is_colour):
        return treatment, Tally(
            f"images that {flags} changed while {name} keeps their old size: {{}}. For both "
            f"to change, give {name} the kind image, as in --field {name}:image=...",
            moved,
        )
    if kind:
        return replace(treatment, kind=kind, store="raw"), None
    if moved and has_size.any():
        row = int(has_size.argmax())
        raise DataconvError(
            f"Sample {columns.strings_of(batch[KEY])[row]}: {name} has the shape "
            f"{show_shape(shapes[row].tolist())}, as a mask of its image would. {flags} would "
            "change only the image, so the two would no longer match. Give it height and width "
            f"as its last axes and --field {name}:mask=..., or leave it out with --drop."
        )
    return treatment, None


def _cast_and_reshape(name: str, treatment: Treatment, batch: Batch) -> Iterator[Found]:
    column, options = batch[name], treatment.arrays
    if columns.encoding_of(column) != RAW:
        raise UsageError(f"--dtype and --shape apply to arrays of numbers, and {name} holds none.")
    if treatment.kind == AudioKind.name and options.shape is not None:
        raise UsageError("--shape: audio is stored as (channels, T). Reshape it in a transform.")
    problems: dict[int, str] = {}
    sizes = columns.sizes_of(column)
    if options.dtype is not None:
        before = columns.values_of(column)
        if treatment.kind == AudioKind.name and before.dtype != DTYPES[options.dtype]:
            before = rescaled(before, DTYPES[options.dtype])
            scale = full_scale(DTYPES[options.dtype])
            yield Tally(f"the audio is scaled to run from -{scale:.0f} to {scale:.0f}")
        values, damaged = cast(before, DTYPES[options.dtype])
        if damaged is not None:
            places = np.flatnonzero(damaged)
            rows = columns.offsets_of(sizes).searchsorted(places, "right") - 1
            for row, first in zip(*np.unique(rows, return_index=True), strict=True):
                found = computable(before.ravel())[places[first]]
                problems[row] = f"expected numbers that fit --dtype {options.dtype}, found {found}"
        column = columns.with_values(column, values)
    if options.shape is not None:
        step = abs(math.prod(options.shape))
        for row in np.flatnonzero(sizes % step if -1 in options.shape else sizes != step).tolist():
            expected = f"the values to fill --shape {show_shape(options.shape)}"
            problems[row] = f"expected {expected}, found {sizes[row]:,} values"
    batch = {**batch, name: column}
    if problems:
        yield from bad_samples(batch, problems)
        batch = columns.take_batch(batch, np.delete(np.arange(len(column)), list(problems)))
    if options.shape is not None and columns.length_of(batch):
        batch[name] = _reshape(batch[name], options.shape)
    yield batch


def _reshape(column: Array | Ragged, shape: tuple[int, ...]) -> Array | Ragged:
    if not isinstance(column, Ragged):
        return column.reshape(len(column), *shape)
    shapes = np.tile(np.array(shape, np.int64), (len(column), 1))
    if -1 in shape:
        shapes[:, shape.index(-1)] = columns.sizes_of(column) // abs(math.prod(shape))
    return Ragged(column.values, column.offsets, shapes)
