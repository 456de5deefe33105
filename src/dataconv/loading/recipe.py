"""A dataset's `transform`, divided by where its steps run.

Leading crops, resizes and flips run while decoding. Trailing conversions and Normalize run on the
whole batch. The steps between them run as written, on each sample.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dataconv.fields import Field
from dataconv.geometry import Geometry, Step
from dataconv.loading import known_steps as known
from dataconv.loading.known_steps import BatchStep, Cast, Form
from dataconv.loading.partner import Partner
from dataconv.loading.pil_or_tensor import as_pil, expects_pil, first_conversion, suits
from dataconv.loading.torch_random import OwnGenerator
from dataconv.loading.user_code import call_each
from dataconv.loading.value_scale import Scale, follow_scale
from dataconv.recycler import Recycler
from dataconv.transform_context import StoredInput, TransformContext

_CHANNELS_BY_MODE = {"L": 1, "RGB": 3}
_WANTS_PIL = re.compile("PIL|'Tensor' object has no attribute")
# Each can round a pixel the other way than torchvision, and we promise to be within 2 levels.
_MOST_RESIZES = 2


@dataclass(frozen=True)
class Finish:
    """The trailing steps, as a function of a uint8 batch on any device."""

    form: Form
    steps: Sequence[BatchStep]
    dtype: torch.dtype
    context: TransformContext
    recycler: Recycler

    def __call__(self, x: Tensor) -> Tensor:
        steps = self.steps
        if steps and steps[0] == Cast(torch.float32) and x.is_cpu:
            floats = self.recycler.empty(tuple(x.shape), np.dtype(np.float32))
            x, steps = torch.from_numpy(floats).copy_(x), steps[1:]
        with self.context.active():
            for step in steps:
                x = step(x)
        return x


class Recipe:
    """What is done to the input. `steps` are those of `dtype` and of the transform, flattened.

    Those of `transforms=` are given the `joint` fields too.
    """

    def __init__(
        self,
        steps: list[Any],
        stored: StoredInput,
        name: str,
        pil: bool,
        joint: Collection[Field] | None = None,
    ) -> None:
        self._stored, self._name, self._recycler = stored, name, Recycler()
        field, self._joint, self.is_joint = stored.field, joint or (), joint is not None
        steps = [inner for step in steps for inner in known.unpacked(step)]
        # What the masks are cast to at the end.
        self.mask_dtype: torch.dtype | None = None
        if joint is not None and not any(map(known.has_users_code, steps)):
            for number, step in enumerate(steps):
                steps[number], dtype = known.by_type(step)
                self.mask_dtype = dtype or self.mask_dtype
        self.gives_pil = pil or expects_pil(steps, field)
        self._is_scaled, self.scale = follow_scale(steps, Scale.BYTES, field)
        self.geometry: list[Step] = []
        self.fused: list[Any] = []
        self.written = steps
        self._trailing: list[Any] = []
        if field.is_image and field.dtype == "uint8":
            self._divide(steps, Form(field.fixed_shape[0], self.gives_pil))
        self._is_users = [known.has_users_code(step) for step in self.written]
        # Only running the user's steps before a conversion tells what they were written for.
        place = (
            None
            if pil or joint is not None
            else first_conversion(self.written + self._trailing, field)
        )
        self._tried_count = place if place and any(self._is_users[:place]) else 0
        self._finishes: dict[Form, Finish | None] = {}

    def _divide(self, steps: list[Any], form: Form) -> None:
        # A conversion before a crop gives the same after it, where there are fewer pixels.
        postponed: list[Any] = []
        for step in steps:
            if (geometry := known.as_geometry(step, form)) is not None:
                if Geometry((*self.geometry, *geometry)).resizes > _MOST_RESIZES:
                    break
                # torchvision gives a mask's border the image's value.
                has_fill = any(any(getattr(own, "fill", ())) for own in geometry)
                if has_fill and any(own.is_mask or own.is_image for own in self._joint):
                    break
                self.geometry += geometry
                self.fused.append(step)
            elif converted := known.as_conversion(step, form):
                form = converted[0]
                postponed.append(step)
            else:
                break
        self.written = postponed + steps[len(self.fused) + len(postponed) :]
        has_more_images = any(own.is_image for own in self._joint)
        while self.written and _may_trail(self.written[-1]) and not has_more_images:
            self._trailing.insert(0, self.written.pop())

    @property
    def runs_on_samples(self) -> bool:
        """Whether any step has to be given one sample at a time."""
        return bool(self.written) or self.finish_of_decoded is None

    @property
    def has_users_code(self) -> bool:
        return any(self._is_users)

    @property
    def finish_of_decoded(self) -> Finish | None:
        channels, *_ = self._stored.field.fixed_shape or (0,)
        return self.finish_for(Form(channels, self.gives_pil))

    def describe(self) -> list[str]:
        """Which steps run where."""
        last = "on the batch" if self.written or self.finish_of_decoded else "as written"
        places = ("fused", self.fused), ("as written", self.written), (last, self._trailing)
        named = ((place, [n for n in map(known.name_of, steps) if n]) for place, steps in places)
        return [f"{place}: {', '.join(names)}" for place, names in named if names]

    def apply(
        self,
        images: Any,
        random: np.random.Generator | None,
        as_batch: bool,
        seeds_torch: bool,
        partners: Sequence[Partner] = (),
    ) -> tuple[Any, Finish | None]:
        """Transform decoded samples. With `as_batch` they may come stacked, and yet to finish.

        Each sample's partner goes through the steps that run as written.
        """
        if as_batch and isinstance(images, Tensor) and not self.runs_on_samples:
            return images, self.finish_of_decoded
        draws = seeds_torch and self.written
        drawing = OwnGenerator.seeded_by(random) if random and draws else None
        with TransformContext(random, self._stored, self._is_scaled, has_samples=True).active():
            samples = list(zip(images, partners or repeat(None), strict=False))
            values = self._each(lambda sample: self._through_written(drawing, *sample), samples)
            form = _shared_form(values) if as_batch and self._trailing else None
            if form and (finish := self.finish_for(form)):
                return _stacked(values), finish
            return self._each(self._through_trailing, values), None

    def _each(self, function: Any, values: Any) -> list[Any]:
        try:
            return call_each(function, values, f"The transform of {self._name}")
        except (TypeError, AttributeError) as error:
            gives_tensors = self._stored.field.is_image and not self.gives_pil
            if not (gives_tensors and _WANTS_PIL.search(str(error))):
                raise
            raise type(error)(
                f"{error}. The dataset gives tensors. If the transform expects a PIL image, open "
                "it with pil=True and without dtype."
            ) from error
        except RuntimeError as error:
            if "broadcast shape [3," in str(error) and self._stored.field.shape[:1] == (1,):
                error.add_note(
                    "The images are gray, and have one channel. For three, as ImageFolder gives, "
                    "convert them with --mode rgb."
                )
            raise

    def _through_written(
        self, drawing: OwnGenerator | None, image: Tensor, partner: Partner | None
    ) -> Any:
        run = partial(self._run, drawing, partner)
        if not self._tried_count:
            return run(as_pil(image) if self.gives_pil else image, slice(None))
        return run(self._tried(run, image, partner), slice(self._tried_count, None))

    def _tried(
        self, run: Callable[[Any, slice], Any], image: Tensor, partner: Partner | None
    ) -> Any:
        """Run the steps before the conversion on a PIL image or a tensor, whichever they suit."""
        before, pil = slice(self._tried_count), self.gives_pil
        conversion = (self.written + self._trailing)[self._tried_count]
        value = failure = None
        parts = partner.parts if partner else {}
        try:
            value = run(as_pil(image) if pil else image, before)
        except Exception as error:
            failure = error
        if failure or not suits(value, conversion):
            with suppress(Exception):
                if partner:
                    partner.start_with(parts)
                other = run(image if pil else as_pil(image), before)
                if suits(other, conversion):
                    self.gives_pil = not pil
                    return other
        if failure:
            raise failure
        return value

    def _run(
        self, drawing: OwnGenerator | None, partner: Partner | None, value: Any, places: slice
    ) -> Any:
        for step, is_users in zip(self.written[places], self._is_users[places], strict=True):
            # The user's code may seed torch, and expect that to count.
            with nullcontext() if is_users or drawing is None else drawing:
                value = partner.through(step, value) if partner else step(value)
        return value

    def _through_trailing(self, value: Any) -> Any:
        for step in self._trailing:
            value = step(value)
        return value

    def finish_for(self, form: Form) -> Finish | None:
        """The trailing steps for a batch, if they make tensors of images in this form."""
        if form not in self._finishes:
            self._finishes[form] = self._planned_finish(form)
        return self._finishes[form]

    def _planned_finish(self, given: Form) -> Finish | None:
        steps: list[BatchStep] = []
        form = given
        for step in self._trailing:
            if not (done := known.as_conversion(step, form) or known.as_normalization(step, form)):
                return None
            form, steps = done[0], steps + done[1]
        context = TransformContext(None, self._stored, self._is_scaled)
        return None if form.is_pil else Finish(given, steps, form.dtype, context, self._recycler)


def _may_trail(step: Any) -> bool:
    forms = Form(1), Form(1, is_pil=True)
    return known.known_name(step) == "Normalize" or any(known.as_conversion(step, f) for f in forms)


def _shared_form(values: list[Any]) -> Form | None:
    """The form of 8-bit images of one size. For any other values it is None."""
    first = values[0]
    if (
        type(first).__module__.startswith("PIL.")
        and getattr(first, "mode", "") in _CHANNELS_BY_MODE
    ):
        alike = ((getattr(v, "mode", ""), getattr(v, "size", 0)) for v in values)
        return Form(_CHANNELS_BY_MODE[first.mode], True) if len(set(alike)) == 1 else None
    # Other tv_tensors, such as a Mask, are left alone by ToDtype and Normalize.
    if all(isinstance(v, Tensor) and type(v).__name__ in ("Tensor", "Image") for v in values):
        if {(v.shape, v.dtype) for v in values} == {(first.shape, torch.uint8)} and first.ndim == 3:
            return Form(len(first))
    return None


def _stacked(images: list[Any]) -> Tensor:
    if isinstance(images[0], Tensor):
        return torch.stack([image.as_subclass(Tensor) for image in images]).contiguous()
    planes = [np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) for image in images]
    return torch.from_numpy(np.stack(planes, out=np.empty((len(planes), *planes[0].shape), "u1")))
