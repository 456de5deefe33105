import torch
from sources import BATCH, WORKERS, Tab
from tensordict import MemoryMappedTensor, TensorDict
from torch.utils.data import DataLoader


def convert(workload, source, out):
    samples, done = Tab(source), 0
    x = MemoryMappedTensor.empty(len(samples), 38, 6)
    y = MemoryMappedTensor.empty(len(samples), dtype=torch.int64)
    data = TensorDict({"x": x, "y": y}, [len(samples)]).memmap_like(out)
    for x, y in DataLoader(samples, 1024, num_workers=WORKERS):
        data[done : done + len(x)] = TensorDict({"x": x, "y": y}, [len(x)])
        done += len(x)


def unchanged(batch):
    return batch


def loaders(workload, source, out):
    yield DataLoader(TensorDict.load_memmap(out), BATCH[workload], True, collate_fn=unchanged)
