import io
from glob import glob
from multiprocessing import Pool

import webdataset
from sources import BATCH, QUALITY, WORKERS, centre, source_of
from torch.utils.data import DataLoader

SHARDS = 8


def write(workload, source, out, shard):
    samples = source_of(workload, source)
    with webdataset.TarWriter(f"{out}/{shard}.tar") as tar:
        for index in range(shard, len(samples), SHARDS):
            x, y = samples[index]
            if workload != "tab":
                x.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
            member = {"npy": x} if workload == "tab" else {"jpg": file.getvalue()}
            tar.write({"__key__": str(index), "cls": y, **member})


def convert(workload, source, out):
    with Pool(WORKERS) as pool:
        pool.starmap(write, [(workload, source, out, shard) for shard in range(SHARDS)])


def loaders(workload, source, out):
    for workers in (0, WORKERS):
        data = webdataset.WebDataset(glob(f"{out}/*.tar"), shardshuffle=SHARDS).shuffle(1000)
        data = data.decode("torchrgb8").to_tuple("npy;jpg", "cls")
        data = data if workload == "tab" else data.map_tuple(centre, None)
        yield DataLoader(data, BATCH[workload], num_workers=workers, persistent_workers=workers > 0)
