"""Every step draws a picture for the log. The verdict is `step-overhead`.

The fix: log less often.
"""

import itertools

import torch
from common import FOLDER, compare, examine, small_net, training_step
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

data = TensorDataset(torch.rand(5000, 1, 32, 32), torch.randint(2, (5000,)))
loader, train, steps = (
    DataLoader(data, 50, shuffle=True),
    training_step(small_net(2)),
    itertools.count(),
)
FOLDER.mkdir(parents=True, exist_ok=True)


def log_picture(x):
    Image.fromarray((x[0, 0] * 255).byte().numpy()).resize((400, 400)).save(FOLDER / "log.png")


def step(batch):
    train(batch)
    log_picture(batch[0])


def better_step(batch):
    train(batch)
    if next(steps) % 500 == 0:
        log_picture(batch[0])


compare(examine(loader, step), loader, better_step)
