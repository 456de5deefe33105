"""The printed Python for a label with a value at each pixel: a mask, or a second image."""

from __future__ import annotations

import numpy as np

from dataconv.cli.image_snippet import (
    Objective,
    Task,
    filling_lines,
    holds_zeros_and_ones,
    transforms_for,
)
from dataconv.cli.mask_classes import are_class_numbers, mask_classes
from dataconv.dtypes import Array
from dataconv.fields import Field
from dataconv.moves import proportions

_BATCH_SIZE = 16
_PATCH = 96


def has_pixel_labels(x: Field, y: Field) -> bool:
    if x.is_image and y.is_image:
        return True
    if not (y.is_mask or y.is_image) or {len(x.shape), len(y.shape)} - {2, 3}:
        return False
    return None not in x.shape[:-2] + y.shape[:-2] and x.shape[-2:] == y.shape[-2:]


def pixel_task(x: Field, name: str, ys: list[Field], sizes: tuple[Array, Array]) -> Task:
    """`ys` are the label `name` in the training split and then in any for validation.

    `sizes` are the heights and widths of the inputs, and those of the labels.
    """
    y, objective, layers, is_cropped = ys[0], _objective(ys), [], False
    transforms = "T.Normalize()", "T.Normalize()"
    if y.is_mask and x.is_image:
        transforms = transforms_for(x, int(np.median(sizes[0].min(axis=1))), classifies=True)
    elif x.is_image and (None in x.shape + y.shape or sizes[0].max() > _PATCH):
        # A resize would change the very blur or noise that the model is to undo.
        side, is_cropped = min(_PATCH, int(sizes[0].min())), True
        augment, prepare = (f"T.{crop}({side})" for crop in ("RandomCrop", "CenterCrop"))
        transforms = (
            f"T.Compose([{augment}, T.Normalize()])",
            f"T.Compose([{prepare}, T.Normalize()])",
        )
    if (sizes[0] != sizes[1]).any():
        # A crop leaves out the pixels that were left over when the smaller image was made.
        ratios = proportions(*sizes) if is_cropped else sizes[1] / sizes[0]
        if (ratios == (factor := int(ratios.max()))).all():
            layers = [f'nn.Upsample(scale_factor={factor}, mode="bilinear"),']
        else:
            output = 'nn.functional.interpolate(model(x), y.shape[2:], mode="bilinear")'
            objective = objective._replace(output=output)
    if len(x.shape) == 2:
        objective = objective._replace(prepare=["x = x.unsqueeze(1)", *objective.prepare])
    layers = [
        f"nn.Conv2d({x.shape[0] if len(x.shape) == 3 else 1}, 16, 3, padding=1), nn.ReLU(),",
        "nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(),",
        *layers,
        f"nn.Conv2d(16, {objective.outputs}, 3, padding=1),",
    ]
    padding = "" if objective.void is None else f', pad_value={{"{name}": {objective.void}}}'
    return Task(objective, *transforms, layers, _BATCH_SIZE, padding)


def _objective(ys: list[Field]) -> Objective:
    y = ys[0]
    planes = y.fixed_shape[0] if len(y.shape) == 3 else 1
    if (classes := mask_classes(*ys)) is None:
        return _of_amounts(y, planes)
    lines = ["y = y.squeeze(1)  # from (B, 1, H, W) to (B, H, W)"] * (len(y.shape) == 3)
    values = classes.values
    if classes.is_blurred or values == [0, 255]:
        lines.append("y = (y > 127).long()  # black is class 0, and white class 1")
        return Objective(2, lines, "cross_entropy")
    lines += ["y = y.long()"] * (y.dtype != "int64")
    if are_class_numbers(values, y.classes) or classes.void is not None:
        outputs = max(2, values[-1] + 1, len(y.classes or ()))
        return Objective(outputs, lines, "cross_entropy", void=classes.void)
    lines.append(f"y = torch.searchsorted(y.new_tensor({values}), y)  # to classes from 0")
    return Objective(len(values), lines, "cross_entropy")


def _of_amounts(y: Field, planes: int) -> Objective:
    statistics = y.statistics or {}
    lines = [] if y.dtype == "float32" else ["y = y.float()"]
    is_binary = holds_zeros_and_ones(y)
    if y.dtype == "uint8" and not is_binary:
        lines = ["y = y / 255"]
    elif (std := statistics.get("std") or 0) > 1:
        lines.append(f"y = (y - {statistics['mean']:.6g}) / {std:.6g}".replace("- -", "+ "))
    lines += filling_lines("y", y)
    if len(y.shape) == 2:
        lines.append("y = y.unsqueeze(1)  # from (B, H, W) to (B, 1, H, W)")
    return Objective(planes, lines, "binary_cross_entropy_with_logits" if is_binary else "l1_loss")
