"""The printed Python for boxes: torchvision's smallest Faster R-CNN, with no download."""

from __future__ import annotations

from dataconv.cli.image_snippet import filling_lines
from dataconv.fields import BOX_LABELS, Field
from dataconv.manifest import Manifest

# The model's own size, and the least at which its batch norm can take a batch of one image.
_SIDE, _LEAST_SIDE = 320, 64


def detection_lines(
    dataset_class: str, path: str, splits: list[Manifest], short_side: int
) -> list[str]:
    """`path` is source code, and leads to the first of the `splits`."""
    x = splits[0].fields[splits[0].input]
    side = min(_SIDE, max(_LEAST_SIDE, short_side))
    steps = [f"T.Resize(({side}, {side}))", "T.RandomHorizontalFlip()"]
    batch = []
    if (bands := x.fixed_shape[0]) not in (1, 3):
        batch.append(f"x = x[:, :{3 if bands > 3 else 1}]  # this model takes three bands or one")
    if x.dtype == "uint8":
        batch.append("x = x / 255")
    else:
        steps.insert(0, "T.Normalize()")
    batch += ["x = x.float()"] * (x.dtype == "float64")
    batch += filling_lines("x", x)
    classes, numbering = _numbering(
        [own.fields[BOX_LABELS] for own in splits if BOX_LABELS in own.fields]
    )
    return [
        "import torch",
        "from torchvision.models import detection  # pip install torchvision",
        f"from dataconv import Loader, {dataset_class}, transforms as T",
        "",
        'device = "cuda" if torch.cuda.is_available() else "cpu"',
        f"augment = T.Compose([{', '.join(steps)}])  # the boxes follow",
        f"train = {dataset_class}({path}, transform=augment)",
        "loader = Loader(train, batch_size=4, shuffle=True, device=device)",
        "model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(  # your model goes here",
        f"    weights_backbone=None, num_classes={classes}, min_size={side}",
        ").to(device)",
        "optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)",
        "for epoch in range(3):",
        "    for x, y in loader:  # y has a dict for each image",
        *(f"        {line}" for line in batch + numbering),
        "        loss = sum(model(list(x), y).values())",
        "        optimizer.zero_grad()",
        "        loss.backward()",
        "        optimizer.step()",
        '    print("loss", round(loss.item(), 4))',
        # Python's prompt runs a pasted block only after an empty line.
        "",
    ]


def _numbering(splits: list[Field]) -> tuple[int, list[str]]:
    """The model's number of classes, and any line that numbers the labels for it."""
    line = 'y = [{{**t, "labels": {}}} for t in y]'.format
    if not splits:
        return 2, [line('t["boxes"].new_ones(len(t["boxes"])).long()') + "  # one class"]
    found = [own.statistics for own in splits if own.statistics and own.statistics["count"]]
    shift = max([0, *(1 - int(own["min"]) for own in found)])
    high = max([len(splits[0].classes or ()) - 1, *(int(own["max"]) for own in found)])
    classes, is_long = max(2, high + shift + 1), splits[0].dtype == "int64"
    labels = 't["labels"]' if is_long else 't["labels"].long()'
    if shift:
        return classes, [line(f"{labels} + {shift}") + "  # 0 is the model's background"]
    return classes, [] if is_long else [line(labels)]
