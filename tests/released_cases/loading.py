"""Each argument of the Loader, its orders, and `dataconv.transforms`."""

from functools import partial

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

import dataconv
from dataconv import Loader, transforms
from dataconv.manifest import read_manifest
from released_cases import sources as s
from released_cases.datasets import opened
from released_cases.describing import batches, digest, refusal, roughly

COUNT = 403
SMALL = "120kB"
SOME = [n * 7 % COUNT for n in range(301)]


def numbered(to="shards", ragged=False):
    """About 200 kB in several shards. Each sample is filled with its own number."""
    lengths = [40 + n * n % 170 if ragged else 128 for n in range(COUNT)]
    samples = [(np.full(length, n, np.float32), n % 5) for n, length in enumerate(lengths)]
    size = "400kB" if to == "webdataset" else "50kB"
    return dataconv.open(dataconv.convert(samples, "out", to=to, shard_size=size))


def epoch(loader):
    """The announced and the real number of batches, the first samples, and a digest of all."""
    found = [(x[:, 0].long(), y, x.shape[1]) for x, y in loader]
    return [len(loader), len(found), found[0][0][:5].tolist(), digest(found)]


def orders(to="shards", ragged=False, rows=None, ranks=None, **arguments):
    """The first epoch, for each rank."""
    data = numbered(to, ragged)
    data = data if rows is None else Subset(data, rows)
    places = [{"rank": n, "world_size": ranks} for n in range(ranks)] if ranks else [{}]
    return [epoch(Loader(data, 16, **arguments, **place)) for place in places]


def epochs(**arguments):
    """Two in a row, a chosen one, the one after one that was left early, and the first again."""
    loader = Loader(numbered(), 16, True, **arguments)
    found = [epoch(loader), epoch(loader)]
    loader.set_epoch(7)
    found.append(epoch(loader))
    next(iter(loader))
    found.append(epoch(loader))
    loader.sampler.set_epoch(0)
    return [*found, epoch(loader)]


ORDERS = {
    "in order": {},
    "in order, ranks": {"ranks": 2},
    "in order, a Subset": {"rows": SOME},
    "seeded": {"shuffle": True, "seed": 5},
    "seeded, memmap": {"shuffle": True, "to": "memmap"},
    "seeded, webdataset": {"shuffle": True, "to": "webdataset"},
    "seeded, ragged": {"shuffle": True, "ragged": True},
    "seeded, a Subset": {"shuffle": True, "rows": SOME},
    "seeded, drop_last": {"shuffle": True, "drop_last": True},
    "seeded, ranks": {"shuffle": True, "ranks": 3},
    "seeded, ranks, exact": {"shuffle": True, "ranks": 3, "exact": True},
    "seeded, ranks, drop_last": {"shuffle": True, "ranks": 2, "drop_last": True},
}


def defaults_and_devices():
    data = opened()
    loader = Loader(data, 5, device="cpu", keep_on_device=False, memory=10**6)
    return {
        "defaults": batches(Loader(data)),
        "device": batches(loader),
        "torch.device": batches(Loader(data=data, batch_size=5, device=torch.device("cpu"))),
        "attributes": [loader.dataset is data, loader.batch_size, loader.batch_transform],
        "watched": [len(dataconv.watch(loader)), batches(dataconv.watch(loader))],
    }


def transformed(transform, within=None, source=s.images, **arguments):
    loader = Loader(opened(source), 3, batch_transform=transform, **arguments)
    xs = [x for _ in range(2) for x, _ in loader]
    return roughly(xs, within) if within else digest(xs)


def normalized_by_pooled_figures():
    """The release measured no columns, and its datasets keep their one mean and deviation."""
    path = dataconv.convert(s.walks(), "out").path
    manifest = read_manifest(path)
    manifest.fields["x"].statistics.pop("columns", None)
    (path / "manifest.json").write_bytes(manifest.to_bytes())
    loader = Loader(dataconv.open(path), 3, batch_transform=transforms.Normalize())
    return roughly([x for _ in range(2) for x, _ in loader], 1e-3)


def outside_a_loader():
    x, _ = next(iter(Loader(opened(s.images), 4)))
    torch.manual_seed(2)
    return digest([transforms.RandomCrop(8)(x), transforms.RandomHorizontalFlip()(x)])


def random_crops(**arguments):
    loader = Loader(opened(s.drawings, crop=12, random_crop=True), 2, True, seed=4, **arguments)
    return [batches(loader), batches(loader)]


def refusals():
    data = opened()
    state = Loader(data, 4).state_dict()
    attempts = {
        "num_workers": lambda: Loader(data, num_workers=2),
        "batch_size": lambda: Loader(data, 0),
        "world_size": lambda: Loader(data, rank=1),
        "drop_last": lambda: Loader(data, exact=True, drop_last=True),
        "memory": lambda: Loader(data, memory="plenty"),
        "ConcatDataset": lambda: Loader(ConcatDataset([data, data])),
        "seed": lambda: Loader(data, 4, seed=1).load_state_dict(state),
        "dataset": lambda: Loader(Subset(data, range(8)), 4).load_state_dict(state),
        "std": lambda: transforms.Normalize(0.5)(torch.ones(2, 3)),
    }
    return {word: refusal(attempt, word) for word, attempt in attempts.items()}


def augmentation():
    steps = [
        transforms.RandomCrop(10, 2),
        transforms.RandomHorizontalFlip(),
        transforms.Normalize(),
    ]
    return transformed(transforms.Compose(steps), 1e-3, shuffle=True, seed=3, rank=1, world_size=2)


CASES = {
    **{f"resident, {name}": partial(orders, **own) for name, own in ORDERS.items()},
    **{f"streaming, {name}": partial(orders, memory=SMALL, **own) for name, own in ORDERS.items()},
    "defaults and devices": defaults_and_devices,
    "resident, seeded, epochs": epochs,
    "streaming, seeded, epochs": partial(epochs, memory=SMALL),
    "streaming, seeded, a rank's epochs": partial(epochs, memory=SMALL, rank=1, world_size=2),
    "random crops, seeded": random_crops,
    "random crops, seeded, a rank": partial(random_crops, rank=1, world_size=2),
    "a function as batch_transform": partial(transformed, torch.neg, source=s.walks),
    "Normalize, by channel": lambda: transformed(transforms.Normalize(), 1e-3),
    "Normalize, numbers": normalized_by_pooled_figures,
    "Normalize, given": lambda: transformed(transforms.Normalize([0.5, 0.4, 0.3], 0.25), 1e-3),
    "Pad": lambda: transformed(transforms.Pad((1, 2, 3, 4), fill=7)),
    "CenterCrop": lambda: transformed(transforms.CenterCrop((15, 7))),
    "RandomCrop, seeded": lambda: transformed(transforms.RandomCrop(9, padding=(1, 2)), seed=1),
    "RandomHorizontalFlip, seeded": lambda: transformed(transforms.RandomHorizontalFlip(p=0.6)),
    "RandomResizedCrop, seeded": lambda: transformed(transforms.RandomResizedCrop(8), 1),
    "RandomResizedCrop, seeded, given": lambda: transformed(
        transforms.RandomResizedCrop((6, 9), scale=(0.3, 0.6), ratio=(1, 2)), 1
    ),
    "Compose, seeded": augmentation,
    "transforms outside a Loader, seeded": outside_a_loader,
    "refusals": refusals,
}
