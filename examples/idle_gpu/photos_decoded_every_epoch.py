"""Photos are decoded and resized anew in every epoch. The verdict is `decode`.

The fix: do that once. This needs torchvision.
"""

import numpy as np
from common import FOLDER, compare, examine, small_net, training_step
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import dataconv

SOURCE = FOLDER / "photos"

if not SOURCE.exists():
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (256, 60, 80, 3), "u1")
    ):
        (SOURCE / f"class{number % 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((500, 375)).save(SOURCE / f"class{number % 4}/{number}.jpg")

step = training_step(nn.Sequential(nn.AvgPool2d(1, 8), small_net(4)))
prepare = [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
before = examine(
    DataLoader(datasets.ImageFolder(SOURCE, transforms.Compose(prepare)), 32, True), step
)

converted = dataconv.convert(SOURCE, FOLDER / "photos.shards", resize=256, store="raw")
compare(before, dataconv.Loader(dataconv.open(converted, crop=224), 32, shuffle=True), step)
