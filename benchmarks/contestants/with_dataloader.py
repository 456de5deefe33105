"""dataconv's Dataset in a plain DataLoader."""

from sources import BATCH, WORKERS
from torch.utils.data import DataLoader
from with_dataconv import opened


def loaders(workload, source, out):
    for workers in (0, WORKERS):
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        yield DataLoader(opened(workload, out), BATCH[workload], shuffle=True, **options)
