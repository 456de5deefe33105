import shutil
from multiprocessing import Pool

from sources import BATCH, WORKERS, Tab
from streaming import MDSWriter, StreamingDataset
from streaming.base.util import clean_stale_shared_memory, merge_index
from torch.utils.data import DataLoader


def write(source, out, part):
    samples = Tab(source)
    with MDSWriter(
        out=f"{out}/{part}", columns={"x": "ndarray:float32:38,6", "y": "int"}
    ) as writer:
        for index in range(part, len(samples), WORKERS):
            writer.write(dict(zip("xy", samples[index], strict=True)))


def convert(workload, source, out):
    with Pool(WORKERS) as pool:
        pool.starmap(write, [(source, out, part) for part in range(WORKERS)])
    merge_index(out, keep_local=True)


def loaders(workload, source, out):
    # Two StreamingDatasets in one process can't share a folder, so each gets a copy.
    clean_stale_shared_memory()
    for workers in (0, WORKERS):
        local = shutil.copytree(out, f"{out}-{workers}", dirs_exist_ok=True)
        data = StreamingDataset(local=local, shuffle=True, batch_size=BATCH[workload])
        yield DataLoader(data, BATCH[workload], num_workers=workers)
