"""A user's own code in the Loader: on one thread, or in the processes of `num_workers`."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from numbered import MEMORIES, numbered, numbers, same
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, Subset, get_worker_info
from torchvision import transforms as T

import dataconv
from dataconv import DataconvError, Loader
from dataconv.storage import system

forks = pytest.mark.skipif(
    multiprocessing.get_context().get_start_method() != "fork",
    reason="each worker would take seconds to start",
)
Pair = namedtuple("Pair", "x count")


@pytest.fixture
def new_children():
    before = set(multiprocessing.active_children())
    return lambda: set(multiprocessing.active_children()) - before


class Tripled(dataconv.ShardDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return 3 * x, y + index


class TripledTogether(dataconv.ShardDataset):
    def __getitems__(self, indices):
        return [(3 * x, y) for x, y in super().__getitems__(indices)]


def as_pair(samples):
    return Pair(torch.stack([x for x, _ in samples]).bfloat16(), torch.tensor([len(samples)]))


def where(_):
    return torch.tensor([os.getpid(), threading.get_ident()])


@forks
@MEMORIES
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_a_dataloaders(memory, workers, new_children):
    data = numbered(count=300, transform=lambda x: x[: 1 + int(x[0, 0]) % 4], pad_value=-1)
    plain = dataconv.open("out")
    for own, options in (
        (data, {}),
        (Subset(data + plain, range(250, 350)), {}),
        (Tripled("out"), {"drop_last": True}),
        (TripledTogether("out"), {}),
        (plain, {"collate_fn": as_pair}),
    ):
        loader = Loader(own, 33, memory=memory, num_workers=workers, **options)
        assert same(loader, DataLoader(own, 33, **options))
    assert type(list(loader).pop()) is Pair and not new_children()


def test_a_dataloaders_arguments_in_its_order_and_by_its_names():
    data = numbered(count=10)
    arguments = data, 4, None, None, None, 2, None, True, True, 5, print, None, None
    assert len(list(Loader(*arguments, prefetch_factor=4, persistent_workers=True))) == 2
    assert same(Loader(dataset=data, batch_size=None, in_order=False), data)
    assert next(iter(Loader(data, None, collate_fn=len))) == 2
    with pytest.raises(TypeError, match="shufle"):
        Loader(data, shufle=True)


def test_a_packed_sequence_moves_as_a_whole():
    def packed(samples):
        return {"x": pack_sequence([x for x, _ in samples], enforce_sorted=False), "names": ["a"]}

    batch = next(iter(Loader(numbered(ragged=True, count=9), 9, collate_fn=packed, device="meta")))
    assert batch["x"].data.is_meta and batch["x"].batch_sizes.is_cpu and batch["names"] == ["a"]


@forks
def test_where_the_users_code_runs(new_children):
    data = numbered(count=64, transform=where)

    def places(**options):
        return torch.cat([x for x, _ in Loader(data, 4, **options)]).unique(dim=0)

    assert places()[:, 0].tolist() == [os.getpid()]
    processes = places(num_workers=3)[:, 0].tolist()
    assert len(set(processes) - {os.getpid()}) == 3
    next(running := iter(Loader(dataconv.open("out"), 4, num_workers=2)))
    assert not new_children() and len(list(running)) == 15


def jittered(count, side, *steps):
    pixels = np.random.default_rng(0).integers(0, 256, (count, 3, side + 4, side + 4), np.uint8)
    steps = [T.RandomCrop(side), *steps, T.ToTensor(), T.Normalize([0.5] * 3, [0.2] * 3)]
    return dataconv.open(dataconv.convert(pixels, "out"), transform=T.Compose(steps))


@forks
def test_torchvisions_steps_give_the_same_on_threads_and_in_workers():
    data, threads = jittered(24, 160, jitter := T.ColorJitter(0.5), T.RandAugment()), set()
    jitter.register_forward_hook(lambda *_: threads.add(threading.get_ident()))
    expected = list(Loader(data, 4, True))
    assert len(threads) > 1 and expected[0][0].dtype == torch.float32
    assert same(Loader(data, 4, True, num_workers=2), expected)


@forks
@pytest.mark.skipif(system.usable_cpus() == 1, reason="workers wouldn't help")
def test_torchvisions_steps_get_workers_unasked_for_a_long_epoch(new_children):
    data = jittered(1000, 8, T.RandomInvert())
    unasked, forbidden = iter(Loader(data, 20)), iter(Loader(data, 20, num_workers=0))
    first = next(forbidden)
    next(tight := iter(Loader(data, 20, memory="20kB")))
    assert not new_children()
    assert same([next(unasked)], [first]) and len(new_children()) > 1
    assert same(unasked, forbidden) and len(list(tight)) == 49


def random_numbers(_):
    return torch.tensor([torch.rand((), dtype=torch.float64), np.random.rand(), random.random()])


@forks
@pytest.mark.parametrize("persistent", [False, True])
def test_random_numbers_differ_by_sample_and_epoch_and_resume(persistent):
    data = numbered(count=40, transform=random_numbers)
    options = {"persistent_workers": persistent, "worker_init_fn": lambda _: np.random.seed(0)}
    loader = Loader(data, 4, num_workers=2, **options)
    epochs = [list(loader), list(loader)]
    assert len(torch.cat([x for epoch in epochs for x, _ in epoch]).unique()) == 2 * 40 * 3
    resumed = Loader(data, 4, num_workers=3)
    resumed.load_state_dict(loader.state_dict() | {"epoch": 1, "batch": 3})
    assert same(resumed, epochs[1][3:])


@forks
def test_workers_are_set_up_as_a_dataloaders_and_end_with_the_loader(new_children):
    def init(number):
        info = get_worker_info()
        info.dataset.transform = lambda x: torch.tensor([number, info.num_workers, os.getpid()])

    data = numbered(count=40, transform=torch.neg)
    loader = Loader(data, 2, num_workers=2, worker_init_fn=init, persistent_workers=True)
    peeked, found = next(iter(loader))[0], torch.cat([x for x, _ in loader])
    assert found[:4, :2].tolist() == [[0, 2], [0, 2], [1, 2], [1, 2]]
    assert peeked[0, 2] == found[0, 2] and len(new_children()) == 2
    del loader
    assert not new_children()


@forks
def test_each_epochs_workers_see_a_changed_transform():
    loader = Loader(numbered(count=4, transform=torch.abs), 4, num_workers=1)
    assert numbers(loader) == [0, 1, 2, 3]
    loader.dataset.transform = torch.neg
    assert numbers(loader) == [0, -1, -2, -3]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_subclass_leaves_the_files_to_the_one_reader(workers):
    class Mapped(dataconv.ShardDataset):
        def __getitem__(self, index):
            super().__getitem__(index)
            maps = psutil.Process().memory_maps() if index == 199 else []
            return sum(own.rss for own in maps if own.path.endswith(".safetensors"))

    data = Mapped(dataconv.convert(np.ones((200, 25_000), np.float32), "out"))
    assert 0 <= torch.cat(list(Loader(data, 20, memory="8MB", num_workers=workers))).max() < 5e6


def failing(how):
    return lambda x: how() if x[0, 0] == 50 else x


def unpicklable():
    raise KeyError(threading.Lock())


@forks
@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        (lambda: os._exit(3), RuntimeError, "Worker 0 died with exit status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), DataconvError, "status -9"),
        (lambda: (os.fork() and os._exit(4)) or time.sleep(3) or os._exit(0), RuntimeError, "died"),
        (lambda: time.sleep(60), RuntimeError, "timed out"),
        (lambda: 1 / 0, ZeroDivisionError, "In a worker"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (unpicklable, RuntimeError, "KeyError"),
    ],
)
def test_a_failing_worker_is_an_error(how, error, message, new_children):
    data = numbered(count=100, transform=failing(how))
    options = {"timeout": 1 if message == "timed out" else 0, "persistent_workers": True}
    loader, seen = Loader(data, 8, num_workers=2, **options), []
    with pytest.raises(error, match=message):
        seen.extend(loader)
    assert len(seen) == 6 and not new_children()
    data.transform = torch.abs
    assert len(list(loader)) == 13


@pytest.mark.skipif(system.usable_cpus() == 1, reason="workers wouldn't help")
def test_slow_code_is_named_once():
    loader = Loader(numbered(count=130, transform=lambda x: time.sleep(0.01) or x), 10)
    with pytest.warns(UserWarning, match="your transform.* num_workers=") as caught:
        list(loader), next(iter(loader))
    assert len(caught) == 1 and caught[0].filename == __file__


UNGUARDED = """
import multiprocessing, os, time, torch, dataconv

