"""Digits are padded and normalised one by one, in batches of 5. The verdict is `small-batch`.

The fix: a larger batch, and transforms of the whole batch so that loading keeps up with it.
"""

import torch
from common import DEVICE, FOLDER, compare, examine, small_net, training_step
from torch.utils.data import DataLoader, Dataset

import dataconv
from dataconv import transforms

torch.manual_seed(0)
images, labels = torch.randint(256, (10_000, 1, 28, 28)).byte(), torch.randint(10, (10_000,))


class Digits(Dataset):
    def __len__(self):
        return len(images)

    def __getitem__(self, index):
        return (torch.nn.functional.pad(images[index], (2, 2, 2, 2)) / 255 - 0.5) / 0.5, labels[
            index
        ]


step = training_step(torch.nn.Sequential(torch.nn.Conv2d(1, 2, 4, 4), small_net(10)))
before = examine(DataLoader(Digits(), 5, shuffle=True), step)

data = dataconv.open(dataconv.convert((images, labels), FOLDER / "digits.shards", overwrite=True))
prepare = transforms.Compose([transforms.Pad(2), transforms.Normalize(0.5, 0.5)])
compare(before, dataconv.Loader(data, 256, True, device=DEVICE, batch_transform=prepare), step)
