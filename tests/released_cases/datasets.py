"""Each argument of the Datasets, with torch's own DataLoader and wrappers."""

import pickle
from functools import partial

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import dataconv
from released_cases import sources as s
from released_cases.conversions import LOSSY
from released_cases.describing import batches, digest, kind, refusal, roughly

CLASSES = {"shards": "ShardDataset", "memmap": "MemmapDataset", "webdataset": "TarDataset"}
ragged = partial(s.walks, ragged=True)


def opened(source=s.walks, to="shards", **arguments):
    return dataconv.open(dataconv.convert(source(), "out", to=to), **arguments)


def samples_and_batches(data):
    return {
        "samples": digest([data[n] for n in range(len(data))]),
        "DataLoader": batches(DataLoader(data, 5)),
        "Loader": batches(dataconv.Loader(data, 5)),
    }


def reading(source=s.walks, to="shards", **arguments):
    return samples_and_batches(opened(source, to, **arguments))


def reading_photos(**arguments):
    data = opened(s.photos, **arguments)
    x, _ = next(iter(dataconv.Loader(data, 4)))
    return [roughly([data[n][0] for n in range(4)], LOSSY), roughly([x], LOSSY)]


def by_class(to):
    dataconv.convert(s.class_folders(), "out", to=to)
    data = getattr(dataconv, CLASSES[to])("out")
    return {
        "open gives it": type(dataconv.open("out")) is type(data),
        "is a Dataset": isinstance(data, torch.utils.data.Dataset),
        "fields": data.fields,
        "classes": data.classes,
        "statistics": data.statistics,
        "sample": [isinstance(data[0], tuple), *map(kind, data[0])],
        "other indices": digest([data[-1], data[np.int64(2)], data[torch.tensor(3)]]),
        "iterated": digest(list(data)),
        "pickled": digest(pickle.loads(pickle.dumps(data))[4]),
        **samples_and_batches(data),
    }


def attributes_set_later():
    data = opened(ragged)
    data.transform, data.target_transform = torch.neg, lambda y: y + 1
    data.dtype, data.pad_value = torch.float64, 9
    return samples_and_batches(data)


def pil_images():
    data = opened(s.drawings, pil=True)
    images = [data[n][0] for n in range(4)]
    return [[image.mode, image.size, digest(np.asarray(image).tolist())] for image in images]


def random_crops():
    data = opened(s.drawings, crop=(10, 12), random_crop=True)
    torch.manual_seed(3)
    return samples_and_batches(data)


class Doubled(dataconv.ShardDataset):
    """A user's subclass, with an argument and samples of its own."""

    def __init__(self, path, factor):
        super().__init__(path)
        self.factor = factor

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return {"x": x * self.factor, "y": y, "index": index}


class Twice(dataconv.ShardDataset):
    """A user's subclass with a length of its own."""

    def __len__(self):
        return 2 * super().__len__()

    def __getitem__(self, index):
        x, y = super().__getitem__(index // 2)
        return (-x if index % 2 else x), y


def subclass(make):
    return samples_and_batches(make(dataconv.convert(s.walks(), "out")))


def torch_wrappers():
    data = opened()
    return {
        "Subset": samples_and_batches(Subset(Subset(data, [9, 1, 4, 4, 7, 0, 11]), range(1, 7))),
        "ConcatDataset": batches(DataLoader(ConcatDataset([data, data]), 5)),
        "sampler": batches(DataLoader(data, 2, sampler=[5, 3, 3, 10, 0], drop_last=True)),
        "collate_fn": batches(DataLoader(data, 5, collate_fn=lambda b: [y for _, y in b[::-1]])),
        "unbatched": batches(DataLoader(data, None)),
    }


def refusals():
    data = opened()
    dataconv.convert(s.two_folders(), "splits", workers=1)
    attempts = {
        "MemmapDataset": lambda: dataconv.ShardDataset(dataconv.convert("src", to="memmap")),
        "nowhere": lambda: dataconv.open("nowhere"),
        "train": lambda: dataconv.open("splits"),
        "fields": lambda: dataconv.open("out", fields=["z"]),
        "dtype": lambda: dataconv.open("out", dtype="float32"),
        "crop": lambda: dataconv.open("out", crop=2),
        "colour": lambda: dataconv.open("out", colour=1),
        "Subset": lambda: data[1:3],
        "12": lambda: data[12],
    }
    return {word: refusal(attempt, word) for word, attempt in attempts.items()}


CASES = {
    **{name: partial(by_class, to) for to, name in CLASSES.items()},
    **{
        f"ragged {to}": partial(reading, ragged, to, fields=("x", "x_length", "y"), pad_value=-1)
        for to in CLASSES
    },
    "padded with zeros": partial(reading, ragged),
    "no labels": partial(reading, s.texts),
    "fields": partial(reading, fields=("key", "y", "x")),
    "one field": partial(reading, fields="y"),
    "a further field": partial(reading, s.EXACT["pickle, dicts"], fields=["x", "weight"]),
    "strings": partial(reading, s.EXACT["Python, strings"]),
    "dtype": partial(reading, s.images, dtype=torch.float32),
    "transforms": partial(reading, transform=lambda x: x.T * 2, target_transform=lambda y: y + 1),
    "attributes set later": attributes_set_later,
    "images of several sizes": partial(reading, s.drawings),
    "crop": partial(reading, s.drawings, crop=15),
    "crop with a border": partial(reading, s.images, crop=(15, 9)),
    "random crop, seeded": random_crops,
    "crop of JPEG": partial(reading_photos, crop=100),
    "fast decode": partial(reading_photos, crop=100, fast_decode=True),
    "pil": pil_images,
    "a subclass": partial(subclass, partial(Doubled, factor=2)),
    "a subclass with another length": partial(subclass, Twice),
    "torch's wrappers": torch_wrappers,
    "refusals": refusals,
}
