"""The standard image recipe on all cores: random crops and flips, normalised on the device."""

import os
import time

import harness
import torch
import workloads
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import dataconv
from dataconv import transforms

BATCH, SHORT_SIDE = 64, 375
NORMALIZE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def loaders(source, stored, device):
    """Each contestant's name and loader. All give uint8 batches of 224x224."""
    recipe = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    on_pil = v2.Compose([*recipe.transforms[1:], v2.PILToTensor()])
    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    workers["pin_memory"] = device == "cuda"
    yield "ImageFolder", DataLoader(ImageFolder(source, on_pil), BATCH, True, **workers)
    data = dataconv.open(stored, transform=recipe)
    yield "dataconv in a DataLoader", DataLoader(data, BATCH, True, **workers)
    yield "dataconv in the Loader", dataconv.Loader(data, BATCH, True, device=device)
    fast = dataconv.open(stored, transform=recipe, fast_decode=True)
    yield "the same with fast_decode", dataconv.Loader(fast, BATCH, True, device=device)
    centres = dataconv.open(stored, crop=224)
    yield "centre crops alone, in a Loader", dataconv.Loader(centres, BATCH, True, device=device)


def rate(loader, device, seconds):
    """Samples a second, from an epoch's first batch on."""
    batches = iter(loader)
    next(batches)
    count, start = 0, time.perf_counter()
    for x, _ in batches:
        x = NORMALIZE(x.to(device, non_blocking=True))
        count += len(x)
        if time.perf_counter() - start > seconds:
            break
    x.sum().item()  # which waits for the device
    return count / (time.perf_counter() - start)


def main():
    args = harness.arguments(
        __doc__, device="cuda" if torch.cuda.is_available() else "cpu", seconds=3.0
    )
    source = workloads.photos_repeated(args.folder)
    stored = args.folder / "recipe"
    dataconv.convert(source, stored, resize=SHORT_SIDE, store="jpeg", quality=90)
    contestants = {
        name: lambda loader=loader: rate(loader, args.device, args.seconds)
        for name, loader in loaders(source, stored, args.device)
    }
    harness.in_turn(contestants, 1)
    title = f"{os.cpu_count()} cores, to {args.device}"
    harness.show(title, harness.in_turn(contestants, args.repeats), "ImageFolder")


if __name__ == "__main__":
    # The DataLoaders end with main. At exit, older torch waits seconds for each pinned worker.
    main()
