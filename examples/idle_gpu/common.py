"""What the five cases share. Each prints its diagnosis, and its speed before and after the fix."""

import itertools
import sys
import time
from pathlib import Path

import torch
from torch import nn

import dataconv

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FOLDER = Path(sys.argv[1] if len(sys.argv) > 1 else "build/idle-gpu")
SECONDS = float(sys.argv[2]) if len(sys.argv) > 2 else 6


def small_net(outputs):
    """Small enough for a processor to stand in for a GPU."""
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(32), nn.ReLU(), nn.Linear(32, outputs))


def training_step(model):
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), 1e-4)

    def step(batch):
        x, y = (tensor.to(DEVICE) for tensor in batch)
        loss = nn.functional.cross_entropy(model(x.float()), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def speed(loader, step):
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    step(next(batches))
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS / 3:
        step(batch := next(batches))
        count += len(batch[0])
    return count / (time.perf_counter() - start)


def examine(loader, step):
    print(dataconv.diagnose(loader, step, seconds=SECONDS))
    return speed(loader, step)


def compare(before, loader, step):
    after = speed(loader, step)
    print(f"Before: {before:,.0f} samples/s. After: {after:,.0f}, {after / before:.1f} times that.")
