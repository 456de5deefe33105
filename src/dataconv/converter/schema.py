"""The schema: the kind, dtype and shape that each staged column gets in the output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dataconv import columns
from dataconv.columns import RAW, UTF8, Batch, Column, Ragged
from dataconv.converter.audio import audio_field
from dataconv.converter.chunks import (
    MOST_CLASSES,
    Chunk,
    ColumnSurvey,
    Shape,
    Survey,
    bad_samples,
    sums_column,
)
from dataconv.converter.classes import Labelling, decide_labels, read_classes, renumber
from dataconv.converter.kinds import decide_kind
from dataconv.converter.lists import decide_lists, numbered_lists
from dataconv.converter.rules import Rules
from dataconv.dtypes import BFLOAT16, DTYPES, Array, cast, computable, dtype_name, holds_exactly
from dataconv.errors import BadSample, DataconvError
from dataconv.fields import (
    BOXES,
    KEY,
    AudioKind,
    DoesNotFit,
    Field,
    ImageKind,
    Kind,
    MaskKind,
    TagsKind,
    kind_of,
    with_kind,
)
from dataconv.messages import Notes, counted, show_shape, some
from dataconv.natural_order import natural_key
from dataconv.options import ClassOptions
from dataconv.readers.base import LINE, NAMES, FieldPlan, names_column
from dataconv.readers.known_datasets import image_shape_for
from dataconv.statistics import FieldStatistics, count_labels

# A shape with None for each length that may vary.
ShapePattern = tuple[int | None, ...]
_USUAL = 0.9


class NamedColumn(NamedTuple):
    """A table's column of names within a field, and the names in the order of their numbers."""

    place: int
    name: str
    categories: list[str]


@dataclass(frozen=True)
class FieldSchema:
    """A field, and what turns its staged columns into it."""

    field: Field
    # The flag that would give it another dtype.
    dtype_flag: str
    is_label: bool = False
    # For each label, its class number; None if labels stay as they are.
    class_numbers: dict[Any, int] | None = None
    named_columns: tuple[NamedColumn, ...] = ()
    # What stands between the members of labels that are lists.
    separator: str | None = None

    def finish(self, name: str, batch: Batch) -> Column:
        column = batch[name]
        if self.class_numbers is not None and self.separator:
            column = numbered_lists(column, self.class_numbers, self.separator, self.field)
        elif self.class_numbers is not None:
            column = renumber(column, self.class_numbers).reshape(
                len(column), *self.field.fixed_shape
            )
        try:
            if self.field.is_mask and (counts := batch.get(sums_column(name))) is not None:
                _require_fit(columns.to_ragged(counts), self.field.dtype)
            column = kind_of(self.field).store(column)
        except DoesNotFit as misfit:
            row, value = misfit.args
            raise DataconvError(
                f"{columns.strings_of(batch[KEY])[row]}: expected {name} to fit "
                f"{self.field.dtype}, found {value}. Give a wider {self.dtype_flag}."
            ) from None
        if self.named_columns:
            return _with_names_numbered(columns.values_of(column), name, batch, self.named_columns)
        return column

    def keeps_values(self, staged: Column) -> bool:
        """Whether `finish` leaves the values as they are, but for the named columns' zeros."""
        if self.class_numbers is not None or staged.dtype != self.field.stored_dtype:
            return False
        values = columns.values_of(staged)
        if places := [column.place for column in self.named_columns]:
            if (
                np.ascontiguousarray(values.reshape(len(staged), -1)[:, places])
                .view(np.uint8)
                .any()
            ):
                return False
        return np.may_share_memory(columns.values_of(kind_of(self.field).store(staged)), values)

    @property
    def layout(self) -> tuple[object, ...]:
        """All that decides how many bytes a sample takes, and so where the others lie."""
        field = self.field
        return field.encoding, field.encoding == RAW and (field.dtype, field.shape), self.separator

    def extends(self, earlier: FieldSchema) -> bool:
        """Whether it only adds names, and so stores and measures what `earlier` did as that did."""
        forms = [
            (replace(own.field, classes=None, categories=None), own.is_label, own.separator)
            for own in (self, earlier)
        ]
        numbers, old = self.class_numbers, earlier.class_numbers
        names = {own.place: own.categories for own in self.named_columns}
        return (
            forms[0] == forms[1]
            and (
                numbers is old if numbers is None or old is None else numbers.items() >= old.items()
            )
            and all(
                names[own.place][: len(own.categories)] == own.categories
                for own in earlier.named_columns
            )
        )

    def measure(self, name: str, batch: Batch) -> FieldStatistics:
        sums = batch.get(sums_column(name))
        found = kind_of(self.field).measure(
            batch[name], None if sums is None else columns.values_of(sums)
        )
        return replace(found, counts=count_labels(batch[name])) if self.is_label else found


