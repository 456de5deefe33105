"""The source files as they are, through a stock Dataset."""

from sources import BATCH, WORKERS, Tab
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def loaders(workload, source, out):
    steps = [transforms.Resize(256), transforms.CenterCrop(224)]
    steps = [transforms.Grayscale()] if workload == "gray" else steps
    transform = transforms.Compose([*steps, transforms.PILToTensor()])
    data = Tab(source) if workload == "tab" else datasets.ImageFolder(source, transform)
    for workers in (0, WORKERS):
        yield DataLoader(
            data, BATCH[workload], True, num_workers=workers, persistent_workers=workers > 0
        )
