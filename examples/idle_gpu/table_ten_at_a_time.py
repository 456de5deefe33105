"""A table in memory trains a small net in batches of 10. The verdict is `small-batch`.

The fix: a larger batch. Converting alone would gain little.
"""

import torch
from common import DEVICE, FOLDER, compare, examine, small_net, training_step
from torch.utils.data import DataLoader, TensorDataset

import dataconv

x, y = torch.randn(50_000, 20), torch.randint(2, (50_000,))
step = training_step(small_net(2))
before = examine(DataLoader(TensorDataset(x, y), 10, shuffle=True), step)

data = dataconv.open(dataconv.convert((x, y), FOLDER / "table.shards", overwrite=True))
compare(before, dataconv.Loader(data, 1024, shuffle=True, device=DEVICE), step)