def _require_fit(pixel_counts: Ragged, dtype: str) -> None:
    """Encoded masks are cast only when they are read. Raises DoesNotFit."""
    values = columns.from_arrays([own[:, 0] for own in pixel_counts.arrays()])
    kind_of(Field(dtype, (None,), kind=Kind.name)).store(values)


@dataclass(frozen=True)
class Schema:
    by_name: dict[str, FieldSchema]

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {name: own.field for name, own in self.by_name.items()}

    def load(self, chunk: Chunk, start: int = 0, stop: int | None = None) -> Batch:
        """Some of a chunk's kept samples as they are stored, with the sums that `measure` needs."""
        batch = chunk.load(start, stop)
        return batch if chunk.finished else self.finish(batch)

    def finish(self, batch: Batch) -> Batch:
        finished = {n: own.finish(n, batch) for n, own in self.by_name.items() if n in batch}
        return finished | {n: batch[n] for n in map(sums_column, finished) if n in batch}

    def extends(self, earlier: Schema) -> bool:
        return all(self.by_name[name].extends(own) for name, own in earlier.by_name.items())

    def moved_since(self, earlier: Schema) -> set[str]:
        """The fields whose layout has changed."""
        return {n for n, own in earlier.by_name.items() if own.layout != self.by_name[n].layout}

    def measure(self, batch: Batch) -> dict[str, FieldStatistics]:
        return {n: own.measure(n, batch) for n, own in self.by_name.items() if n in batch}


def decide_schema(
    survey: Survey, shapes: dict[str, ShapePattern], rules: Rules, notes: Notes
) -> Schema:
    order = {rules.input: 0, rules.label: 1, KEY: 3}
    names = sorted(shapes, key=lambda name: order.get(name, 2))
    schema = Schema(
        {name: _decide_field(name, survey, shapes[name], rules, notes) for name in names}
    )
    is_new = rules.plan_for(rules.input).stored is None or rules.images.are_given
    if is_new and not rules.has_transform:
        _give_hints(schema.fields, survey, rules, notes)
    return schema


def _decide_field(
    name: str, survey: Survey, shape: ShapePattern, rules: Rules, notes: Notes
) -> FieldSchema:
    column, plan, treatment = survey[name], rules.plan_for(name), rules.treatment(name)
    if len(column.encodings) > 1:
        raise DataconvError(
            f"Expected {name} to be of one kind in all samples, found both text and numbers. "
            "Make them alike in the source."
        )
    (encoding,) = column.encodings
    dtype, labelling = "str" if encoding == UTF8 else None, Labelling(None)
    options = rules.class_options(name)
    kind = decide_kind(name, survey, rules, notes)
    if kind == AudioKind.name:
        return FieldSchema(audio_field(name, column, shape[-1], plan, notes), "--dtype")
    if kind == TagsKind.name or treatment.is_list:
        labelling = decide_lists(name, column, replace(plan, kind=kind), options, notes)
        dtype, encoding, shape = labelling.dtype, RAW, (None,)
    elif kind == MaskKind.name:
        dtype = options.label_dtype if options.label_dtype != "str" else None
        labelling = Labelling(
            dtype, read_classes(options.classes) if options.classes else plan.classes
        )
    elif treatment.makes_images:
        shape = (count_channels(column, treatment.images.mode, notes), *shape[1:])
    elif treatment.is_label:
        labelling = Labelling(dtype, plan.classes, keeps_shape=True)
        if plan.stored is None or options != ClassOptions():
            labelling = decide_labels(column, shape, plan, options, notes)
        dtype = labelling.dtype
        if labelling.numbers is not None or (shape == (1,) and not labelling.keeps_shape):
            encoding, shape = RAW, ()
    dtype = dtype or _common_dtype(name, column, notes)
    named = named_columns(name, survey, plan.columns, {})
    field = Field(
        dtype,
        shape,
        encoding,
        columns=plan.columns if treatment.arrays.shape is None else None,
        categories=categories_of(named, plan),
        classes=labelling.classes,
        per_box=plan.per_box,
        in_target=plan.in_target,
        never_label=bool(plan.stored and plan.stored.never_label),
    )
    is_photo = name == rules.input and dtype == "uint8" and shape[:1] in ((1,), (3,)) and not kind
    is_image = len(shape) == 3 and (treatment.makes_images or is_photo or kind == ImageKind.name)
    field = with_kind(field, is_image)
    if kind in (MaskKind.name, TagsKind.name, BOXES):
        field = replace(field, kind=kind).with_classes(field.classes)
    flag = rules.dtype_flag(name)
    return FieldSchema(
        field, flag, treatment.is_label, labelling.numbers, named, labelling.separator
    )


