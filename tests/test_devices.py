"""The Loader's batches on a device. Most of these need a GPU."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from numbered import MEMORIES, numbered, same

import dataconv
from dataconv import Loader

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@cuda
@MEMORIES
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("keep_on_device", [False, True])
def test_cuda_batches_are_the_cpus(memory, ragged, keep_on_device):
    data = numbered(ragged=ragged)
    with torch.device("cuda"):
        batches = list(
            Loader(data, 33, True, memory=memory, device="cuda", keep_on_device=keep_on_device)
        )
    assert all(x.is_cuda and y.is_cuda for x, y in batches)
    assert same([(x.cpu(), y.cpu()) for x, y in batches], Loader(data, 33, True, memory=memory))


@cuda
@pytest.mark.parametrize("busy_cycles", [0, 20_000_000])
def test_cuda_copies_do_not_race_with_the_model(busy_cycles):
    """Read at once, a batch may not have arrived; read late, its memory may have been reused."""
    x = np.arange(60, dtype=np.float32).repeat(3_000_000).reshape(60, -1)
    data, ends = dataconv.open(dataconv.convert(x, "out")), []
    for (batch,) in Loader(data, 1, device="cuda", keep_on_device=False):
        torch.cuda._sleep(busy_cycles)
        ends.append(torch.stack([batch.min(), batch.max()]))
    assert torch.stack(ends).tolist() == [[n, n] for n in range(60)]


@cuda
def test_cuda_memory_is_given_back():
    data, before = numbered(), torch.cuda.memory_allocated()
    streaming = Loader(data, 10, device="cuda", keep_on_device=False)
    next(iter(streaming)), next(iter(Loader(data, 10, device="cuda")))
    assert torch.cuda.memory_allocated() == before


def test_another_device():
    x, y = next(iter(Loader(numbered(), 10, device="meta")))
    assert x.is_meta and y.is_meta and x.shape == (10, 4, 8)


@cuda
@pytest.mark.parametrize("workers", [0, 2])
def test_cuda_pinning_and_workers(workers):
    data = numbered(ragged=True, transform=torch.neg)
    pinned = list(Loader(data, 33, pin_memory=True, num_workers=workers))
    assert all(x.is_pinned() and y.is_pinned() for x, y in pinned) and same(
        pinned, Loader(data, 33)
    )
    moved = Loader(data, 33, pin_memory=True, num_workers=workers, device="cuda")
    assert same([(x.cpu(), y.cpu()) for x, y in moved], pinned)


@cuda
def test_cuda_reserves_no_more_in_later_epochs():
    data = dataconv.open(dataconv.convert(np.ones((8, 1_000_000), np.float32), "out"))
    loader, reserved = Loader(data, 2, device="cuda", keep_on_device=False), []
    for _ in range(100):
        assert sum(float(x[0, 0]) for (x,) in loader) == 4
        reserved.append(torch.cuda.memory_reserved())
    # A few more batches may be under way in one epoch than in another.
    assert reserved[-1] - reserved[4] < 100e6


@cuda
def test_cuda_is_not_started_by_making_a_loader():
    numbered(count=10)
    code = (
        "import torch, dataconv; len(dataconv.Loader(dataconv.open('out'), device='cuda')); "
        "assert not torch.cuda.is_initialized()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_cuda_means_the_gpu_that_is_current_in_the_loop():
    data = numbered(count=10, transform=lambda _: torch.tensor(torch.cuda.current_device()))
    loader = Loader(data, 10, device="cuda")
    with torch.cuda.device(1):
        ((x, _),) = loader
    assert x.device.index == 1 and x.tolist() == [1] * 10


def test_only_the_loops_thread_uses_another_device():
    class Noting:
        def to(self, device):
            return threading.current_thread(), device.type

    loader = Loader(numbered(count=10), 10, collate_fn=lambda _: Noting(), device="meta")
    assert list(loader) == [(threading.current_thread(), "meta")]
