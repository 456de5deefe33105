"""The Python that ends a conversion's summary. It trains as it stands."""

from __future__ import annotations

import json
import math
from dataclasses import replace

import numpy as np

from dataconv.cli import image_snippet
from dataconv.cli.detection_snippet import detection_lines
from dataconv.cli.image_snippet import Objective, filling_lines, holds_zeros_and_ones
from dataconv.cli.pixel_snippet import has_pixel_labels, pixel_task
from dataconv.codecs.audio import full_scale
from dataconv.dtypes import Array, is_whole
from dataconv.fields import BOXES, LABEL, Field, TagsKind, target_of
from dataconv.formats import FORMATS
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import Manifest
from dataconv.storage.locations import Location
from dataconv.training_split import is_for_training

_MOST_CLASSES = 1000
_MOST_WEIGHTS = 50_000_000
_TITLE = "# Paste this into Python to train on it:"
# Inputs that spread further than this make the first steps of training diverge.
_WIDEST_SPREAD = 10


def training_snippet(path: Location, manifests: dict[str, Manifest]) -> str:
    """`manifests` are by split."""
    split = next(filter(is_for_training, manifests), next(iter(manifests)))
    manifest, folder = manifests[split], path / split
    x, y = manifest.fields[manifest.input], manifest.fields.get(manifest.label or "")
    dataset_class = FORMATS[manifest.format].dataset_class
    val = _validation_split(manifests, split)
    paths = _literal(folder), val and _literal(path / val)
    has_target = LABEL not in manifest.fields and bool(target_of(manifest.fields))
    if has_target and x.is_image and BOXES in manifest.fields:
        others = [own for own in manifests.values() if own is not manifest]
        side = image_snippet.usual_short_side(folder, manifest)
        lines = detection_lines(dataset_class, paths[0], [manifest, *others], side)
        return "\n".join([_TITLE, *lines])
    if y and manifest.label and not has_target and has_pixel_labels(x, y):
        used = {path / name: manifests[name] for name in (split, val) if name is not None}
        ys = [own.fields[manifest.label] for own in used.values()]
        sizes = _sizes(used, manifest.input), _sizes(used, manifest.label)
        task = pixel_task(x, manifest.label, ys, sizes)
        return "\n".join(
            [_TITLE, *image_snippet.training_lines(dataset_class, paths, manifest, task)]
        )
    objective = None
    if (
        y
        and not has_target
        and None not in y.shape
        and "str" not in (x.dtype, y.dtype)
        and not _is_too_wide(x, y)
    ):
        objective = _objective(y, manifest)
    arguments = _literal(folder) + ", dtype=torch.float32" * (x.dtype not in ("float32", "str"))
    imported, loading = dataset_class, ""
    statistics = x.statistics or {}
    if x.is_audio:
        usual = math.ceil(statistics["count"] / x.fixed_shape[0] / manifest.count)
        steps = min(usual, x.sample_rate or usual)
        x = replace(x, shape=(x.shape[0], steps))
        arguments += f", crop={steps}, random_crop=True"
    elif None in x.shape and not x.is_image:
        loading = ", bucket_by_length=True"
    if y and y.shape == (None,) and y.dtype == "int64" and not has_target:
        # cross_entropy ignores this label, where 0 would be a class.
        arguments += f', pad_value={{"{manifest.label}": -100}}'
    is_tokens = is_whole(x.stored_dtype) and len(x.shape) == 1 and not x.columns and not objective
    if "columns" in statistics and not is_tokens:
        # Times need their digits until they are normalised.
        arguments = arguments.replace(", dtype=torch.float32", "", x.dtype == "float64")
        imported += ", transforms as T"
        loading += ", batch_transform=T.Normalize()"
    # A plain array with a height and a width may be a mask, which a crop would leave behind.
    if x.is_image and (y is None or len(y.shape) < 2 or (y.is_spatial and not objective)):
        side = image_snippet.usual_short_side(folder, manifest)
        if objective:
            task = image_snippet.whole_image_task(x, side, objective)
            lines = image_snippet.training_lines(dataset_class, paths, manifest, task)
            return "\n".join([_TITLE, *lines])
        prepare = image_snippet.transforms_for(x, side, classifies=False)[1]
        arguments = f"{_literal(folder)}, transform={prepare}"
        imported += ", transforms as T"
    lines = [
        _TITLE,
        "import torch",
        f"from dataconv import Loader, {imported}",
        "",
        f"data = {dataset_class}({arguments})",
        f"loader = Loader(data, batch_size={64 if x.is_image else 256}, shuffle=True{loading})"
        + "  # or your DataLoader" * (not loading),
    ]
    if objective is None:
        names = "(x,)" if y is None else "x, y"
        shown = "len(x)" if x.dtype == "str" else "x.shape"
        if x.is_image and y and y.dtype == "str":
            lines.append(
                "# y is a list of strings. To train on it, give the dataset your tokenizer as"
            )
            lines.append("# target_transform=, which turns one string into a tensor of numbers.")
            shown += ", y[:2]"
        if x.dtype == "str":
            lines.append(
                "# x is a list of strings. To train on it, give the dataset your tokenizer"
            )
            lines.append("# as transform=, which turns one string into a tensor of numbers.")
        return "\n".join([*lines, f"for {names} in loader:", f"    print({shown})", "    break"])
    inputs, preparing = _inputs(x)
    return "\n".join(
        [
            *lines,
            f"model = torch.nn.Linear({inputs}, {objective.outputs})  # your model goes here",
            "optimizer = torch.optim.Adam(model.parameters())",
            "for x, y in loader:",
            *(f"    {line}" for line in (*preparing, *objective.prepare)),
            f"    loss = torch.nn.functional.{objective.loss}({objective.output}, y)",
            "    optimizer.zero_grad()",
            "    loss.backward()",
            "    optimizer.step()",
            "",
            'print("loss", loss.item())',
        ]
    )


