"""Test accuracy on class-sorted MNIST, with all of it in memory and with a tenth.

--mnist is a folder with MNIST's IDX files of one split. A fifth is held out for testing.
"""

import harness
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import dataconv

EPOCHS = 3


def accuracies(loader, test, seed):
    """The test accuracy in per cent, five times in each epoch."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, EPOCHS * len(loader))
    curve = []
    for _ in range(EPOCHS):
        for number, (x, y) in enumerate(loader, 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x / 255), y).backward()
            optimizer.step()
            schedule.step()
            if number * 5 % len(loader) < 5:
                curve.append(
                    100 * (model(test[0] / 255).argmax(1) == test[1]).float().mean().item()
                )
    return curve


if __name__ == "__main__":
    args = harness.arguments(__doc__, mnist="mnist", repeats=15)
    whole = dataconv.open(dataconv.convert(args.mnist, args.folder / "mnist", overwrite=True))
    x, y = next(iter(dataconv.Loader(whole, len(whole), shuffle=True)))
    held = len(x) // 5
    by_class = y[held:].argsort(stable=True) + held
    data = dataconv.open(
        dataconv.convert((x[by_class], y[by_class]), args.folder / "sorted", overwrite=True)
    )
    ways = {
        "a full shuffle": {"shuffle": True},
        "a tenth in memory": {"shuffle": True, "memory": x[held:].nbytes // 10},
        "no shuffle": {},
    }
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, options), style in zip(ways.items(), ("-", "--", ":"), strict=True):
        loaders = (dataconv.Loader(data, 64, seed=seed, **options) for seed in range(args.repeats))
        curves = np.array(
            [accuracies(own, (x[:held], y[:held]), n) for n, own in enumerate(loaders)]
        )
        mean, spread, epochs = curves.mean(0), curves.std(0), np.arange(1, 5 * EPOCHS + 1) / 5
        print(label := f"{name}: {mean[-1]:.2f}% ± {spread[-1]:.2f}")
        axes.plot(epochs, mean, style, label=label)
        axes.fill_between(epochs, mean - spread, mean + spread, alpha=0.2)
    axes.set(
        xlabel="epoch", ylabel="test accuracy, %", title=f"Class-sorted MNIST, {args.repeats} seeds"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(args.folder / "learning.png", dpi=100)
