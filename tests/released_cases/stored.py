"""Datasets and Loader states that the release wrote, and what can still be done with them."""

import json
import shutil
from functools import partial
from pathlib import Path

from helpers import cli, snapshot
from torch.utils.data import Subset

import dataconv
from dataconv import Loader, transforms
from released_cases import describing, records
from released_cases import sources as s
from released_cases.conversions import LOSSY, case
from released_cases.describing import digest, roughly

FOLDER = records.FOLDER / "datasets"


def labelled_texts():
    return s.texts(pattern="{s}/{c}/{n}.txt")


def table_with_a_bad_row():
    path = Path(s.houses())
    return s.table(path.read_bytes() + b"1,2\n")


def small_photos():
    return s.images(size=lambda n: (72, 80 + n))


# How each was written. The sources' bytes are the same everywhere, except for the photos.
DATASETS = {
    "walks.shards": case(partial(s.walks, 192), shard_size="5kB"),
    "walks.memmap": case(partial(s.walks, 64), to="memmap"),
    "walks.webdataset": case(partial(s.walks, 8), to="webdataset"),
    "ragged.shards": case(partial(s.walks, 64, ragged=True)),
    "splits.shards": case(labelled_texts, dtype="float16"),
    "table.shards": case(table_with_a_bad_row, drop="id", skip_bad=True),
    "photos.shards": case(small_photos, LOSSY, store="jpeg"),
}


def write_dataset(name):
    dataconv.convert(DATASETS[name].source(), name, **DATASETS[name].options)
    shutil.copytree(name, FOLDER / name, copy_function=shutil.copyfile)


def copied(name):
    return shutil.copytree(FOLDER / name, "out", copy_function=shutil.copyfile)


def opens(name):
    output = describing.output(FOLDER / name, DATASETS[name].within)
    return {"verify": cli("verify", FOLDER / name).exit_code, "output": output}


def repeated(name):
    before = snapshot(copied(name))
    results = [DATASETS[name].run_command() for _ in range(2)]
    return {
        "status": [result.exit_code for result in results],
        "nothing to do": ["Nothing to do" in result.stdout for result in results],
        "unchanged": snapshot("out") == before,
    }


def appended(name, source):
    before = snapshot(copied(name))
    report = dataconv.convert(source(), "out", append=True, **DATASETS[name].options)
    after = snapshot("out")
    return {
        **describing.conversion(report),
        "changed": sorted(path for path in before if after.get(path) != before[path]),
        "verify": cli("verify", "out").exit_code,
    }


def old_and_new_walks(count):
    s.walks(count)
    return s.walks(3, first=500)


def a_new_class():
    return s.folder({f"{split}/bee/9.txt": s.matrix(9) for split in ("train", "test")})


def a_grown_table():
    path = Path(table_with_a_bad_row())
    return s.table(path.read_bytes() + b"21,2024-01-21,green,a long note about 20,1.5,2,3,1\n")


def reformatted(name):
    for path in Path(copied(name)).rglob("manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), indent=4))
    return describing.output("out", DATASETS[name].within)


def info(name):
    """All of `info --json` but the recipe."""
    facts = describing.info(FOLDER / name)
    for own in facts.get("splits", {"": facts}).values():
        del own["recipe"]
    return facts


def cropped_photos():
    data = dataconv.open(FOLDER / "photos.shards", crop=30)
    return roughly([x for x, _ in Loader(data, 2)], LOSSY)


CASES = {
    **{f"{name} opens": partial(opens, name) for name in DATASETS},
    **{f"{name} reformatted": partial(reformatted, name) for name in DATASETS},
    **{f"{name} repeated": partial(repeated, name) for name in DATASETS if "photos" not in name},
    **{
        f"{name} in info": partial(info, name)
        for name in ("walks.memmap", "walks.webdataset", "splits.shards", "table.shards")
    },
    "walks.shards appended": partial(appended, "walks.shards", partial(old_and_new_walks, 192)),
    "walks.webdataset appended": partial(
        appended, "walks.webdataset", partial(old_and_new_walks, 8)
    ),
    "splits.shards appended": partial(appended, "splits.shards", a_new_class),
    "table.shards appended": partial(appended, "table.shards", a_grown_table),
    "photos.shards cropped": cropped_photos,
}


def loader_of(name, rows=None, size=10, **arguments):
    data = dataconv.open(FOLDER / name, fields=("x", "y", "key"))
    return Loader(data if rows is None else Subset(data, rows), size, **arguments)


def flipping_loader():
    flip = transforms.RandomHorizontalFlip()
    return loader_of("walks.shards", shuffle=True, batch_transform=flip)


walks = partial(loader_of, "walks.shards", shuffle=True, seed=3)
SOME = [n * 5 % 192 for n in range(150)]

# Every state names NumPy's random numbers, so all of these count as seeded.
LOADERS = {
    "in order": partial(loader_of, "walks.shards"),
    "in order, streaming": partial(loader_of, "walks.shards", memory=8000),
    "resident": walks,
    "streaming": partial(walks, memory=8000),
    "streaming, drop_last": partial(walks, memory="6kB", drop_last=True),
    "resident, a Subset": partial(walks, SOME),
    "streaming, a Subset": partial(walks, SOME, memory=6000),
    "resident, a rank": partial(walks, rank=1, world_size=2),
    "streaming, a rank": partial(walks, memory=6000, rank=3, world_size=5, size=6),
    "streaming, a rank, exact": partial(
        walks, memory=6000, rank=4, world_size=5, size=6, exact=True
    ),
    "streaming, memmap": partial(loader_of, "walks.memmap", shuffle=True, memory=2000),
    "streaming, ragged": partial(loader_of, "ragged.shards", shuffle=True, memory=3000),
    "streaming, webdataset": partial(
        loader_of, "walks.webdataset", size=1, shuffle=True, memory=300
    ),
    "a random batch_transform": flipping_loader,
}


def interrupted(name):
    """The state after three batches of the second epoch, and what the same Loader gives next."""
    loader = LOADERS[name]()
    list(loader)
    running = iter(loader)
    for _ in range(3):
        next(running)
    return {"state": loader.state_dict(), "following": following(running, loader)}


def resumed(name, state):
    loader = LOADERS[name]()
    loader.load_state_dict(state)
    return following(loader, loader)


def following(*epochs):
    """For each epoch, the numbers of the source files by batch, and a digest of the batches."""
    described = []
    for epoch in map(list, epochs):
        files = [" ".join(key.removesuffix(".txt") for key in keys) for _, _, keys in epoch]
        described.append({"files": files, "values": digest(epoch)})
    return described
