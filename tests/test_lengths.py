"""Sequences that differ in length: buckets, and crops along time."""

import numpy as np
import pytest
import torch
from helpers import Records, opened, sound, write
from torch.utils.data import ConcatDataset, DataLoader, Subset, WeightedRandomSampler

import dataconv
from dataconv import DataconvError, Loader
from dataconv.transforms import Normalize, RandomCrop

COUNT = 3001
STREAMED = "700kB"


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Sample n has the label n, and ones for values."""
    lengths = np.random.default_rng(0).integers(5, 501, COUNT)
    samples = [(np.ones(length, np.float32), n) for n, length in enumerate(lengths)]
    return opened(samples, tmp_path_factory.mktemp("varied") / "out")


def labels(loader):
    return [y.tolist() for _, y in loader]


def bucketed(data, shuffle=True, **arguments):
    return Loader(data, 16, shuffle, bucket_by_length=True, **arguments)


@pytest.mark.parametrize("memory", ["1GB", STREAMED])
def test_buckets_pad_little_and_still_shuffle(varied, memory):
    loader = bucketed(varied, memory=memory)
    first, second = list(loader), labels(loader)
    assert sum(x.sum() for x, _ in first) > 0.9 * sum(x.numel() for x, _ in first)
    assert sorted(n for batch in second for n in batch) == list(range(COUNT))
    assert list(map(len, second)) == [16] * (len(loader) - 1) + [COUNT % 16]
    assert abs(np.corrcoef([x.shape[1] for x, _ in first], range(len(first)))[0, 1]) < 0.3
    assert len({*map(frozenset, labels(first))} & {*map(frozenset, second)}) < 5


@pytest.mark.parametrize("memory", ["1GB", STREAMED])
def test_buckets_resume_on_any_ranks(varied, memory):
    loader = bucketed(varied, memory=memory)
    batches = iter(loader)
    done, state = labels(next(batches) for _ in range(70)), loader.state_dict()
    rest, resumed = labels(batches), bucketed(varied, memory=memory)
    resumed.load_state_dict(state)
    assert labels(resumed) == rest
    for rank in range(2):
        resumed = bucketed(varied, memory=memory, rank=rank, world_size=2)
        resumed.load_state_dict(state)
        done += labels(resumed)
    assert {n for batch in done for n in batch} == set(range(COUNT)) and sum(
        map(len, done)
    ) == COUNT + 1
    with pytest.raises(DataconvError, match="bucket_by_length"):
        Loader(varied, 16, True, memory=memory).load_state_dict(state)


def test_buckets_with_subsets_samplers_and_no_shuffle(varied):
    some = ConcatDataset(
        [Subset(varied, range(900, 0, -1)), Subset(opened([(np.ones(9, "f4"), 0)]), [0])]
    )
    widths = [x.shape[1] for x, _ in bucketed(some, False)]
    assert widths == sorted(widths)
    sampler = WeightedRandomSampler([1] * 1000 + [0] * (COUNT - 1000), 1000)
    batches = list(bucketed(varied, False, sampler=sampler, drop_last=True))
    assert max(map(max, labels(batches))) < 1000
    assert sum(x.sum() for x, _ in batches) > 0.9 * sum(x.numel() for x, _ in batches)
    with pytest.raises(DataconvError, match="excludes a sampler"):
        bucketed(varied, False, sampler=[2, 1])


def test_texts_are_bucketed_before_they_are_tokenized():
    texts = [("word " * (5 + n * 37 % 200), 0) for n in range(640)]
    data = opened(texts, transform=lambda text: torch.ones(len(text.split())))
    assert np.mean([x.mean() for x, _ in bucketed(data)]) > 0.9


def steps(lengths, **arguments):
    """Step t is (t, -t), and has the label t."""
    samples = [(np.float32([[t, -t] for t in range(n)]), np.arange(n)) for n in lengths]
    return opened(Records(samples), **arguments)


def test_a_crop_takes_the_middle_and_pads(to):
    fields, pads = ("x", "y", "x_length"), {"x": 9, "y": -100}
    data = steps([10, 4, 2], converting={"to": to}, crop=4, fields=fields, pad_value=pads)
    assert data[2][0].tolist() == [[0, 0], [1, -1], [9, 9], [9, 9]]
    for loader in (DataLoader(data, 3), Loader(data, 3)):
        x, y, lengths = next(iter(loader))
        assert y.tolist() == [[3, 4, 5, 6], [0, 1, 2, 3], [0, 1, -100, -100]]
        assert (x[0, :, 0].tolist(), lengths.tolist()) == ([3, 4, 5, 6], [4, 4, 2])


def test_random_crops_reach_every_place_and_keep_the_labels_in_step():
    data = steps([8, 9] * 100, crop=4, random_crop=True)
    for loader in (
        DataLoader(data, 200),
        Loader(data, 200, memory=9000),
        [torch.utils.data.default_collate(list(data))],
    ):
        ((x, y),) = loader
        assert torch.equal(x[..., 0].long(), y)
        assert (set(y[::2, 0].tolist()), set(y[1::2, 0].tolist())) == (set(range(5)), set(range(6)))
    assert (
        labels(Loader(data, 50, seed=1))
        == labels(Loader(data, 50, seed=1))
        != labels(Loader(data, 50))
    )


def test_normalize_leaves_the_padding_of_crops():
    data = steps([2, 2, 9], crop=4, pad_value=7)
    x = next(iter(Loader(data, 2, batch_transform=Normalize())))[0]
    assert (x[:, 2:] == 7).all() and (x[:, :2].abs() < 2).all()
    assert torch.equal(dataconv.open("out", crop=4, pad_value=7, transform=Normalize())[0][0], x[0])


def test_audio_is_cropped_along_time():
    clips = [np.int16([np.arange(n), -np.arange(n)]) for n in (50, 60)]
    data = opened(write({f"{n}/a.wav": sound(clip) for n, clip in enumerate(clips)}), crop=2)
    assert next(iter(Loader(data, 2)))[0].tolist() == [
        [[24, 25], [-24, -25]],
        [[29, 30], [-29, -30]],
    ]


def test_wrong_crops_say_what_to_do(varied):
    with pytest.raises(DataconvError, match="crop=STEPS"):
        next(iter(Loader(varied, 4, batch_transform=RandomCrop((1, 3)))))
    with pytest.raises(DataconvError, match="a number of steps"):
        steps([3, 4], crop=(1, 2))
    with pytest.raises(DataconvError, match="at most the 3 steps"):
        steps([3, 3], crop=5)


def test_crops_keep_their_padding_when_joined_or_transformed():
    data = steps([2, 2, 9], crop=4)
    x = next(
        iter(
            Loader(
                ConcatDataset([data, dataconv.open("out", crop=4)]), 6, batch_transform=Normalize()
            )
        )
    )[0]
    assert not x[[0, 1, 3, 4], 2:].any() and x[2].all()
    doubled = dataconv.open("out", crop=4, fields=("x", "x_length"), transform=lambda x: 2 * x)
    assert next(iter(Loader(doubled, 3)))[1].tolist() == [2, 2, 4]


def test_channels_first_are_cut_along_their_last_axis():
    x = np.arange(5 * 9 * 128, dtype="f4").reshape(5, 9, 128)
    assert opened(x, crop=4)[1][0].tolist() == x[1, :, 62:66].tolist()
    assert dataconv.SlidingWindows(dataconv.open("out"), 4)[1][0].tolist() == x[0, :, 1:5].tolist()
