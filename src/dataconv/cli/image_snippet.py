"""The printed Python for images: augmented training, validation and a small CNN."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dataconv.fields import Field
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import Manifest
from dataconv.storage.locations import Location

# What the CNN gives its last layer.
FEATURES = 64 * 4 * 4
_CROP, _RESIZE = 224, 256
# The default crops, down to 8% of the area, would leave too little of a smaller image.
_LEAST_FOR_SMALL_CROPS = 128
_HELD_OUT = 0.1


class Objective(NamedTuple):
    """The model's number of `outputs`, the lines that `prepare` y, and the loss function's name."""

    outputs: int
    prepare: list[str]
    loss: str
    # What the loss compares with y.
    output: str = "model(x)"
    # The class number that the loss ignores.
    void: int | None = None


class Task(NamedTuple):
    """An objective, and as source code its transforms, model and further arguments for datasets."""

    objective: Objective
    augment: str
    prepare: str
    layers: list[str]
    batch_size: int = 64
    arguments: str = ""


def filling_lines(name: str, field: Field) -> list[str]:
    """The line, if one is needed, that makes the variable of this name finite."""
    statistics = field.statistics or {}
    if statistics.get("missing") or statistics.get("infinite"):
        return [f"{name} = {name}.nan_to_num(0, 0, 0)  # it has missing or infinite values"]
    return []


def holds_zeros_and_ones(field: Field) -> bool:
    statistics = field.statistics or {}
    low, high, mean, std = (statistics.get(name) or 0 for name in ("min", "max", "mean", "std"))
    # Values from 0 to 1 spread this far only if each is 0 or 1.
    return (low, high) == (0, 1) and math.isclose(std**2, mean * (1 - mean), rel_tol=1e-6)


def usual_short_side(folder: Location, manifest: Manifest) -> int:
    shapes = np.array([manifest.fields[manifest.input].shape])
    if None in shapes:
        shapes = OpenDataset(folder).shapes(manifest.input)
    return int(np.median(shapes[:, 1:].min(axis=1)))


def transforms_for(x: Field, short_side: int, classifies: bool) -> tuple[str, str]:
    """The transforms for training and for validation, as source code."""
    side, (channels, height, width) = min(_CROP, short_side), x.shape
    # Small gray images are often digits or letters, and an amount can depend on place and size.
    augments = classifies and (channels == 3 or short_side >= _LEAST_FOR_SMALL_CROPS)
    # A square would leave out most of a strip, such as a line of text.
    augments &= not (height and width and max(height, width) > 2 * short_side)
    plain = [f"T.Resize({min(_RESIZE, short_side)})", f"T.CenterCrop({side})"]
    if height and width and (not augments or height == width == side):
        plain = [f"T.Resize({side})"] * (short_side > side)
    augmented = plain
    if augments:
        scale = ", scale=(0.5, 1)" * (side < _LEAST_FOR_SMALL_CROPS)
        flips = ["T.RandomHorizontalFlip()"] * (channels == 3)
        augmented = [f"T.RandomResizedCrop({side}{scale})", *flips]

    def composed(steps: list[str]) -> str:
        # torch can't resize or flip most other whole numbers.
        place = len(steps) if x.dtype == "uint8" else 0
        steps = [*steps[:place], "T.Normalize()", *steps[place:]]
        return f"T.Compose([{', '.join(steps)}])" if steps[1:] else steps[0]

    return composed(augmented), composed(plain)


def whole_image_task(x: Field, short_side: int, objective: Objective) -> Task:
    """For a class, some tags or some amounts for each image."""
    layers = [
        f"nn.Conv2d({before}, {after}, 3, stride=2, padding=1), nn.ReLU(),"
        for before, after in pairwise([x.shape[0], 16, 32, 64])
    ]
    head = f"nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear({FEATURES}, {objective.outputs}),"
    transforms = transforms_for(x, short_side, objective.loss != "mse_loss")
    return Task(objective, *transforms, [*layers, head])


def training_lines(
    dataset_class: str, paths: tuple[str, str | None], manifest: Manifest, task: Task
) -> list[str]:
    """`paths` are those of the training and any validation split, as source code."""
    x, (train, val) = manifest.fields[manifest.input], paths
    objective, augment, prepare, layers, batch_size, arguments = task
    holds_out = val is None and manifest.count > 1
    held = max(1, round(_HELD_OUT * manifest.count))
    batch = ["x = x.float()"] * (x.dtype == "float64") + objective.prepare
    batch += filling_lines("x", x)
    output, void = objective.output, objective.void
    ignored, kept = ("", "") if void is None else (f", ignore_index={void}", f"[y != {void}]")
    error = "error", f"({output} - y).abs().mean()"
    metric, score = {
        "cross_entropy": ("accuracy", f"({output}.argmax(1) == y){kept}.float().mean()"),
        "mse_loss": error,
        "l1_loss": error,
    }.get(objective.loss, ("accuracy per label", f"(({output} > 0) == y).float().mean()"))
    return [
        "import torch",
        "from torch import nn",
        *["from torch.utils.data import Subset, random_split"] * holds_out,
        f"from dataconv import Loader, {dataset_class}, transforms as T",
        "",
        'device = "cuda" if torch.cuda.is_available() else "cpu"',
        f"augment = {augment}",
        f"prepare = {prepare}",
        f"train = {dataset_class}({train}, transform=augment{arguments})",
        f"val = {dataset_class}({val or train}, transform=prepare{arguments})",
        *[
            "seeded = torch.Generator().manual_seed(0)  # to hold out the same images every time",
            f"kept, held = random_split(range(len(val)), [len(val) - {held}, {held}], seeded)",
            "train, val = Subset(train, sorted(kept)), Subset(val, sorted(held))",
        ]
        * holds_out,
        f"loader = Loader(train, batch_size={batch_size}, shuffle=True, device=device)",
        f"val_loader = Loader(val, batch_size={batch_size}, device=device)",
        "model = nn.Sequential(  # your model goes here",
        *(f"    {line}" for line in layers),
        ").to(device)",
        "optimizer = torch.optim.Adam(model.parameters())",
        "for epoch in range(3):",
        # Without the assignment, Python's prompt would print the model in each epoch.
        "    model = model.train()",
        "    for x, y in loader:",
        *(f"        {line}" for line in batch),
        f"        loss = nn.functional.{objective.loss}({output}, y{ignored})",
        "        optimizer.zero_grad()",
        "        loss.backward()",
        "        optimizer.step()",
        "    model = model.eval()",
        "    total = 0",
        "    with torch.no_grad():",
        "        for x, y in val_loader:",
        *(f"            {line}" for line in batch),
        f"            total += len(y) * {score}.item()",
        f'    print("loss", round(loss.item(), 4), "val {metric}", round(total / len(val), 4))',
        # Python's prompt runs a pasted block only after an empty line.
        "",
    ]
