import copy
import gc
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import fields
from functools import partial
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from helpers import noise, picture, write
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import COUNT, numbered, numbers, same
from torch.utils.data import ConcatDataset, DataLoader, Subset, random_split

import dataconv
from dataconv import DataconvError, Loader, transforms
from dataconv.loading.buffer import Buffer
from dataconv.loading.loadable import LoadableDataset
from dataconv.loading.order import Order, count_windows
from dataconv.loading.protocol import Description, MadeBatch
from dataconv.tasks import run_in_order

MEMORIES = pytest.mark.parametrize("memory", ["1GB", "70kB"])


@MEMORIES
@pytest.mark.parametrize("ragged", [False, True])
def test_unshuffled_batches_are_a_dataloaders(to, ragged, memory):
    data = numbered(to, ragged, fields=("x", "y", "key", "x_length")[: 3 + ragged], pad_value=-1)
    loader = Loader(data, 33, memory=memory)
    assert len(loader) == 31 and loader.dataset is data
    assert same(loader, DataLoader(data, 33))


@MEMORIES
@pytest.mark.parametrize("ragged", [False, True])
def test_each_epoch_has_every_sample_once_in_a_new_order(to, ragged, memory):
    loader = Loader(numbered(to, ragged), 64, shuffle=True, memory=memory)
    first, second = list(loader), list(loader)
    assert sorted(numbers(first)) == sorted(numbers(second)) == list(range(COUNT))
    assert numbers(first) != numbers(second) and [len(x) for x, _ in first] == [64] * 15 + [40]
    assert all(
        torch.equal(y, x[:, 0, 0].long() * 2 // COUNT) and x.is_contiguous() for x, y in first
    )
    assert all(0.25 < y.float().mean() < 0.75 for _, y in first)
    loader.sampler.set_epoch(0)
    assert same(loader, first)
    assert numbers(Loader(loader.dataset, 64, True, seed=1, memory=memory)) != numbers(first)


@settings(max_examples=300)
@given(
    count=st.integers(1, 400),
    batch_size=st.integers(1, 40),
    world_size=st.integers(1, 7),
    window=st.integers(1, 3000),
    shuffle=st.booleans(),
    mode=st.sampled_from(["even", "exact", "drop_last"]),
)
def test_ranks_share_out_the_samples(count, batch_size, world_size, window, shuffle, mode):
    settings = count, batch_size, shuffle, 0, mode == "drop_last", mode == "exact", world_size
    order = Order(*settings, *count_windows(count, 4, window, world_size))
    ranks = [rank for rank in range(world_size) if order.samples(rank)]
    streamed = [
        [n for plan in order.plan(3, rank) for n in plan.positions()[plan.indices()]]
        for rank in ranks
    ]
    for shares in (streamed, [order.resident_positions(3, rank) for rank in ranks]):
        assert all(len(own) >= order.samples(r) for r, own in zip(ranks, shares, strict=True))
        seen = [n for r, own in zip(ranks, shares, strict=True) for n in own[: order.samples(r)]]
        assert len(set(seen)) == (len(seen) if mode == "drop_last" else count)
        assert len(seen) <= count + (world_size - 1) * (mode == "even")
    batches = {-(-order.samples(rank) // order.batch_size) for rank in range(world_size)}
    assert mode == "exact" or len(batches) == 1


@pytest.mark.parametrize(("memory", "drop_last"), [("1GB", True), ("12kB", False), ("12kB", True)])
def test_subsets(to, memory, drop_last):
    data = numbered(to, count=300)
    part = random_split(data, [200, 100], torch.Generator().manual_seed(0))[0]
    for subset in (part, Subset(part, [5, 5, -1, 3] * 5), Subset(data, range(50, 200))):
        options = {"batch_size": 16, "drop_last": drop_last}
        assert same(Loader(subset, memory=memory, **options), DataLoader(subset, **options))
        shuffled = numbers(Loader(subset, 16, shuffle=True, memory=memory))
        assert sorted(shuffled) == sorted(numbers(DataLoader(subset, 16)))
    assert list(Loader(Subset(data, []), 4)) == []
    # Each window is a single sample.
    few = Subset(part, range(37))
    assert same(Loader(few, memory="300", **options), DataLoader(few, **options))
    assert sorted(numbers(Loader(few, 16, True, memory="300"))) == sorted(few.dataset.indices[:37])


@MEMORIES
def test_changing_a_batch_changes_no_other(memory):
    loader, kept = Loader(numbered(), 10, memory=memory), []
    for x, _ in loader:
        kept.append([x.add_(1)])
    assert numbers(kept) == list(range(1, COUNT + 1)) and numbers(loader) == list(range(COUNT))


class Doubled(dataconv.ShardDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return 2 * x, y


class Windows(dataconv.ShardDataset):
    def __len__(self):
        return super().__len__() - 1

    def __getitem__(self, index):
        return super().__getitem__(index)[0], super().__getitem__(index + 1)[0]


@MEMORIES
def test_transforms_and_subclasses_are_honoured(memory):
    data = numbered(transform=torch.neg, target_transform=lambda y: y + 5, dtype=torch.float64)
    for own in (data, Doubled("out"), Windows("out")):
        assert same(Loader(own, 50, memory=memory), DataLoader(own, 50))
    assert numbers(Loader(data, 50, memory=memory, batch_transform=torch.abs)) == list(range(COUNT))


def run_out(value):
    return next(iter(()))


class RunsOut(dataconv.ShardDataset):
    def __getitem__(self, index):
        return run_out(index) if index == 70 else super().__getitem__(index)


@pytest.mark.parametrize(
    "loop",
    [
        partial(Loader, batch_size=8),
        partial(Loader, batch_size=8, memory="5kB"),
        partial(DataLoader, batch_size=8),
        lambda data: DataLoader(Subset(data, range(100)), 8),
    ],
)
def test_stop_iteration_in_a_datasets_code_is_an_error(loop):
    culprits = {
        "transform of x": numbered(count=100, transform=run_out),
        "transform of y": dataconv.open("out", target_transform=run_out),
        "__getitem__": RunsOut("out"),
    }
    for name, data in culprits.items():
        with pytest.raises(RuntimeError, match=f"{name}: .* StopIteration") as caught:
            list(loop(data))
        assert isinstance(caught.value.__cause__, StopIteration)


def test_stop_iteration_elsewhere_is_an_error():
    data = numbered(count=10, transform=run_out)
    loops = [
        data,
        DataLoader(ConcatDataset([data])),
        Loader(dataconv.open("out"), batch_transform=run_out),
        run_in_order(None, run_out, [1], 1),
    ]
    for loop in loops:
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(loop)


@pytest.mark.parametrize("store", ["raw", "original"])
@pytest.mark.parametrize("memory", ["1GB", "200kB"])
def test_images(to, store, memory):
    write({f"{n % 2}/{n}.jpg": picture(noise(70 + n, 90, seed=n), "JPEG") for n in range(60)})
    path = dataconv.convert("src", "out", to=to, store=store)
    for data in (dataconv.open(path, crop=64), dataconv.open(path)):
        assert same(Loader(data, 7, memory=memory), DataLoader(data, 7))
    data = dataconv.open(path, crop=64, random_crop=True)
    options = {"memory": memory, "batch_transform": transforms.RandomHorizontalFlip()}
    loader, resumed = Loader(data, 7, True, **options), Loader(data, 7, True, **options)
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert same(resumed, batches)


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
def test_batches_do_not_depend_on_the_number_of_cores(monkeypatch, memory):
    write({f"{n % 2}/{n}.jpg": picture(noise(70 + n, 90, seed=n), "JPEG") for n in range(90)})
    data = dataconv.open(dataconv.convert("src", "out"), crop=64, random_crop=True)
    expected = list(Loader(data, 4, True, memory=memory))
    for cores in (1, 3, 16):
        monkeypatch.setattr("dataconv.storage.system.usable_cpus", lambda cores=cores: cores)
        assert same(Loader(data, 4, True, memory=memory), expected)


@MEMORIES
@pytest.mark.parametrize("taken", [0, 1, 7, 20, 21])
def test_a_saved_state_continues_exactly(memory, taken):
    data = numbered(ragged=True)
    loader, resumed = (Loader(data, 48, shuffle=True, memory=memory) for _ in range(2))
    list(loader)
    batches = iter(loader)
    list(islice(batches, taken))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(1 + taken // 21)
    assert same(resumed, list(batches) or loader) and same(resumed, loader)


def resumed_at(batch, **options):
    """A Loader with a loaded state, and the batches of its first two epochs."""
    loader = Loader(numbered(), 100, True, **options)
    epochs = list(loader), list(loader)
    loader.load_state_dict(loader.state_dict() | {"epoch": 0, "batch": batch})
    return loader, *epochs


@MEMORIES
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [0, 3])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_peek_at_a_loaded_state_loses_nothing(memory, batch, sets_epoch):
    loader, first, second = resumed_at(batch, memory=memory)
    assert same([next(iter(loader))], [first[batch]])
    if sets_epoch:
        loader.set_epoch(0)
    assert same(loader, first[batch:]) and same(loader, second)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("taken", [1, 2, 7])
def test_leaving_a_resumed_epoch_early_goes_on_to_the_next(taken):
    loader, _, second = resumed_at(3)
    list(islice(loader, taken))
    assert loader.state_dict()["batch"] == (3 + taken) % 10
    if taken == 1:
        loader.set_epoch(1)
    assert same(loader, second)


@pytest.mark.parametrize(("batch", "peeks"), [(3, 2), (9, 1)])
def test_a_peek_that_ends_a_resumed_epoch_warns(batch, peeks):
    loader, _, second = resumed_at(batch)
    for _ in range(peeks):
        next(iter(loader))
    with pytest.warns(UserWarning, match=f"resumed at batch {batch} .* starts epoch 1"):
        assert same(loader, second)


def test_a_state_from_elsewhere_is_refused():
    data = numbered()
    state = Loader(data, 10, True).state_dict()
    others = {
        "dataset": Loader(Subset(data, range(COUNT)[::-1]), 10, True),
        "batch size": Loader(data, 20, True),
        "memory": Loader(data, 10, True, memory="20kB"),
        "seed": Loader(data, 10, True, seed=1),
    }
    for cause, loader in others.items():
        with pytest.raises(DataconvError, match=cause):
            loader.load_state_dict(state)
    with pytest.raises(DataconvError, match="scheme"):
        Loader(data, 10, True).load_state_dict(state | {"scheme": "0"})


@pytest.mark.skipif(sys.platform != "linux", reason="counts a process's bytes as Linux does")
def test_a_rank_and_a_resumed_epoch_read_only_what_they_need():
    x = np.zeros((4000, 2500), np.float32)
    data = dataconv.open(dataconv.convert((x, np.arange(4000) % 2), "out"))

    def share_read(loader):
        before = psutil.Process().io_counters().read_chars
        list(loader)
        return (psutil.Process().io_counters().read_chars - before) / x.nbytes

    assert share_read(Loader(data, 50, True, memory="4MB", rank=1, world_size=4)) < 0.35
    loader = Loader(data, 50, True, memory="4MB")
    loader.load_state_dict(loader.state_dict() | {"batch": 72})
    assert share_read(loader) < 0.25
    loader = Loader(data, 50, True)
    assert share_read(loader) > 0.99 and share_read(loader) < 0.01


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("rows", [range(600), [n * 7 % 500 for n in range(601)]])
def test_a_window_of_long_samples_is_read_in_parts_and_keeps_its_order(to, shuffle, rows):
    x = [np.full((900 if 200 <= n < 230 else 1, 2), n, np.float32) for n in range(600)]
    data = Subset(dataconv.open(dataconv.convert(x, "out", to=to, ragged=True)), rows)
    loader = Loader(data, 7, shuffle, memory="8kB", rank=1, world_size=2)
    state = loader.state_dict()
    order = Order(
        **{field.name: state[field.name] for field in fields(Order) if field.name in state}
    )
    stored = sorted(rows) if shuffle else rows
    for epoch, batch in (0, 0), (1, 0), (0, 9), (0, 30):
        positions = np.concatenate([p.positions()[p.indices()] for p in order.plan(epoch, 1)])
        loader.load_state_dict(state | {"epoch": epoch, "batch": batch})
        assert numbers(loader) == [stored[n] for n in positions[7 * batch :]]


GROWTH = """
import re, dataconv

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])

for path, options, size in ("long", {}, 4), ("photos", {"crop": 224}, 16):
    data = dataconv.open(path, **options)
    # The first use of a library's code takes memory too.
    next(iter(dataconv.Loader(data, 2, memory="1MB")))
    for shuffle in False, True:
        open("/proc/self/clear_refs", "w").write("5")
        before = peak()
        for batch in dataconv.Loader(data, size, shuffle, memory="30MB"):
            pass
        print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from Linux's /proc")
def test_a_process_grows_by_no_more_than_memory():
    long = (np.ones(50_000 if 1000 <= n < 1400 else 9, np.float32) for n in range(10_000))
    dataconv.convert(long, "long", ragged=True, workers=1)
    write(dict.fromkeys((f"{n}.jpg" for n in range(700)), picture(noise(400, 400), "JPEG")))
    dataconv.convert("src", "photos", store="original", workers=1)
    result = subprocess.run([sys.executable, "-c", GROWTH], capture_output=True, timeout=200)
    grown = list(map(int, result.stdout.split()))
    # What the allocator keeps comes on top, and differs from run to run.
    assert len(grown) == 4 and max(grown) < 40e6, (grown, result.stderr)


@MEMORIES
@pytest.mark.parametrize("ragged", [False, True])
def test_leaving_early_leaves_nothing_behind(memory, ragged):
    loader = Loader(numbered(ragged=ragged), 10, True, memory=memory)
    gc.collect()
    before = set(threading.enumerate())
    for _ in loader:
        break
    with pytest.raises(ZeroDivisionError):
        for _ in loader:
            raise ZeroDivisionError
    next(iter(loader))
    assert set(threading.enumerate()) <= before
    assert not [file for file in psutil.Process().open_files() if "shard-" in file.path]
    assert len(pickle.loads(pickle.dumps(loader))) == 100
    list(loader)
    del loader
    assert set(threading.enumerate()) <= before


def in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has threads")
@pytest.mark.parametrize("transform", [None, torch.neg])
def test_a_fork_needs_none_of_the_parents_threads(transform):
    data, is_forked = numbered(transform=transform), threading.Event()

    class SlowDisk(LoadableDataset):
        def read(self, names, rows, *others):
            # The second epoch's first window, which is read as the first epoch ends.
            if os.getpid() == parent and "x" in names and next(reads) == windows:
                is_forked.wait(60)
            return super().read(names, rows, *others)

    loader, twin = (Loader(own, 10, True, memory="20kB") for own in (SlowDisk(data), data))
    parent, reads, windows = os.getpid(), iter(range(COUNT)), loader.state_dict()["windows"]
    assert same(loader, twin)
    running = iter(Loader(data, 10, True, memory="20kB"))
    next(running)

    def check():
        assert same(loader, twin)
        with pytest.raises(DataconvError, match="before a fork"):
            list(running)

    try:
        in_a_fork(check)
        assert same(DataLoader(data, 50, num_workers=1), DataLoader(data, 50))
    finally:
        is_forked.set()
    assert same(loader, twin) and len(list(running)) == 99


@MEMORIES
@pytest.mark.parametrize("transform", [None, torch.neg])
@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody cut a mapped file")
def test_a_read_error_names_the_file(memory, transform):
    loader = Loader(numbered(transform=transform), 10, True, memory=memory)
    os.truncate("out/shard-00002.safetensors", 20_000)
    with pytest.raises(DataconvError, match=r"shard-00002\.safetensors was cut short"):
        list(loader)


def test_an_order_that_defeats_the_window_warns(recwarn):
    data = numbered(count=6000, classes=200)
    next(iter(Loader(data, 10, True)))
    assert not recwarn
    with pytest.warns(UserWarning, match="convert --shuffle"):
        next(iter(Loader(data, 10, True, memory="100kB")))


@pytest.mark.parametrize("memory", ["1MB", 3000])
def test_the_protocol_is_all_that_the_loader_needs(memory):
    class Squares:
        def __len__(self):
            return 500

        def describe(self):
            names = {"name": "squares", "fields": ("n",), "input": "n", "label": None}
            facts = {"is_plain": False, "threads": 0, "is_random": False}
            return Description(
                checksum=0, dtypes={}, stored_input=None, separate=frozenset(), **names, **facts
            )

        def sizes(self, rows):
            return {"n": 8}

        def lengths(self, rows):
            return np.ones(len(rows))

        def read(self, names, rows, spare_bytes, stop):
            return Buffer(dict.fromkeys(names, rows**2))

        def batch(self, run, random, at_once):
            return MadeBatch((torch.from_numpy(run.buffer.gather("n", run.indices)),))

        def samples(self, run, random, at_once):
            return run.buffer.gather("n", run.indices).tolist()

    found = torch.cat([n for (n,) in Loader(Squares(), 32, True, memory=memory)]).tolist()
    assert found != sorted(found) == [n * n for n in range(500)]
    assert sum(Loader(Squares(), 32, memory=memory, collate_fn=sum)) == sum(found)


def test_a_subclass_keeps_its_own_names():
    class Own(Loader):
        def __init__(self, data):
            self.generator, self.epochs_set = "mine", []
            super().__init__(data, 5)
            self._epochs, self.collate_fn = 3, len

        num_workers = property(lambda self: "many")

        def __iter__(self):
            return map(self.collate_fn, super().__iter__())

        def set_epoch(self, epoch):
            self.epochs_set.append(epoch)
            super().set_epoch(epoch)

    own = Own(numbered(count=10, transform=abs))
    own.sampler.set_epoch(7)
    assert list(own) == [2, 2] and own.generator == "mine" and own.epochs_set == [7]
    assert own.sampler.state_dict()["epoch"] == 8


def test_copies_and_diagnose_leave_a_loader_in_its_epoch():
    loader, first, second = resumed_at(3)
    twin = copy.copy(loader)
    dataconv.diagnose(dataconv.watch(loader), lambda batch: batch[0].sum(), seconds=0.1)
    twin.sampler.set_epoch(1)
    assert same(twin, second) and same(loader, first[3:]) and len(iter(loader)) == 10


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_subsets_indices_may_change_between_epochs(kind):
    subset = Subset(numbered(count=10), kind([1, 2]))
    loader = Loader(ConcatDataset([subset]), 2)
    assert numbers(loader) == [1, 2]
    subset.indices[0] = 5
    assert numbers(loader) == [5, 2]
    subset.indices = [7, 8, 9]
    assert len(loader) == 2 and numbers(loader) == [7, 8, 9]


def test_a_subclass_may_only_shorten_its_dataset():
    class Few(dataconv.ShardDataset):
        def __len__(self):
            return 3

    numbered(count=10, ragged=True)
    assert same(Loader(Few("out"), 2), DataLoader(Few("out"), 2))


def test_beginners_mistakes_are_named():
    data = numbered(count=10)
    with pytest.raises(DataconvError, match=r"dataconv\.open\(path\)"):
        Loader("out")
    with pytest.raises(DataconvError, match=r"loader\.dataset"):
        dataconv.split(Loader(data), [0.5, 0.5])
    with pytest.warns(UserWarning, match='in bytes.*"512MB"'):
        Loader(data, memory=512)