def count_channels(column: ColumnSurvey, mode: str | None, notes: Notes) -> int:
    """One if all images are gray, three if any is in colour, or the bands that all have."""
    if len(column.dtypes) > 1:
        raise DataconvError(
            f"Expected images of one depth, found {_dtypes_in(column)}, whose whites differ. "
            "Give --mode rgb or --mode gray for 8 bits throughout, or convert them separately."
        )
    if (bands := {shape[0] for shape in column.shapes}) - {1, 3}:
        if len(bands) > 1:
            raise DataconvError(
                f"Expected images with one number of bands, found {some(sorted(bands), 8)}, as "
                f"{column.largest[1]} has {column.largest[2][0]}. Give --mode rgb for three "
                "throughout, or convert them separately."
            )
        return bands.pop()
    gray = sum(count for shape, count in column.shapes.items() if shape[0] == 1)
    if mode or gray == column.shapes.total():
        return 3 if mode == "rgb" else 1
    if gray:
        notes.notice(
            f"Giving three equal channels to {counted(gray, 'gray image')}, as there are also "
            f"{column.shapes.total() - gray:,} in colour. For one channel, give --mode gray."
        )
    return 3


def _dtypes_in(column: ColumnSurvey) -> str:
    return " and ".join(sorted(map(dtype_name, column.dtypes)))


def _common_dtype(name: str, column: ColumnSurvey, notes: Notes) -> str:
    if len(column.dtypes) == 1:
        return dtype_name(*column.dtypes)
    common = np.result_type(*(DTYPES["float32"] if d == BFLOAT16 else d for d in column.dtypes))
    is_exact = all(holds_exactly(common, dtype) for dtype in column.dtypes)
    rounding = "" if is_exact else ", which rounds whole numbers past 2**53"
    found = f"{name} is {_dtypes_in(column)} in different samples"
    notes.notice(f"{found}, and is stored as {common}{rounding}.")
    return common.name


def named_columns(
    name: str, survey: Survey, column_names: list[str] | None, known: Mapping[str, list[str]]
) -> tuple[NamedColumn, ...]:
    """A field's columns of names. Names that aren't `known` take the next numbers."""
    found = []
    for hidden, column in survey.items():
        if hidden.startswith(f"{NAMES}:{name}:"):
            place = int(hidden.rpartition(":")[2])
            unique = column_names and column_names.count(column_names[place]) == 1
            title = column_names[place] if column_names and unique else str(place)
            if column.distinct is None:
                raise DataconvError(
                    f"Expected at most {MOST_CLASSES:,} different names in the column {title}, "
                    "found more. Leave it out with --drop."
                )
            old = known.get(title, [])
            new = sorted(column.distinct - {"", *old}, key=natural_key)
            found.append(NamedColumn(place, title, [*old, *new]))
    return tuple(found)


def categories_of(named: Iterable[NamedColumn], plan: FieldPlan) -> dict[str, list[str]] | None:
    """A field's `categories`. In a converted source the names are numbers already."""
    stored = plan.stored.categories if plan.stored else None
    return {column.name: column.categories for column in named} or stored


def _with_names_numbered(
    values: Array, field: str, batch: Batch, named: Iterable[NamedColumn]
) -> Array:
    """The values with each name's number filled in, and NaN for a missing name."""
    flat = values.reshape(len(values), -1).copy()
    for place, title, names in named:
        numbers = {text: float(number) for number, text in enumerate(names)} | {"": np.nan}
        cells = columns.strings_of(batch[names_column(field, place)])
        wide = np.array([numbers[text] for text in cells])
        narrow, damaged = cast(wide, values.dtype)
        if damaged is not None or not np.array_equal(computable(narrow), wide, equal_nan=True):
            raise DataconvError(
                f"Expected the {len(names):,} names and any empty cells of the column {title} to "
                f"fit {dtype_name(values.dtype)}. Give --dtype float32, or --drop {title}."
            )
        flat[:, place] = narrow
    return flat.reshape(values.shape)


def _give_hints(fields: dict[str, Field], survey: Survey, rules: Rules, notes: Notes) -> None:
    for name, field in fields.items():
        if None in field.shape and name == rules.input and field.is_image:
            notes.notice(
                "The images differ in size. To batch them, open the dataset with a transform that "
                "gives them one size, as a crop does. Else batches are padded to their largest."
            )
        elif None in field.shape and not (
            rules.ragged or field.is_spatial or field.in_target or field.per_box
        ):
            notes.notice(
                f"The samples differ in size, so {name} is stored ragged, as "
                f"{show_shape(field.shape)}. Batches are padded, and the field {name}_length has "
                "the lengths."
            )
    name = rules.input
    if shape := image_shape_for(next(iter(survey[name].shapes))):
        is_bytes = fields[name].dtype == "uint8"
        cast = "" if is_bytes else " (and --dtype uint8 for values of 0 to 255)"
        notes.notice(f"If {name} holds images, as MNIST and CIFAR do, give --shape {shape}{cast}.")


