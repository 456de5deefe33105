"""Training with the Loader, as a share of a loop that replays one batch already on the device."""

import itertools
import time

import harness
import numpy as np
import torch
import workloads
from torch import nn
from torchvision.models import resnet50
from torchvision.transforms import v2

import dataconv
from dataconv import transforms

MADE_AHEAD = 12


def convolutions(channels, classes, widths=(6, 16), kernel=5, hidden=(120, 84)):
    layers = []
    for before, after in itertools.pairwise((channels, *widths)):
        layers += [nn.Conv2d(before, after, kernel, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for width in hidden:
        layers += [nn.LazyLinear(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.LazyLinear(classes))


def cases(folder):
    """Each case's name, dataset, batch size, model and batch transform."""
    random = np.random.default_rng(0)

    def opened(source, name, reading=None, **options):
        return dataconv.open(dataconv.convert(source, folder / name, **options), **(reading or {}))

    tab = opened(workloads.tab(folder), "gpu-tab", shape="1,38,6")
    yield "tab", tab, 1024, convolutions(1, 2, (32, 64), 3, (256, 128, 64)), None
    gray = opened(workloads.gray(folder), "gpu-gray")
    yield "gray", gray, 50, convolutions(1, 2, (32, 64), 3, (128,)), transforms.Normalize()
    labels = random.integers(0, 10, 60_000)
    digits = opened((random.integers(0, 256, (60_000, 1, 28, 28), np.uint8), labels), "gpu-digits")
    padded = transforms.Compose([transforms.Pad(2), transforms.Normalize()])
    for size in (5, 512):
        yield "digits", digits, size, convolutions(1, 10), padded
    photos = opened(workloads.photos(folder), "gpu-photos", {"crop": 224}, resize=256)
    yield "photos", photos, 128, resnet50(num_classes=10), transforms.Normalize()
    recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    photos = opened(workloads.photos(folder), "gpu-recipe", {"transform": recipe}, resize=375)
    yield "photos with the recipe", photos, 128, resnet50(num_classes=10), transforms.Normalize()
    table = opened((random.standard_normal((60_000, 20), np.float32), labels), "gpu-table")
    for size in (10, 1024):
        yield (
            "a table",
            table,
            size,
            nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 10)),
            None,
        )


def rate(batches, model, optimizer, seconds):
    count, start = 0, time.perf_counter()
    for x, y in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        count += len(x)
        if time.perf_counter() - start > seconds:
            break
    loss.item()  # which waits for the device
    return count / (time.perf_counter() - start)


def shares(data, size, model, transform, args):
    loader = dataconv.Loader(
        data, size, True, drop_last=True, device=args.device, batch_transform=transform
    )
    batch = next(iter(loader))
    model.to(args.device)(batch[0])
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))

    def with_loader():
        # Batches that were made during the other's turn would flatter a short one.
        for _ in range(MADE_AHEAD):
            next(epochs)
        return rate(epochs, model, optimizer, args.seconds)

    contestants = {
        "ceiling": lambda: rate(itertools.repeat(batch), model, optimizer, args.seconds),
        "Loader": with_loader,
    }
    harness.in_turn(contestants, 1)
    return harness.in_turn(contestants, args.repeats)


if __name__ == "__main__":
    args = harness.arguments(__doc__, device="cuda", seconds=3.0)
    for name, data, size, *rest in cases(args.folder):
        harness.show(f"{name}, batch {size}", shares(data, size, *rest, args), "ceiling")
