"""The Python that ends a conversion's summary. It trains as it stands."""

from __future__ import annotations

import json
import math
from dataclasses import replace

from dataconv.fields import Field
from dataconv.formats import FORMATS
from dataconv.manifest import Manifest
from dataconv.storage.locations import Location

_MOST_CLASSES = 1000
_MOST_WEIGHTS = 50_000_000
_CROP = 224
# Inputs that spread further than this make the first steps of training diverge.
_WIDEST_SPREAD = 10


def training_snippet(path: Location, manifest: Manifest) -> str:
    x, y = manifest.fields[manifest.input], manifest.fields.get(manifest.label or "")
    dataset_class = FORMATS[manifest.format].dataset_class
    cast = "" if x.dtype in ("float32", "str") else ", dtype=torch.float32"
    if x.is_image and None in x.shape:
        side = min(_CROP, *(length or _CROP for length in x.shape[1:]))
        cast, x = f"{cast}, crop={side}", replace(x, shape=(x.shape[0], side, side))
    size = 64 if x.is_image else 256
    lines = [
        "# Paste this into Python to train on it:",
        "import torch",
        f"from dataconv import Loader, {dataset_class}",
        "",
        f"data = {dataset_class}({json.dumps(path.as_posix(), ensure_ascii=False)}{cast})",
        f"loader = Loader(data, batch_size={size}, shuffle=True)  # or your DataLoader",
    ]
    if y is None or None in y.shape or "str" in (x.dtype, y.dtype) or _is_too_wide(x, y):
        names = "(x,)" if y is None else "x, y"
        shown = "len(x)" if x.dtype == "str" else "x.shape"
        return "\n".join([*lines, f"for {names} in loader:", f"    print({shown})", "    break"])
    inputs, prepare = _inputs(x)
    outputs, target, loss = _targets(y, manifest)
    output = "model(x)"
    if loss == "cross_entropy" and y.shape:
        output += f".unflatten(1, (-1, {y.shape[0]}))"
    return "\n".join(
        [
            *lines,
            f"model = torch.nn.Linear({inputs}, {outputs})  # your model goes here",
            "optimizer = torch.optim.Adam(model.parameters())",
            "for x, y in loader:",
            *(f"    {line}" for line in (*prepare, *target)),
            f"    loss = torch.nn.functional.{loss}({output}, y)",
            "    optimizer.zero_grad()",
            "    loss.backward()",
            "    optimizer.step()",
            'print("loss", loss.item())',
        ]
    )


def _is_too_wide(x: Field, y: Field) -> bool:
    """Whether one linear layer from x to y would fill the memory, as from image to image."""
    return bool(y.shape) and _inputs(x)[0] * math.prod(y.fixed_shape) > _MOST_WEIGHTS


def _inputs(x: Field) -> tuple[int, list[str]]:
    statistics = x.statistics or {}
    lines = []
    if x.dtype == "uint8" and statistics.get("max", 0) > 1:
        lines.append("x = x / 255")
    elif (std := statistics.get("std")) and std > _WIDEST_SPREAD:
        lines.append(f"x = (x - {statistics['mean']:.6g}) / {std:.6g}".replace("- -", "+ "))
    if statistics.get("missing") or statistics.get("infinite"):
        lines.append("x = x.nan_to_num(0, 0, 0)  # it has missing or infinite values")
    if varying := tuple(axis + 1 for axis, length in enumerate(x.shape) if length is None):
        axes = varying[0] if len(varying) == 1 else varying
        lines.append(f"x = x.mean({axes})  # samples differ in length, and are padded with zeros")
    fixed = [length for length in x.shape if length is not None]
    if len(fixed) != 1:
        lines.append("x = x.flatten(1)" if fixed else "x = x.unsqueeze(1)")
    return math.prod(fixed), lines


def _targets(y: Field, manifest: Manifest) -> tuple[int, list[str], str]:
    labels = sorted(map(int, manifest.class_counts or ()))
    as_long = [] if y.dtype == "int64" else ["y = y.long()"]
    statistics = y.statistics or {}
    low, high = statistics.get("min") or 0, statistics.get("max") or 0
    if high >= 2**63:
        labels = []
    is_vector = len(y.shape) == 1 and y.shape != (1,)
    if is_vector and y.dtype == "int64" and low >= 0 and 1 < high < _MOST_CLASSES:
        if (weights := (int(high) + 1) * y.fixed_shape[0]) <= _MOST_CLASSES**2 // 10:
            return weights, [], "cross_entropy"
    if manifest.classes or (labels and labels[0] == 0 and labels[-1] < 2 * len(labels)):
        return len(manifest.classes or range(labels[-1] + 1)), as_long, "cross_entropy"
    if labels and len(labels) <= 20 and len(labels) <= manifest.count / 2:
        renumber = f"y = torch.searchsorted(torch.tensor({labels}), y)  # as --reindex-labels does"
        return len(labels), [*as_long, renumber], "cross_entropy"
    if labels and labels == list(range(1, len(labels) + 1)) and len(labels) <= _MOST_CLASSES:
        return len(labels), [*as_long, "y = y - 1  # as --reindex-labels does"], "cross_entropy"
    lines = [] if y.dtype == "float32" else ["y = y.float()"]
    if statistics.get("missing"):
        lines.append("y = y.nan_to_num()  # it has missing values")
    if not y.shape:
        lines.append("y = y.unsqueeze(1)  # from (B,) to the (B, 1) that the model gives")
    elif len(y.shape) > 1:
        lines.append("y = y.flatten(1)")
    # Values from 0 to 1 spread this far only if each is 0 or 1.
    mean, std = statistics.get("mean") or 0, statistics.get("std") or 0
    is_binary = (low, high) == (0, 1) and math.isclose(std**2, mean * (1 - mean), rel_tol=1e-6)
    loss = "binary_cross_entropy_with_logits" if is_binary else "mse_loss"
    return math.prod(y.fixed_shape), lines, loss