def shape_for(name: str, shapes: Counter[Shape], rules: Rules) -> ShapePattern:
    """The shape that a field's samples must have, from how many have each."""
    if rules.is_list(name):
        return (None,) * min(1, len(shapes.most_common(1)[0][0]))
    if old := rules.existing.get(name):
        if rules.is_label(name) and {old.shape, *shapes} <= {(), (1,)}:
            return next(iter(shapes))
        return (None, *old.shape[1:]) if old.is_image or old.is_audio else old.shape
    treatment, ragged = rules.treatment(name), rules.may_be_ragged(name)
    if treatment.makes_images:
        is_scaled = bool(treatment.images.resize or treatment.images.max_side)
        return _usual_image_size(shapes, ragged or is_scaled)
    is_audio = treatment.kind == AudioKind.name
    pattern = _usual_shape(shapes, ragged or is_audio)
    return (None, *pattern[1:]) if treatment.per_box or is_audio else pattern


def _usual_shape(shapes: Counter[Shape], ragged: bool) -> ShapePattern:
    """An axis has a fixed length if nine in ten samples agree on it; with --ragged, if all do."""
    axes: Counter[int] = Counter()
    for shape, count in shapes.items():
        axes[len(shape)] += count
    ndim, total = axes.most_common(1)[0]
    pattern = []
    for axis in range(ndim):
        lengths: Counter[int] = Counter()
        for shape, count in shapes.items():
            if len(shape) == ndim:
                lengths[shape[axis]] += count
        length, count = lengths.most_common(1)[0]
        pattern.append(length if count >= total * (1 if ragged else _USUAL) else None)
    return tuple(pattern)


def _usual_image_size(shapes: Counter[Shape], ragged: bool) -> ShapePattern:
    """Like `_usual_shape`, but for whole sizes: a few portraits among landscapes aren't damage."""
    sizes: Counter[Shape] = Counter()
    for shape, count in shapes.items():
        sizes[shape[1:]] += count
    usual = sizes.most_common(1)[0][1] >= _USUAL * sizes.total()
    return (None, *_usual_shape(sizes, ragged or not usual))


def fits(shape: Shape, pattern: ShapePattern) -> bool:
    same = (wanted in (None, length) for length, wanted in zip(shape, pattern, strict=True))
    return len(shape) == len(pattern) and all(same)


def drop_misfits(
    chunk: Chunk, patterns: dict[str, ShapePattern], is_appended: bool
) -> tuple[Chunk, Iterator[BadSample]]:
    """Mark a chunk's samples of a wrong shape as dropped, and return an error for each."""
    suspects = [
        name
        for name, shape in chunk.shapes.items()
        if name in patterns and (shape is None or not fits(shape, patterns[name]))
    ]
    if not suspects:
        return chunk, iter(())
    batch = chunk.load()
    problems = {}
    for name in suspects:
        for row, shape in enumerate(map(tuple, columns.shapes_of(batch[name]).tolist())):
            if not fits(shape, patterns[name]):
                problems[row] = _explain_shape(
                    name, shape, patterns[name], LINE in batch, is_appended
                )
    dropped = tuple(np.sort(list(problems)).tolist())
    return replace(chunk, dropped=dropped), bad_samples(batch, problems)


def _explain_shape(
    name: str, shape: Shape, pattern: ShapePattern, from_text: bool, is_appended: bool
) -> str:
    expected, found = f"{name} of shape {show_shape(pattern)}", show_shape(shape)
    if from_text and len(shape) == len(pattern) == 2:
        expected, found = _rows(pattern), f"{_rows(shape)} up to this line"
    advice = ". If samples differ on purpose, give --ragged" if len(shape) == len(pattern) else ""
    if len(shape) == len(pattern) == 3 and pattern[0] is None and shape[0] in (1, 3):
        advice += ", or for images --resize and --crop"
    if is_appended and advice:
        advice = ". If samples differ on purpose, convert all sources again together, with --ragged"
    return f"expected {expected} like the other samples, found {found}{advice}"


def _rows(shape: ShapePattern) -> str:
    rows, values = shape
    height = "rows" if rows is None else counted(rows, "row")
    return height if values is None else f"{height} of {counted(values, 'value')}"
