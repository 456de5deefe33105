"""The source files as they are, through a stock Dataset."""

from itertools import product

from sources import BATCH, WORKERS, Tab
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.transforms import v2


def loaders(workload, source, out):
    steps = [transforms.Resize(256), transforms.CenterCrop(224)]
    steps = [transforms.Grayscale()] if workload == "gray" else steps
    transforms_to_try = [transforms.Compose([*steps, transforms.PILToTensor()])]
    if workload == "recipe":
        # torchvision's docs advise v2 on uint8 tensors, which it resizes faster than Pillow does.
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
        transforms_to_try = [
            v2.Compose([v2.PILToTensor(), *steps]),
            v2.Compose([*steps, v2.PILToTensor()]),
        ]
    for transform, workers in product(transforms_to_try, (0, WORKERS)):
        data = Tab(source) if workload == "tab" else datasets.ImageFolder(source, transform)
        yield DataLoader(
            data, BATCH[workload], True, num_workers=workers, persistent_workers=workers > 0
        )
