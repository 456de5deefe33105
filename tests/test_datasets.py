"""The Dataset classes among PyTorch's own tools."""

import multiprocessing

import numpy as np
import pytest
import torch
from helpers import tab_folder
from PIL import Image
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    Subset,
    default_collate,
    random_split,
)

import dataconv
from dataconv import DataconvError, ShardDataset


@pytest.fixture
def dense(to):
    xs, ys = tab_folder()
    dataconv.convert("src", "out", to=to, shard_size=30_000 if to == "webdataset" else 600)
    return torch.tensor(np.array(xs)), torch.tensor(ys)


def epoch(data, **options):
    return [torch.cat(column) for column in zip(*DataLoader(data, 7, **options), strict=True)]


def test_batches_are_contiguous_tuples(dense):
    order = torch.randperm(30)
    batch = next(iter(DataLoader(dataconv.open("out"), 30, sampler=order.tolist())))
    assert type(batch) is tuple
    assert torch.equal(batch[0], dense[0][order]) and torch.equal(batch[1], dense[1][order])
    assert batch[0].is_contiguous() and batch[1].dtype == torch.int64


def test_indices(dense):
    data = dataconv.open("out")
    assert torch.equal(data[-1][0], dense[0][29])
    assert torch.equal(data[torch.tensor(4)][0], data[np.int32(4)][0])
    assert len(list(data)) == 30
    for index in (30, -31):
        with pytest.raises(IndexError):
            data[index]
        with pytest.raises(IndexError):
            data.__getitems__([0, index])


def test_subsets_concatenation_and_samplers(dense):
    data = dataconv.open("out")
    part, _ = random_split(data, [20, 10])
    assert torch.equal(epoch(part)[0], dense[0][part.indices])
    assert torch.equal(epoch(Subset(data, torch.tensor([5, 2])))[0], dense[0][[5, 2]])
    assert torch.equal(epoch(ConcatDataset([data, data]))[1], dense[1].repeat(2))
    sampler = DistributedSampler(data, num_replicas=2, rank=1)
    assert torch.equal(epoch(data, sampler=sampler)[0], dense[0][list(sampler)])


def test_a_collate_fn_may_sort_and_change_its_list(dense):
    def collate(samples):
        samples.sort(key=lambda sample: -sample[0].sum())
        del samples[-1]
        return default_collate(samples)

    x, _ = next(iter(DataLoader(dataconv.open("out"), 30, collate_fn=collate)))
    assert torch.equal(x, dense[0][dense[0].sum((1, 2)).argsort(descending=True)][:-1])
    samples = next(iter(DataLoader(dataconv.open("out"), 4, collate_fn=lambda s: s[1:] + s[:1])))
    assert torch.equal(samples[0][0], dense[0][1])


def test_a_subclass_that_overrides_getitem_is_honoured(dense):
    class Doubled(type(dataconv.open("out"))):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return 2 * x, y

    assert torch.equal(epoch(Doubled("out"))[0], 2 * dense[0])


def test_dtype_transforms_and_fields(dense):
    data = dataconv.open(
        "out",
        fields=("key", "y", "x"),
        dtype=torch.float64,
        transform=lambda x: x.T,
        target_transform=lambda y: y + 1,
    )
    keys, y, x = next(iter(DataLoader(data, 2)))
    assert list(keys) == ["0.txt", "1.txt"] and y.tolist() == [1, 1]
    assert torch.equal(x, dense[0][:2].mT.double())
    with pytest.raises(DataconvError, match="x, y, key"):
        dataconv.open("out", fields=("x", "label"))


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: ConcatDataset([data])])
def test_ragged_batches_are_padded(to, wrap):
    xs, _ = tab_folder(ragged=True)
    data = dataconv.open(dataconv.convert("src", to=to), fields=("x", "x_length"), pad_value=-1)
    x, lengths = next(iter(DataLoader(wrap(data), 30)))
    expected = [torch.tensor(x) for x in xs]
    assert torch.equal(x, torch.nn.utils.rnn.pad_sequence(expected, True, -1))
    assert lengths.tolist() == list(map(len, xs))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers(method):
    xs, _ = tab_folder()
    formats = ("shards", "memmap", "webdataset")
    parts = [dataconv.open(dataconv.convert("src", to=to)) for to in formats]
    parts[0][0]
    expected = torch.tensor(np.array(xs))
    options = {"num_workers": 1, "multiprocessing_context": method}
    assert torch.equal(epoch(ConcatDataset(parts), **options)[0], expected.repeat(3, 1, 1))
    # A whole batch goes back in the same way whatever the method, so the quickest serves.
    if method == multiprocessing.get_all_start_methods()[0]:
        assert torch.equal(epoch(parts[0], **options)[0], expected)


def test_another_default_device_does_not_move_samples():
    tab_folder(ragged=True)
    data = ShardDataset(dataconv.convert("src"), fields=("x", "y", "x_length"))
    with torch.device("meta"):
        batch = default_collate(data.__getitems__([0, 1]))
    assert {tensor.device.type for tensor in batch} == {"cpu"}


def test_a_subclass_may_have_private_names_of_its_own():
    class Mine(dataconv.ShardDataset):
        _label = _input = _kinds = "mine"

        def _decode(self):
            raise AssertionError

    report = dataconv.convert([([1.5, 2], 0), ([3.5, 4], 1)], "out")
    data = Mine(report, target_transform=lambda y: y + 1)
    assert [y.item() for _, y in data] == [1, 2] and data._label == "mine"


@pytest.mark.parametrize("widths", [(12, 12), (12, 15)])
def test_a_crop_that_leaves_a_mask_behind_warns(to, widths, recwarn):
    samples = [
        {"x": Image.new("RGB", (n, 10)), "y": np.ones((10, n), "u1"), "boxes": np.ones((10, 4))}
        for n in widths * 2
    ]
    dataconv.convert(samples, "out", to=to, ragged=True, field="y:array=y")
    with pytest.warns(UserWarning, match="crop changes only x, and leaves y behind") as caught:
        data = dataconv.open("out", crop=8, fields=("x", "y", "boxes", "key"))
        x, y, _, _ = next(iter(dataconv.Loader(data, 2)))
    assert len(caught) == 1 and x.shape == (2, 3, 8, 8) and y.shape == (2, 10, widths[1])
    dataconv.open("out")
    dataconv.open("out", crop=8, fields=("x", "boxes", "y_length"))
    dataconv.open("out", crop=8, target_transform=dataconv.transforms.CenterCrop(8))
    assert not recwarn
