import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch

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
    assert "test_diagnosis.py" in report.line and "`log()`" in report.line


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
def test_each_example_gets_its_verdict(script):
    command = [sys.executable, EXAMPLES / script, "work", "2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert re.search(r"Verdict: (\S+)\.", result.stdout)[1] in CASES[script], result.stdout
    assert "After: " in result.stdout
