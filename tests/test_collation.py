"""`as_dict` and `pad_value`, in the Loader and in a DataLoader alike."""

import copy

import numpy as np
import pytest
import torch
from numbered import numbered
from torch.utils.data import DataLoader

import dataconv
from dataconv import DataconvError, Loader, transforms


@pytest.fixture(params=[Loader, DataLoader])
def first(request):
    return lambda data, **options: next(iter(request.param(data, 3, **options)))


def words(**reading):
    return dataconv.open(dataconv.convert([("a" * n, n % 2) for n in (1, 3, 2)], "out"), **reading)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("options", [{}, {"fields": ("y", "x_length", "x")}, {"transform": abs}])
def test_dicts_hold_what_tuples_do(first, ragged, options):
    tuples = numbered(ragged=ragged, count=9, **options)
    dicts = dataconv.open("out", as_dict=True, **options)
    for found, expected in (dicts[1], tuples[1]), (first(dicts), first(tuples)):
        assert isinstance(found, dict) and tuple(found) == tuples.fields
        assert all(map(torch.equal, found.values(), expected))
    assert [tuple(sample) for sample in first(dicts, collate_fn=list)] == [tuples.fields] * 3
    assert type(first(dicts + dataconv.open("out", as_dict=True, **options))) is dict


def test_a_batch_transform_finds_x_in_a_dict_and_leaves_its_padding():
    data = numbered(ragged=True, count=9, as_dict=True, pad_value={"x": -7})
    batch = next(iter(Loader(data, 3, batch_transform=transforms.Normalize(2, 2))))
    assert batch["x"][0, :, 0].tolist() == [-1, -7, -7]
    with pytest.raises(DataconvError, match="has only pixels"):
        list(Loader(data, batch_transform=abs, collate_fn=lambda _: {"pixels": 0}))


def test_each_field_has_its_pad_value(first):
    path = dataconv.convert([(np.arange(1, n), np.arange(1, n)) for n in (2, 3, 4)], "out")
    x, y = first(dataconv.open(path, pad_value={"y": -100}))
    assert (x[0].tolist(), y[0].tolist()) == ([1, 0, 0], [1, -100, -100])
    for transform in None, abs:
        with pytest.raises(DataconvError, match=r"expected names from .*x, y; found 'label'"):
            first(dataconv.open(path, pad_value={"label": -100}, transform=transform))


@pytest.mark.parametrize("make", [torch.arange, np.arange])
def test_what_a_transform_returns_is_padded(first, make):
    options = {"transform": lambda s: make(len(s)), "target_transform": lambda y: make(1 + int(y))}
    x, y = first(words(pad_value={"x": 9, "y": -1}, **options))
    assert x.tolist() == [[0, 9, 9], [0, 1, 2], [0, 1, 9]] and y[2].tolist() == [0, -1]


def test_a_tokenizers_dict_is_padded_by_member(first):
    def tokenize(text):
        return {"ids": torch.arange(len(text)), "mask": torch.ones(len(text)), "length": len(text)}

    x, _ = first(words(transform=tokenize, pad_value={"ids": 5}))
    assert [x["ids"][0].tolist(), x["mask"][0].tolist()] == [[0, 5, 5], [1, 0, 0]]
    assert x["length"].tolist() == [1, 3, 2]
    with pytest.raises(DataconvError, match="a value for each member"):
        first(dataconv.open("out", transform=tokenize, pad_value=5))
    with pytest.raises(RuntimeError, match=r"tensors and arrays .* are padded"):
        first(dataconv.open("out", transform=lambda text: [0] * len(text)))


def test_a_subclass_may_rename_a_dicts_fields(first):
    class Renamed(dataconv.ShardDataset):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            sample["inputs"] = sample.pop("x")
            return sample

    numbered(ragged=True, count=9)
    batch = first(Renamed("out", as_dict=True, pad_value={"inputs": -1}))
    assert batch["inputs"][0, :, 0].tolist() == [0, -1, -1] and set(batch) == {"inputs", "y"}


def test_a_target_transform_may_look_its_label_up(first):
    words()
    for transform, expected in (
        (lambda y: int(y in {0}), [0, 0, 1]),
        ({0: 5, 1: 6}.get, [6, 6, 5]),
        (lambda y: copy.deepcopy(y).float() + len(f"{y}"), [2, 2, 1]),
        (lambda y: y, [1, 1, 0]),
    ):
        data = dataconv.open("out", target_transform=transform)
        assert first(data)[1].tolist() == expected and type(data[0][1]) in (int, torch.Tensor)


def test_a_dict_has_every_field_but_the_key(first):
    source = [{"input_ids": [1, n], "attention_mask": [1, 1], "labels": n % 2} for n in range(4)]
    data = dataconv.open(dataconv.convert(source, "out"), as_dict=True)
    assert list(first(data)) == ["x", "y", "attention_mask"]
