"""The Loader with a ConcatDataset."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise, picture, write
from numbered import MEMORIES, numbered, numbers, same
from torch.utils.data import ConcatDataset, DataLoader, Subset, WeightedRandomSampler
from torchvision import transforms as T

import dataconv
from dataconv import DataconvError, Loader


class Shorter(dataconv.ShardDataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return super().__getitem__(2 * index)


def three_formats(**options):
    starts = {"shards": 0, "memmap": 200, "webdataset": 400}
    return [numbered(to, count=200, out=to, first=n, **options) for to, n in starts.items()]


@MEMORIES
@pytest.mark.parametrize("ragged", [False, True])
def test_batches_are_a_dataloaders(memory, ragged):
    a, b, c = three_formats(ragged=ragged, fields=("x", "y", "key")[: 2 + ragged], pad_value=-1)
    negated = dataconv.open("memmap", fields=a.fields, transform=torch.neg, pad_value=-1)
    for data in (
        a + b + c,
        ConcatDataset([a, a]),
        ConcatDataset([Subset(c, [5, 1]), negated, Subset(a + c, range(150, 250))]),
        Subset(a + b + c, [n * 77 % 600 for n in range(500)]),
    ):
        assert same(Loader(data, 33, memory=memory), DataLoader(data, 33))
        shuffled = numbers(Loader(data, 33, True, memory=memory))
        assert sorted(shuffled) == sorted(numbers(DataLoader(data, 33)))


@MEMORIES
def test_parts_keep_their_own_code_and_dtypes(memory):
    a = numbered(count=200)
    data = ConcatDataset([a, Shorter("out"), dataconv.open("out", dtype=torch.float64)])
    assert same(Loader(data, 33, memory=memory), DataLoader(data, 33))


def test_images_in_other_stores_keep_their_own_transforms():
    write({f"{n % 2}/{n}.jpg": picture(noise(40 + n, 50, seed=n), "JPEG") for n in range(12)})
    steps = (
        T.Compose([T.Resize((16, 16)), T.ToTensor()]),
        T.Compose([T.CenterCrop(16), T.ToTensor()]),
    )
    a = dataconv.open(dataconv.convert("src", "a", store="raw"), transform=steps[0])
    b = dataconv.open(dataconv.convert("src", "b", to="webdataset"), transform=steps[1])
    assert same(Loader(a + b, 5, memory="60kB"), DataLoader(a + b, 5))


def test_even_a_small_part_is_in_every_window():
    data = numbered(count=2000) + numbered(count=30, out="small", first=5000)
    loader = Loader(data, 203, True, memory="62kB")
    assert loader.state_dict()["windows"] > 10
    assert all(1 <= (x[:, 0, 0] >= 5000).sum() <= 6 for x, _ in loader)


@MEMORIES
def test_weights_mix_the_parts(memory):
    data = numbered() + numbered("memmap", count=50, out="small", first=5000)
    generator = torch.Generator().manual_seed(0)
    sampler = WeightedRandomSampler([1] * 1000 + [20] * 50, 2000, generator=generator)
    for x, _ in Loader(data, 200, sampler=sampler, memory=memory):
        assert 75 < (x[:, 0, 0] >= 5000).sum() < 125


def labelled(names, **reading):
    source = [(np.zeros(2), name) for name in names.split()]
    return dataconv.open(dataconv.convert(source, names, overwrite=True), **reading)


def test_classes_must_agree():
    pets = labelled("cat dog")
    with pytest.raises(
        DataconvError, match=r"class 0 is .cat. in .*cat dog and .dog. in .*dog fox"
    ):
        Loader(pets + Subset(labelled("dog fox"), [0]))
    assert len(list(Loader(pets + labelled("cat dog fox")))) == 5
    shifted = labelled("dog fox", target_transform=lambda y: y + 1)
    assert next(iter(Loader(pets + shifted, 4)))[1].tolist() == [0, 1, 1, 2]


def test_a_tables_columns_and_categories_must_agree():
    def table(name, header, towns):
        rows = (f"{n}.5,{n}.25,{towns[n % 2]},{n % 2}\n" for n in range(100))
        Path(f"{name}.csv").write_text(f"{header},town,label\n{''.join(rows)}")
        return dataconv.open(dataconv.convert(f"{name}.csv", name))

    first = table("a", "age,size", ["Bern", "Oslo"])
    with pytest.raises(DataconvError, match=r"column 0 is .age. in .* and .size."):
        Loader(first + table("b", "size,age", ["Bern", "Oslo"]))
    with pytest.raises(DataconvError, match=r"town.'s category 0 is .Bern. in .* and .Athens."):
        Loader(first + table("c", "age,size", ["Athens", "Bern"]))


def test_other_disagreements_are_named():
    a = numbered(ragged=True, count=10)
    for other, message in (
        (dataconv.open("out", fields=("y", "x")), "same fields"),
        (dataconv.open("out", as_dict=True), "as dicts in one"),
        (dataconv.open("out", pad_value=9), "one pad_value"),
        (torch.utils.data.TensorDataset(torch.zeros(3)), "found TensorDataset"),
    ):
        with pytest.raises(DataconvError, match=message):
            list(Loader(a + other, 20))
