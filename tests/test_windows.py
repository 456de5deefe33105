"""SlidingWindows, against slices of the arrays."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Records, opened, sound, write
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler, Subset, WeightedRandomSampler

import dataconv
from dataconv import DataconvError, Loader, SlidingWindows
from dataconv.formats.access import MappedFiles
from dataconv.loading.window_source import WindowSource
from dataconv.transforms import Normalize

pytestmark = pytest.mark.filterwarnings("ignore:.*a window needs")


def table(count=300, out="table", labelled=True, **converting):
    """Row n is (n, -n), and its label n + 0.5."""
    n = np.arange(count, dtype=np.float32)
    frame = pd.DataFrame({"a": n, "b": -n, "unit": n // 50, "label": n + 0.5})
    frame = frame if labelled else frame.drop(columns="label")
    options = {"label_from": None if labelled else "none", "field": "unit=unit"}
    return opened(frame, out, options | converting)


def sequences(lengths, per_step=False, out="sequences", **converting):
    xs = [
        np.float32([[1000 * n + t, -t] for t in range(length)]) for n, length in enumerate(lengths)
    ]
    ys = [np.arange(len(x)) + n if per_step else n for n, x in enumerate(xs)]
    return (
        opened(Records(list(zip(xs, ys, strict=True))), out, {"ragged": True} | converting),
        xs,
        ys,
    )


def plain(batches):
    return [
        sample
        for batch in batches
        for sample in zip(*(part.tolist() for part in batch), strict=True)
    ]


def check_all_ways(windows, expected):
    assert [tuple(part.tolist() for part in windows[n]) for n in range(len(windows))] == expected
    assert plain(DataLoader(windows, 7)) == expected
    for memory in ("1MB", 3000):
        assert plain(Loader(windows, 7, memory=memory)) == expected
        assert sorted(plain(Loader(windows, 7, shuffle=True, memory=memory))) == sorted(expected)


@pytest.mark.parametrize(
    ("length", "horizon", "stride"), [(5, 2, 1), (4, 0, 3), (2, 1, 9), (1, 0, 1)]
)
def test_across_a_table(to, length, horizon, stride):
    data = table(to=to, shard_size="200kB" if to == "webdataset" else "2kB")
    expected = [
        (
            [[n, -n] for n in range(start, start + length)],
            [start + length + n + 0.5 for n in range(horizon)] or start + length - 0.5,
        )
        for start in range(0, 300 - length - horizon + 1, stride)
    ]
    check_all_ways(SlidingWindows(data, length, horizon, stride), expected)


def test_without_a_label_the_following_rows_are_the_target():
    data = table(labelled=False)
    x, y = SlidingWindows(data, 2, 1)[-1]
    assert (x.tolist(), y.tolist()) == ([[297, -297], [298, -298]], [[299, -299]])
    assert len(SlidingWindows(data, 2)[0]) == 1
    batch = next(iter(Loader(SlidingWindows(dataconv.open("table", as_dict=True), 2, 1), 4)))
    assert {name: part.shape for name, part in batch.items()} == {
        "x": (4, 2, 2),
        "y": (4, 1, 2),
        "unit": (4, 2),
    }


@settings(max_examples=20)
@given(
    st.lists(st.integers(1, 90), min_size=1, max_size=7),
    st.tuples(st.integers(1, 6), st.integers(0, 3), st.integers(1, 8)),
    st.booleans(),
    st.sampled_from(["shards", "memmap", "webdataset"]),
)
def test_within_sequences(lengths, shape, per_step, to):
    (length, horizon, stride), lengths = shape, [*lengths, 91]
    data, xs, ys = sequences(lengths, per_step, to=to, shard_size="1kB")
    expected = []
    for x, y in zip(xs, ys, strict=True):
        for start in range(0, len(x) - length - horizon + 1, stride):
            end = start + length
            future = (y if per_step else x)[end : end + horizon].tolist()
            expected.append((x[start:end].tolist(), future or (y[end - 1] if per_step else y)))
    check_all_ways(SlidingWindows(data, length, horizon, stride), expected)


def test_blocks_of_tokens():
    data = opened([np.arange(1000)], converting={"label_from": "none"})
    expected = [(list(range(n, n + 8)), [n + 8]) for n in range(0, 992, 8)]
    check_all_ways(SlidingWindows(data, 8, 1, 8), expected)


@pytest.mark.parametrize("channels", [1, 2])
def test_audio_is_cut_along_time(channels):
    clips = [np.int16(np.arange(channels * size).reshape(channels, -1)) for size in (300, 170)]
    data = opened(write({f"{n}/a.wav": sound(clip) for n, clip in enumerate(clips)}))
    expected = [
        (clip[:, start : start + 20].tolist(), n)
        for n, clip in enumerate(clips)
        for start in range(0, clip.shape[1] - 19, 5)
    ]
    check_all_ways(SlidingWindows(data, 20, stride=5), expected)


def test_no_window_leaves_a_subset_or_a_dataset():
    data, other = table(), table(10, "other")
    joined = ConcatDataset([Subset(data, [*range(10, 15), *range(20, 24), 99, 299]), other])
    windows = SlidingWindows(joined, 4)
    starts = [10, 11, 20, *range(7)]
    expected = [([[n + t, -n - t] for t in range(4)], n + 3.5) for n in starts]
    check_all_ways(windows, expected)
    check_all_ways(Subset(windows, [8, 0, 2]), [expected[n] for n in (8, 0, 2)])
    check_all_ways(ConcatDataset([SlidingWindows(other, 4), windows]), expected[3:] + expected)


def rows_in(windows):
    return {
        int(value)
        for x, y in DataLoader(windows, 64)
        for value in torch.cat([x[..., 0], y], 1).flatten()
    }


@pytest.mark.parametrize("how", [{"shuffle": False}, {"group": "unit"}])
@pytest.mark.parametrize("splits_first", [True, False])
def test_no_row_is_in_two_splits(how, splits_first):
    data = table()
    if splits_first:
        parts = [SlidingWindows(own, 9, 3) for own in dataconv.split(data, [0.6, 0.2, 0.2], **how)]
    else:
        parts = dataconv.split(SlidingWindows(data, 9, 3), [0.6, 0.2, 0.2], **how)
    rows = list(map(rows_in, parts))
    assert sum(map(len, rows)) == len(set().union(*rows)) > 280


def test_a_random_split_keeps_sequences_whole_and_refuses_a_table():
    parts = dataconv.split(SlidingWindows(sequences([20] * 9 + [21])[0], 5), [0.7, 0.3])
    assert [len({int(y) for _, y in part}) for part in parts] == [7, 3]
    with pytest.raises(DataconvError, match="shuffle=False"):
        dataconv.split(SlidingWindows(table(), 5), [0.7, 0.3])


@pytest.mark.parametrize("memory", ["1MB", 4000])
def test_resuming_and_ranks(memory):
    windows = SlidingWindows(table(), 5, 2)
    loader = Loader(windows, 8, shuffle=True, memory=memory)
    batches = iter(loader)
    first, state = [next(batches) for _ in range(5)], loader.state_dict()
    resumed = Loader(pickle.loads(pickle.dumps(windows)), 8, shuffle=True, memory=memory)
    resumed.load_state_dict(state)
    assert plain(resumed) == plain(batches) != [] != first
    with pytest.raises(DataconvError, match="dataset"):
        Loader(
            SlidingWindows(windows.dataset, 4, 3), 8, shuffle=True, memory=memory
        ).load_state_dict(state)
    shares = (Loader(windows, 8, True, memory=memory, rank=n, world_size=3) for n in range(3))
    assert sorted(sample for own in shares for sample in plain(own)) == plain(
        DataLoader(windows, 9)
    )


def test_samplers_and_workers():
    windows = SlidingWindows(table(), 5)
    sampler = WeightedRandomSampler([0] * 290 + [1] * 6, 50)
    assert {y for _, y in plain(Loader(windows, 8, sampler=sampler, memory=3000))} == {
        n + 0.5 for n in range(294, 300)
    }
    loader = Loader(
        windows, 8, num_workers=1, collate_fn=torch.utils.data.default_collate, memory=4000
    )
    assert plain(loader) == plain(DataLoader(windows, 8))


@pytest.mark.parametrize("is_table", [True, False])
def test_streaming_reads_each_byte_about_once(monkeypatch, is_table):
    x = np.zeros((100_000, 16), np.float32)
    data = opened(x if is_table else x.reshape(2, -1, 16), converting={"label_from": "none"})
    sizes, read = [], MappedFiles.read
    monkeypatch.setattr(MappedFiles, "read", lambda *own: sizes.append(own[3]) or read(*own))
    loader = Loader(SlidingWindows(data, 24), 1024, shuffle=True, memory="4MB")
    batches = iter(loader)
    for _ in range(len(loader) // 2):
        next(batches)
    list(batches)
    # The next epoch's first window is read ahead.
    assert x.nbytes <= sum(sizes) < 1.4 * x.nbytes


def test_normalize_is_the_one_transform():
    table(labelled=False)
    x, y = SlidingWindows(dataconv.open("table", transform=Normalize()), 299, 1)[0]
    assert torch.cat([x, y]).std(0, correction=0).tolist() == pytest.approx([1, 1])
    loader = Loader(SlidingWindows(dataconv.open("table"), 299, 1), batch_transform=Normalize())
    assert torch.equal(next(iter(loader))[0][0], x)
    with pytest.raises(DataconvError, match="batch_transform"):
        SlidingWindows(dataconv.open("table", transform=abs), 5)


def test_what_gives_no_window_is_named():
    data = sequences([5, 9, 30])[0]
    with pytest.raises(
        DataconvError, match=r"sequences: a window needs 36 steps.*longest sequence has 30"
    ):
        SlidingWindows(data, 24, 12)
    with pytest.warns(UserWarning, match="none in 2 of 3 sequences"):
        SlidingWindows(data, 10)
    with pytest.raises(DataconvError, match="shuffle=False"):
        SlidingWindows(dataconv.split(table(), [0.3, 0.7])[0], 24)
    with pytest.raises(DataconvError, match="found text"):
        SlidingWindows(opened([("a b", 0)] * 3), 2)


def test_a_matrix_without_names():
    data = opened(np.zeros((200, 7), np.float32))
    with warnings.catch_warnings(action="error"):
        assert SlidingWindows(data, 96)[0][0].shape == (96, 7)
        assert SlidingWindows(data, 4, across_rows=False)[0][0].shape == (4,)
    with pytest.warns(UserWarning, match="across_rows"):
        assert SlidingWindows(data, 4)[0][0].shape == (4, 7)


def test_neighbouring_subsets_stay_apart():
    data = table()
    windows = SlidingWindows(ConcatDataset([Subset(data, range(5)), Subset(data, range(5, 10))]), 4)
    assert [x[0, 0] for x, _ in windows] == [0, 1, 5, 6]


@pytest.mark.parametrize("order", ["drawn", "listed", "subset"])
@pytest.mark.filterwarnings("ignore:.*order makes reading")
def test_scattered_windows_stay_within_memory(monkeypatch, order):
    windows = SlidingWindows(opened(np.zeros((40_000, 16), np.float32)), 96)
    some = np.random.default_rng(0).permutation(len(windows))[:600].tolist()
    sizes, read = [], WindowSource.read
    monkeypatch.setattr(
        WindowSource,
        "read",
        lambda *own: sizes.append((found := read(*own)).filled_bytes(0)) or found,
    )
    sampler = {"drawn": RandomSampler(windows, num_samples=600), "listed": some}.get(order)
    loader = Loader(windows if sampler else Subset(windows, some), 8, sampler=sampler, memory="1MB")
    assert sum(len(x) for (x,) in loader) == 600 and max(sizes) < 1_000_000


def test_rows_that_were_not_neighbours_get_a_warning():
    with pytest.warns(UserWarning, match="shuffled"):
        SlidingWindows(table(shuffle=True), 3)
    write({f"{name}.csv": "a,label\n" + "1.5,0\n" * 9 for name in ("ann", "bob")})
    with pytest.warns(UserWarning, match="several files"):
        SlidingWindows(opened("src"), 3)
