"""Test accuracy with one torchvision transform, from ImageFolder and from dataconv.

--mnist is a folder with MNIST's IDX files of one split. The digits become colour JPEGs of mixed
sizes, so that they take the way that photos take. A fifth is held out for testing.
"""

import harness
import numpy as np
import torch
import workloads
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import dataconv

EPOCHS, BATCH, SIDE = 4, 64, 28
FINISH = [transforms.ToTensor(), transforms.Normalize([0.3] * 3, [0.3] * 3)]
AUGMENT = transforms.Compose(
    [transforms.RandomResizedCrop(SIDE, (0.3, 1)), transforms.RandomHorizontalFlip(), *FINISH]
)
PREPARE = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(SIDE), *FINISH])


def as_photos(mnist, parent):
    def make(folder):
        random = np.random.default_rng(0)
        digits = dataconv.open(dataconv.convert(mnist, parent / "mnist", overwrite=True))
        for number, (x, y) in enumerate(digits):
            colours = random.integers(0, 100, 3).tolist(), random.integers(150, 256, 3).tolist()
            image = ImageOps.colorize(Image.fromarray(x.numpy()), *map(tuple, colours))
            path = folder / ("train" if number % 5 else "test") / str(int(y)) / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.resize(random.integers(90, 130, 2).tolist()).save(path, quality=90)

    return workloads.made_once(parent / "mnist-photos", make)


def accuracy(train, test):
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, EPOCHS * len(train))
    for _ in range(EPOCHS):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()
    return 100 * torch.cat([model(x).argmax(1) == y for x, y in test]).float().mean().item()


if __name__ == "__main__":
    args = harness.arguments(__doc__, mnist="mnist", repeats=10)
    source = as_photos(args.mnist, args.folder)
    stored = dataconv.convert(source, args.folder / "mnist-photos.shards", resize=96).path

    def from_files(split, transform, seed):
        return DataLoader(ImageFolder(source / split, transform), BATCH, shuffle=True)

    def ours(split, transform, seed, **options):
        data = dataconv.open(stored / split, transform=transform, **options)
        return dataconv.Loader(data, BATCH, shuffle=True, seed=seed)

    ways = {
        "ImageFolder": from_files,
        "dataconv": ours,
        "dataconv, fast_decode": lambda *given: ours(*given, fast_decode=True),
    }
    for name, loader in ways.items():
        found = []
        for seed in range(args.repeats):
            torch.manual_seed(seed)
            found.append(accuracy(loader("train", AUGMENT, seed), loader("test", PREPARE, seed)))
        print(f"{name:22} {np.mean(found):.2f}% ± {np.std(found, ddof=1):.2f}", flush=True)
