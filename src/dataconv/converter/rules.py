"""What is to become of each field: the reader's plan and the user's flags, by field name.

This is where flags such as --dtype and --classes meet the fields that they apply to.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dataconv.columns import RAW
from dataconv.fields import (
    BOX_LABELS,
    BOXES,
    AudioKind,
    CategoryKind,
    Field,
    ImageKind,
    MaskKind,
    TagsKind,
    TextKind,
)
from dataconv.options import ArrayOptions, ClassOptions, ImageOptions, Options
from dataconv.readers.base import FieldPlan, Plan


@dataclass(frozen=True)
class Treatment:
    """What is done to one field's samples as they are staged."""

    arrays: ArrayOptions = field(default_factory=ArrayOptions)
    images: ImageOptions = field(default_factory=ImageOptions)
    # How its images are stored, if the source has images.
    store: str | None = None
    # Whether its distinct values are noted, as they may become classes.
    is_label: bool = False
    # Whether each label is a list, as tags and the classes of boxes are.
    is_list: bool = False
    # Where a flag or the source says it.
    kind: str | None = None
    per_box: bool = False
    # Its dtype in the dataset that is the source, where it has been turned upright already.
    stored_dtype: str | None = None
    decodes_whole: bool = False

    @property
    def follows(self) -> bool:
        return self.per_box or self.kind in (ImageKind.name, MaskKind.name)

    @property
    def makes_images(self) -> bool:
        """Whether the samples come out as images, which may be gray or in colour."""
        if self.kind not in (None, ImageKind.name):
            return False
        return self.images.are_given or (self.store is not None and self.arrays.shape is None)


@dataclass(frozen=True)
class Rules:
    input: str
    planned_label: str
    planned: Mapping[str, FieldPlan]
    arrays: ArrayOptions
    images: ImageOptions
    classes: ClassOptions
    ragged: bool
    # The fields of the dataset that is appended to.
    existing: Mapping[str, Field]
    # Those that --field gives.
    kinds: Mapping[str, str]
    # The source's name for the label's column.
    label_name: str | None
    # Whether a function of the user's will replace the input.
    has_transform: bool
    # Whether images that shrink a lot are decoded whole all the same.
    decodes_whole: bool = False

    @classmethod
    def of(cls, plan: Plan[Any], options: Options, existing: Mapping[str, Field]) -> Rules:
        groups = (
            options.group(ArrayOptions),
            options.group(ImageOptions),
            options.group(ClassOptions),
        )
        kinds = {choice.name: choice.kind for choice in options.field_choices if choice.kind}
        names = plan.input, plan.label, plan.fields
        label_name = plan.label_name or options.label
        return cls(*names, *groups, options.ragged, existing, kinds, label_name, options.transform)

    @property
    def label(self) -> str:
        """The field that --classes and the like apply to."""
        has_target = self.plan_for(BOX_LABELS).in_target and self.planned_label not in self.planned
        return BOX_LABELS if has_target else self.planned_label

    def plan_for(self, name: str) -> FieldPlan:
        """The reader's plan, with the kind from a flag or from the dataset that is appended to."""
        plan, old = self.planned.get(name, FieldPlan()), self.existing.get(name)
        kind = self.kinds.get(name, plan.kind)
        if old and name != self.input and (old.is_spatial or old.kind == TagsKind.name):
            kind = old.kind
        if kind == BOXES or (name == BOX_LABELS and self.plan_for(BOXES).kind == BOXES):
            plan = replace(plan, per_box=True, in_target=True)
        if kind in (CategoryKind.name, TagsKind.name):
            plan = replace(plan, is_label=True, are_classes=True)
        return replace(plan, kind=kind)

    def is_list(self, name: str) -> bool:
        plan = self.plan_for(name)
        return plan.kind == TagsKind.name or (name == BOX_LABELS and plan.in_target)

    def is_label(self, name: str) -> bool:
        plan = self.plan_for(name)
        if plan.kind in (TextKind.name, ImageKind.name, MaskKind.name, AudioKind.name):
            return False
        return name == self.planned_label or plan.is_label or self.is_list(name)

    def class_options(self, name: str) -> ClassOptions:
        return self.classes if name == self.label else ClassOptions()

    def dtype_flag(self, name: str) -> str:
        return "--label-dtype" if name == self.label else "--dtype"

    def may_be_ragged(self, name: str) -> bool:
        """Whether a few samples of another shape are data, rather than damage."""
        plan = self.plan_for(name)
        is_known = plan.stored is not None or (name != self.input and plan.kind is not None)
        return self.ragged or is_known or name not in (self.input, self.label)

    def treatment(self, name: str) -> Treatment:
        arrays, images = ArrayOptions(), ImageOptions()
        if name == self.input:
            arrays, images = self.arrays, self.images
        plan, old = self.plan_for(name), self.existing.get(name)
        store = plan.store
        if plan.kind == ImageKind.name:
            store = store or images.store_for_pixels
        elif plan.kind == MaskKind.name:
            earlier = old or plan.stored
            store = "raw" if earlier and earlier.encoding == RAW else "original"
        if old and old.is_image and (store or images.are_given):
            # Appended images are stored like those before them.
            encoded = store if store not in (None, "raw") else "original"
            store = "raw" if old.encoding == RAW else encoded
        labels = self.is_label(name), self.is_list(name)
        dtype = plan.stored.dtype if plan.stored else None
        return Treatment(
            arrays, images, store, *labels, plan.kind, plan.per_box, dtype, self.decodes_whole
        )

    def treatments(self) -> dict[str, Treatment]:
        """For each field that is known before reading. Any other is left as it comes."""
        names = {self.input, self.planned_label, BOX_LABELS, *self.planned, *self.kinds}
        return {name: self.treatment(name) for name in sorted({*names, *self.existing})}