def _literal(path: Location) -> str:
    return json.dumps(path.as_posix(), ensure_ascii=False)


def _sizes(splits: dict[Location, Manifest], name: str) -> Array:
    """The height and width of a field in each sample."""
    own = (
        np.broadcast_to(OpenDataset(folder).shapes(name)[:, -2:], (manifest.count, 2))
        for folder, manifest in splits.items()
    )
    return np.concatenate(list(own))


def _validation_split(manifests: dict[str, Manifest], training: str) -> str | None:
    """Another split that has the same kind of labels. A test split comes last."""
    label = manifests[training].label or ""
    for name in sorted(manifests.keys() - {training}, key=lambda name: ("test" in name, name)):
        own = manifests[name]
        if label in own.fields and set(own.class_counts or ()) != {"-1"}:
            if not is_for_training(name):
                return name
    return None


def _is_too_wide(x: Field, y: Field) -> bool:
    """Whether one linear layer from x to y would fill the memory, as from image to image."""
    inputs = image_snippet.FEATURES if x.is_image and len(y.shape) < 2 else _inputs(x)[0]
    return bool(y.shape) and inputs * math.prod(y.fixed_shape) > _MOST_WEIGHTS


def _inputs(x: Field) -> tuple[int, list[str]]:
    statistics = x.statistics or {}
    lines = []
    if "columns" in statistics:
        lines += ["x = x.float()"] * (x.dtype == "float64")
        x = replace(x, statistics=statistics | {"missing": 0})
    elif x.is_audio:
        scale = full_scale(x.stored_dtype)
        lines += [f"x = x / {scale:.0f}  # from -1 to 1"] * (scale > 1)
    elif x.dtype == "uint8" and statistics.get("max", 0) > 1:
        lines.append("x = x / 255")
    elif (std := statistics.get("std")) and std > _WIDEST_SPREAD:
        lines.append(f"x = (x - {statistics['mean']:.6g}) / {std:.6g}".replace("- -", "+ "))
    lines += filling_lines("x", x)
    if varying := tuple(axis + 1 for axis, length in enumerate(x.shape) if length is None):
        axes = varying[0] if len(varying) == 1 else varying
        lines.append(f"x = x.mean({axes})  # samples differ in length, and are padded with zeros")
    fixed = [length for length in x.shape if length is not None]
    if len(fixed) != 1:
        lines.append("x = x.flatten(1)" if fixed else "x = x.unsqueeze(1)")
    return math.prod(fixed), lines


def _objective(y: Field, manifest: Manifest) -> Objective:
    if y.kind == TagsKind.name:
        return Objective(y.fixed_shape[0], [], "binary_cross_entropy_with_logits")
    labels = sorted(map(int, manifest.class_counts or ()))
    as_long = [] if y.dtype == "int64" else ["y = y.long()"]
    statistics = y.statistics or {}
    low, high = statistics.get("min") or 0, statistics.get("max") or 0
    if high >= 2**63:
        labels = []
    is_vector = len(y.shape) == 1 and y.shape != (1,)
    if is_vector and y.dtype == "int64" and low >= 0 and 1 < high < _MOST_CLASSES:
        if (weights := (int(high) + 1) * y.fixed_shape[0]) <= _MOST_CLASSES**2 // 10:
            scores = f"model(x).unflatten(1, (-1, {y.shape[0]}))"
            return Objective(weights, [], "cross_entropy", scores)
    if manifest.classes or (labels and labels[0] == 0 and labels[-1] < 2 * len(labels)):
        return Objective(len(manifest.classes or range(labels[-1] + 1)), as_long, "cross_entropy")
    if labels and len(labels) <= 20 and len(labels) <= manifest.count / 2:
        renumber = f"y = torch.searchsorted(y.new_tensor({labels}), y)  # as --reindex-labels does"
        return Objective(len(labels), [*as_long, renumber], "cross_entropy")
    if labels and labels == list(range(1, len(labels) + 1)) and len(labels) <= _MOST_CLASSES:
        renumber = "y = y - 1  # as --reindex-labels does"
        return Objective(len(labels), [*as_long, renumber], "cross_entropy")
    lines = [] if y.dtype == "float32" else ["y = y.float()"]
    mean, std = statistics.get("mean") or 0, statistics.get("std")
    if len(y.shape) < 2 and std and max(std, abs(mean)) > _WIDEST_SPREAD:
        scaled = f"y = (y - {round(mean, 4 - int(math.log10(std))):.15g}) / {std:.6g}".replace(
            "- -", "+ "
        )
        lines.append(f"{scaled}  # undo this for predictions")
    if statistics.get("missing"):
        lines.append("y = y.nan_to_num()  # it has missing values")
    if not y.shape:
        lines.append("y = y.unsqueeze(1)  # from (B,) to the (B, 1) that the model gives")
    elif len(y.shape) > 1:
        lines.append("y = y.flatten(1)")
    loss = "binary_cross_entropy_with_logits" if holds_zeros_and_ones(y) else "mse_loss"
    return Objective(math.prod(y.fixed_shape), lines, loss)
