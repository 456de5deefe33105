"""What is to become of each field: the reader's plan and the user's flags, by field name.

This is where flags such as --dtype and --classes meet the fields that they apply to.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dataconv.columns import RAW
from dataconv.fields import Field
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

    @property
    def makes_images(self) -> bool:
        """Whether the samples come out as images, which may be gray or in colour."""
        return self.images.are_given or (self.store is not None and self.arrays.shape is None)


@dataclass(frozen=True)
class Rules:
    input: str
    label: str
    planned: Mapping[str, FieldPlan]
    arrays: ArrayOptions
    images: ImageOptions
    classes: ClassOptions
    ragged: bool
    # The fields of the dataset that is appended to.
    existing: Mapping[str, Field]

    @classmethod
    def of(cls, plan: Plan[Any], options: Options, existing: Mapping[str, Field]) -> Rules:
        groups = (
            options.group(ArrayOptions),
            options.group(ImageOptions),
            options.group(ClassOptions),
        )
        return cls(plan.input, plan.label, plan.fields, *groups, options.ragged, existing)

    def plan_for(self, name: str) -> FieldPlan:
        return self.planned.get(name, FieldPlan())

    def is_label(self, name: str) -> bool:
        return name == self.label or self.plan_for(name).is_label

    def class_options(self, name: str) -> ClassOptions:
        return self.classes if name == self.label else ClassOptions()

    def dtype_flag(self, name: str) -> str:
        return "--label-dtype" if name == self.label else "--dtype"

    def may_be_ragged(self, name: str) -> bool:
        """Whether a few samples of another shape are data, rather than damage."""
        is_known = self.plan_for(name).stored is not None
        return self.ragged or is_known or name not in (self.input, self.label)

    def treatment(self, name: str) -> Treatment:
        arrays, images = ArrayOptions(), ImageOptions()
        if name == self.input:
            arrays, images = self.arrays, self.images
        store, old = self.plan_for(name).store, self.existing.get(name)
        if old and old.is_image and (store or images.are_given):
            # Appended images are stored like those before them.
            encoded = store if store not in (None, "raw") else "original"
            store = "raw" if old.encoding == RAW else encoded
        return Treatment(arrays, images, store, self.is_label(name))

    def treatments(self) -> dict[str, Treatment]:
        """For each field that is known before reading. Any other is left as it comes."""
        return {
            name: self.treatment(name) for name in sorted({self.input, self.label, *self.planned})
        }
