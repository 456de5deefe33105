import datasets
from sources import BATCH, WORKERS, Tab
from torch.utils.data import DataLoader


def generate(source, shards):
    samples = Tab(source)
    for shard in shards:
        for index in range(shard, len(samples), WORKERS):
            yield dict(zip("xy", samples[index], strict=True))


def convert(workload, source, out):
    features = datasets.Features(x=datasets.Array2D((38, 6), "float32"), y=datasets.Value("int64"))
    arguments = {"source": source, "shards": list(range(WORKERS))}
    data = datasets.Dataset.from_generator(
        generate, features, f"{out}/cache", gen_kwargs=arguments, num_proc=WORKERS
    )
    data.save_to_disk(f"{out}/data")


def loaders(workload, source, out):
    data = datasets.load_from_disk(f"{out}/data").with_format("torch")
    for workers in (0, WORKERS):
        yield DataLoader(
            data, BATCH[workload], True, num_workers=workers, persistent_workers=workers > 0
        )
