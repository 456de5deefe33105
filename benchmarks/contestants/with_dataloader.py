"""dataconv's Dataset in a plain DataLoader."""

from sources import BATCH
from torch.utils.data import DataLoader
from with_dataconv import opened


def loaders(workload, source, out):
    yield DataLoader(opened(workload, out), BATCH[workload], shuffle=True)
