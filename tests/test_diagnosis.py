import re
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, Subset

import dataconv

EXAMPLES = Path(__file__).parents[1] / "examples" / "idle_gpu"
BATCH = torch.ones(8, 4), ["name"] * 8


class Slow:
    def __init__(self, delay=lambda: None):
        self.delay = delay

    def __iter__(self):
        for _ in range(5):
            self.delay()
            yield BATCH


def compute():
    end = time.thread_time() + 0.02
    while time.thread_time() < end:
        pass


def small_step(batch):
    for _ in range(50):
        batch[0].sum()


def diagnosed(loader, step):
    return dataconv.diagnose(loader, step, seconds=1.2)


@pytest.mark.parametrize(
    ("delay", "verdict"), [(lambda: time.sleep(0.02), "disk"), (compute, "decode")]
)
@pytest.mark.parametrize("once", [False, True])
@pytest.mark.alone
def test_a_slow_loader(delay, verdict, once):
    report = diagnosed(iter(Slow(delay)) if once else Slow(delay), small_step)
    assert report.verdict == verdict and report.waiting > 0.8 and report.speedup > 5
    assert "dataconv convert" in str(report)


@pytest.mark.alone
def test_a_small_batch():
    report = diagnosed(Slow(), small_step)
    assert report.verdict == "small-batch" and "batch_size to 64" in report.advice


@pytest.mark.parametrize("log", [lambda: time.sleep(0.02), compute])
@pytest.mark.alone
def test_a_slow_line_is_named(log):
    def step(batch):
        small_step(batch)
        log()

    report = diagnosed(Slow(), step)
    assert report.verdict == "step-overhead"
    assert "test_diagnosis.py" in report.line and re.search(r"time\.|in compute", report.line)
    assert "less often" in report.advice


def tokenize(x):
    for _ in x:
        for _ in range(20_000):
            pass
    return x


def log_mel(x):
    time.sleep(0.002)
    time.sleep(0.002)
    time.sleep(0.002)
    time.sleep(0.002)
    return x


def log_batch(x):
    return tokenize(x)


class Tokenizing(torch.nn.Module):
    @torch.no_grad()
    def forward(self, x):
        return tokenize(x)


def same(x):
    return x


@pytest.mark.parametrize(
    ("before", "after", "name", "remedy"),
    [
        (tokenize, same, "tokenize", "once, before training"),
        (log_mel, same, "log_mel", "once, before training"),
        (Tokenizing(), same, "tokenize", "once, before training"),
        (log_batch, same, "tokenize", "less often"),
        (same, log_mel, "log_mel", "less often"),
    ],
)
@pytest.mark.alone
def test_a_nested_step_gets_its_innermost_line_and_a_remedy_that_fits(before, after, name, remedy):
    model = torch.nn.Linear(4, 2)

    def train(x):
        model.zero_grad()
        model(before(x)).sum().backward()
        after(x)

    report = dataconv.diagnose(Slow(), lambda batch: train(batch[0]), seconds=0.4)
    assert f"` in {name}()" in report.line
    assert re.findall("once, before training|less often", report.advice) == [remedy]


def working(x):
    tokenize(range(3))
    return x + 1


def waiting(x):
    time.sleep(0.002)
    return x + 1


@pytest.mark.parametrize(
    ("transform", "verdict", "shape"),
    [(working, "decode", (4,)), (working, "decode", (3, 8, 8)), (waiting, "disk", (4,))],
)
@pytest.mark.alone
def test_a_loader_with_a_slow_transform(transform, verdict, shape):
    dataconv.convert(torch.ones(8, *shape, dtype=torch.uint8), "out")
    data = dataconv.open("out", transform=transform)
    loader = dataconv.watch(dataconv.Loader(Subset(Subset(data, range(8)), range(4)), 4))
    report = dataconv.diagnose(loader, same, seconds=0.4)
    assert report.verdict == verdict and "dataconv.Loader" not in report.advice
    assert "the Loader num_workers" in report.advice
    assert ("images" in report.advice) == (len(shape) == 3)
    assert 'dataconv.convert(source, "features", transform=f)' in report.advice
    assert dataconv.open(dataconv.convert(data, "features"))[7][0].unique().tolist() == [2]