print("started", flush=True)
factor, calls = 3, multiprocessing.get_context("spawn").Value("i", 0)

class Batch:
    def __init__(self, samples):
        self.x, self.process = torch.stack([x for x, _ in samples]), os.getpid()

def tripled(x):
    calls.value += 1
    return factor * x

data = dataconv.open("out", transform=tripled, target_transform=lambda y: y)
options = {"multiprocessing_context": "spawn", "persistent_workers": True}
loader = dataconv.Loader(data, 4, num_workers=1, collate_fn=Batch, **options)
(batch,) = loader
print(type(batch) is Batch, batch.x[:, 0, 0].tolist(), calls.value, batch.process, flush=True)
time.sleep(100)
"""


def test_spawned_workers_need_no_guard_and_do_not_outlive_a_killed_script():
    numbered(count=4)
    Path("script.py").write_text(UNGUARDED)
    with subprocess.Popen(
        [sys.executable, "script.py"], stdout=subprocess.PIPE, text=True
    ) as script:
        try:
            lines = script.stdout.readline(), *script.stdout.readline().rsplit(" ", 1)
            assert lines[:2] == ("started\n", "True [0.0, 3.0, 6.0, 9.0] 4")
            assert int(lines[2]) != script.pid
        finally:
            script.kill()
        # The pipe closes once the worker has ended too.
        assert script.communicate(timeout=20)[0] == ""


@forks
def test_a_stuck_worker_does_not_hold_up_the_exit():
    numbered(count=8)
    code = (
        "import time, dataconv; stuck = lambda x: time.sleep(200 * float(x[0, 0])) or x; "
        "data = dataconv.open('out', transform=stuck); "
        "next(running := iter(dataconv.Loader(data, num_workers=2)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100)
