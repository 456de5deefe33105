"""A field's kind: the one that a flag or the source gives, or one that its samples show."""

from __future__ import annotations

from dataconv.columns import IMAGE_FILE, RAW, UTF8
from dataconv.converter.chunks import ColumnSurvey, Survey
from dataconv.converter.lists import look_like_tags
from dataconv.converter.rules import Rules
from dataconv.dtypes import DTYPES
from dataconv.errors import DataconvError
from dataconv.fields import AudioKind, CategoryKind, ImageKind, Kind, MaskKind, TagsKind, TextKind
from dataconv.messages import Notes
from dataconv.options import ClassOptions

_ENCODINGS = {
    Kind.name: {RAW},
    AudioKind.name: {RAW},
    TextKind.name: {UTF8},
    CategoryKind.name: {RAW, UTF8},
    TagsKind.name: {RAW, UTF8},
}
_CONTENTS = {RAW: "numbers", UTF8: "text", IMAGE_FILE: "images"}


def decide_kind(name: str, survey: Survey, rules: Rules, notes: Notes) -> str | None:
    """None leaves it to the field's encoding and classes."""
    column, plan = survey[name], rules.plan_for(name)
    if plan.kind:
        if odd := column.encodings - _ENCODINGS.get(plan.kind, column.encodings):
            raise DataconvError(
                f"Expected {name} to be of the kind {plan.kind}, found {_CONTENTS[odd.pop()]}. "
                f"Give --field {name} another kind, or none."
            )
        return plan.kind
    if name == rules.input or rules.input not in survey or plan.stored or plan.per_box:
        return None
    if UTF8 in column.encodings:
        is_settled = plan.are_classes or plan.classes or rules.classes != ClassOptions()
        if name != rules.label or is_settled:
            return None
        evidence = look_like_tags(column.distinct or (), rules.label_name)
        return TagsKind.name if evidence and evidence.is_strong else None
    if kind := _has_images(survey[rules.input], rules) and _kind_of_planes(column):
        notes.guess(
            f"{name} is {'a mask' if kind == MaskKind.name else 'an image'}, and is cut, resized "
            f"and flipped with {rules.input}",
            f"--field {name}:array=...",
        )
    return kind or None


def _has_images(main: ColumnSurvey, rules: Rules) -> bool:
    has_channels = all(shape[:1] in ((1,), (3,)) for shape in main.shapes)
    are_photos = has_channels and main.dtypes == {DTYPES["uint8"]}
    return are_photos or rules.treatment(rules.input).makes_images


def _kind_of_planes(column: ColumnSurvey) -> str | None:
    if column.encodings != {RAW} or not column.guessed_kinds or None in column.guessed_kinds:
        return None
    # A stack of masks can have three planes too.
    if MaskKind.name in column.guessed_kinds:
        return MaskKind.name
    return ImageKind.name if len({shape[0] for shape in column.shapes}) == 1 else None