@pytest.mark.alone
def test_converted_datasets_are_known_however_they_are_nested():
    data = dataconv.open(dataconv.convert(torch.ones(8, 4), "out"), transform=working)
    nested = Subset(ConcatDataset([data, ConcatDataset([Subset(data, [0])])]), range(9))
    advice = dataconv.diagnose(DataLoader(nested, 4), same, seconds=0.3).advice
    assert "Use dataconv.Loader" in advice and "FOLDER" not in advice


@pytest.mark.parametrize(
    ("length", "join", "is_told"),
    [
        (27, pad_sequence, False),
        (4, pad_sequence, False),
        (27, pack_sequence, False),
        (27, list, True),
    ],
)
def test_batches_whose_first_axis_is_time(length, join, is_told):
    def collate(samples):
        return join(samples), torch.zeros(len(samples))

    def step(batch):
        x, y = batch
        states = model(pad_sequence(x) if join is list else x)[1][0]
        sizes.add(len(states[:, 0] + y))

    model, sizes = torch.nn.GRU(3, 2), set()
    loader = DataLoader([torch.zeros(length, 3)] * 8, 4, collate_fn=collate)
    report = dataconv.diagnose(loader if is_told else list(loader), step, seconds=0.05)
    assert str(report).startswith("A batch of 4 ") and sizes in ({4, 8}, {4, 32})


def test_the_loaders_batch_size_settles_what_the_shapes_leave_open():
    loader = DataLoader([torch.zeros(27)] * 8, 4, collate_fn=pad_sequence)
    shapes = set()
    dataconv.diagnose(loader, lambda x: shapes.add(x.shape), seconds=0.05)
    assert shapes == {(27, 4), (27, 32)}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_on_a_gpu_that_is_not_the_current_one_is_waited_for():
    weights = torch.rand(4000, 4000, device="cuda:1")
    dataconv.diagnose([weights], lambda x: x @ weights, seconds=0.05)
    assert torch.cuda.current_stream(1).query()


@pytest.mark.alone
def test_real_work_is_no_fault(request):
    # On a busy machine, threads that wait for each other are a fixed cost.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    weights = torch.rand(500, 500)
    report = diagnosed([torch.rand(500, 500)], lambda x: x @ weights @ weights)
    assert report.verdict == "compute" and "won't help" in report.advice


def test_running_out_of_memory_on_the_larger_batch_is_survived():
    def step(batch):
        small_step(batch)
        if len(batch[1]) > 8:
            torch.empty(2**60, dtype=torch.uint8)

    assert "ran out of memory" in str(diagnosed(Slow(), step))


def test_watch_passes_batches_on_and_shows_the_waiting(capsys):
    watched = dataconv.watch(Slow(lambda: time.sleep(0.02)))
    assert list(watched) == [BATCH] * 5 and watched.waiting > 0.8
    assert "waiting for data" in capsys.readouterr().err
    assert len(dataconv.watch([1, 2])) == 2


CASES = {
    "digits_five_at_a_time.py": ["small-batch"],
    "photos_decoded_every_epoch.py": ["decode"],
    "slow_logging.py": ["step-overhead"],
    "table_ten_at_a_time.py": ["small-batch"],
    "text_files_on_a_hard_disk.py": ["disk", "decode"],  # by the drive that the tests run on
}


@pytest.mark.parametrize("script", sorted(p.name for p in EXAMPLES.glob("*_*.py")))
@pytest.mark.alone
def test_each_example_gets_its_verdict(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "work", "2"])
    monkeypatch.syspath_prepend(EXAMPLES)
    # A shared machine that slows down between two timings can tip a close verdict.
    for _ in range(2):
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        printed = capsys.readouterr().out
        if (verdict := re.search(r"Verdict: (\S+)\.", printed)[1]) in CASES[script]:
            break
    assert verdict in CASES[script], printed
    assert "After: " in printed
