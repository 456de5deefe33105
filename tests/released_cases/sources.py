"""Small sources of every kind, made from arithmetic.

Each function writes into the current folder, and returns what to hand to `dataconv.convert`.
"""

import bz2
import gzip
import io
import json
import lzma
import math
import pickle
import shutil
import struct
import tarfile
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import torch
from helpers import write
from PIL import Image

import dataconv


def numbers(*shape, start=0):
    """Irregular eighths, which text and every float dtype hold exactly."""
    n = np.arange(math.prod(shape), dtype=np.int64) + 31 * start
    return ((n * n * 7 + n * 37) % 211 - 105).astype(np.float32).reshape(shape) / 8


def pixels(height, width, start=0):
    """Smooth ramps, which codecs and resizers change little."""
    rows, cells = np.mgrid[:height, :width]
    down, across = 150 * rows // height, 150 * cells // width
    ramps = [down, across, 150 - (down + across) // 2]
    return (np.stack(ramps, axis=2) + 10 + 13 * start % 80).astype(np.uint8)


def encoded(array, kind="PNG", **options):
    if kind == "JPEG":
        options = {"quality": 95, "subsampling": 0} | options
    Image.fromarray(array).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def saved(thing, **options):
    torch.save(thing, file := io.BytesIO(), **options)
    return file.getvalue()


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def file(name, content):
    write({name: content}, ".")
    return name


def folder(files, name="src"):
    write(files, name)
    return name


X, Y = numbers(12, 2, 3), np.arange(12, dtype=np.int64) % 3
PAIRS = [(x, int(y)) for x, y in zip(X, Y, strict=True)]
NAMES = ["cat", "dög", "ant"]


# A text file a sample


def matrix(n, rows=4, delimiter=","):
    return lines(numbers(rows, 3, start=n).tolist(), delimiter)


def walks(count=12, ragged=False, name="src", first=0):
    """A label line, row names, tabs and trailing tabs. The classes are sorted."""
    files = {}
    for n in range(first, first + count):
        values = numbers(2 + n * n % 7 if ragged else 4, 3, start=n).tolist()
        rows = [[f"r{row}", *own, ""] for row, own in enumerate(values)]
        files[f"{n}.txt"] = lines([["label", (n - first) * 3 // count], *rows], "\t")
    return folder(files, name)


def texts(change=str, pattern="{n}.txt"):
    """Six files of comma-separated numbers, each saved through `change`."""
    names = (pattern.format(n=n, c=NAMES[n % 3], s=("train", "test")[n // 3]) for n in range(6))
    return folder({name: change(matrix(n)) for n, name in enumerate(names)})


def each_line(change):
    return lambda text: "".join(change(n, line) + "\n" for n, line in enumerate(text.splitlines()))


def labelled(*labels):
    return folder({f"{n}.txt": f"label {label}\n{matrix(n)}" for n, label in enumerate(labels)})


def walks_with_bad_files():
    walks(24)
    return folder({"3.txt": "label\t0\nr0\t1\toops\t3\t\n", "7.txt": ""})


def walks_with_a_short_file():
    walks(24)
    return folder({"5.txt": "label\t0\nr0\t1\t2\t3\t\nr1\t4\t5\t6\t\n"})


def label_table(name):
    rows = [(f"s_{n}.txt", NAMES[n % 3]) for n in (5, 0, 1, 2, 4, 3)]
    file(name, lines([("file", "label"), *rows]))
    return texts(pattern="s_{n}.txt")


def class_folders():
    file("order.txt", "dög\nbee\ncat\nant\n")
    return texts(pattern="{c}/{n}.txt")


def cluttered():
    walks()
    return folder(dict.fromkeys([".a.txt", "__MACOSX/0.txt", "README.txt", "notes.pdf"], "words"))


def two_folders():
    return [f"train={walks(name='one')}", f"test={walks(6, name='two', first=20)}"]


def with_commas(text):
    return text.replace(",", ";").replace(".", ",")


DIALECTS = {
    "commas": str,
    "aligned": each_line(lambda n, line: "".join(f"{cell:>10}" for cell in line.split(","))),
    "decimal commas": with_commas,
    "quoted": each_line(lambda n, line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "title, header and comments": lambda text: f"Run of 3 May\n\na,b,c\n# pause\n{text}",
    "a counter": each_line(lambda n, line: f"{n + 1},{line}"),
    "missing and infinite values": lambda text: text + "NA,,inf\n",
    "one row": lambda text: text.strip().replace("\n", ","),
    "bare digits": lambda text: lines([f"{ord(c):08b}" for c in text[:5]], ""),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: f"µ,°C,é\n{text}".encode("cp1252"),
}

TEXT = {
    **{f"text, {name}": partial(texts, change) for name, change in DIALECTS.items()},
    "text, label lines": walks,
    "text, ragged": partial(walks, ragged=True),
    "text, gzip": partial(texts, lambda text: gzip.compress(text.encode()), "{n}.txt.gz"),
    "text, float labels": partial(labelled, 0.5, 1, 2.25),
    "text, several targets": partial(labelled, "1,2", "3,4", "5,6"),
    "text, named labels": partial(labelled, "c10", "c2", "c10"),
    "text, labels with gaps": partial(labelled, 10, -1, 3),
    "text, class folders": class_folders,
    "text, labels in names": partial(texts, pattern="{c}.{n}.txt"),
    "text, a label table beside": partial(label_table, "src/labels.csv"),
    "text, split folders": partial(texts, pattern="{s}/{c}/{n}.txt"),
    "text, clutter": cluttered,
    "text, named splits": two_folders,
    "text, a dict of folders": lambda: dict(entry.split("=") for entry in two_folders()),
}


# Tables

ROWS = [[*row, NAMES[n % 3]] for n, row in enumerate(numbers(18, 3).tolist())]
BODY = lines(ROWS)
TABLE = "a,b,c,label\n" + BODY


def table(content=TABLE, name="t.csv"):
    return file(name, content)


def houses():
    rows = [
        [n + 1, f"2024-01-{n + 1:02}", ("red", "blue")[n % 3 > 0], f"a long note about {n}", *own]
        for n, own in enumerate(numbers(20, 3).tolist())
    ]
    rows[2][4] = "?"
    header = ["id", "day", "colour", "note", "area", "age", "price", "class"]
    return table(lines([header, *([*row, n % 2] for n, row in enumerate(rows))]))


def pixel_rows():
    rows = [[*pixels(2, 2, n).ravel().tolist(), n % 2] for n in range(8)]
    return table(lines([[*(f"p{n}" for n in range(12)), "label"], *rows]))


def ucr(suffix, delimiter):
    rows = [[n % 2 + 1, *row] for n, row in enumerate(numbers(24, 8).tolist())]
    parts = {"TRAIN": rows[:14], "TEST": rows[14:]}
    return folder({f"Beef_{s}.{suffix}": lines(own, delimiter) for s, own in parts.items()})


def labels_in_their_own_files():
    for split, count in (("train", 8), ("test", 4)):
        write(
            {f"X_{split}.txt": matrix(count, count, " "), f"y_{split}.txt": lines(Y[:count, None])}
        )
    return "src"


def parquet(**columns):
    pq.write_table(pa.table(columns), "t.parquet", row_group_size=5)
    return "t.parquet"


def parquet_images():
    images = [{"bytes": encoded(pixels(6, 8, n)), "path": f"{n}.png"} for n in range(12)]
    return parquet(image=images, label=Y)


def frame():
    return pd.DataFrame(ROWS, columns=["a", "b", "c", "label"])


TABLES = {
    "table, CSV": table,
    "table, no header": partial(table, BODY),
    "table, TSV": partial(table, TABLE.replace(",", "\t"), "t.tsv"),
    "table, aligned": partial(table, DIALECTS["aligned"](TABLE), "t.data"),
    "table, decimal commas in UTF-16": partial(table, with_commas(TABLE).encode("utf-16")),
    "table, title and totals": partial(table, f"Report\n\n{TABLE}\nTotal,1.5,2,\n"),
    "table, pandas' index": partial(
        table, each_line(lambda n, s: f"{n - 1 if n else ''},{s}")(TABLE)
    ),
    "table, gzip": lambda: table(gzip.compress(TABLE.encode()), "t.csv.gz"),
    "table, bz2": lambda: table(bz2.compress(TABLE.encode()), "t.csv.bz2"),
    "table, xz": lambda: table(lzma.compress(TABLE.encode()), "t.csv.xz"),
    "table, kinds of columns": houses,
    "table, pieces": partial(folder, {f"part-{n}.csv": TABLE for n in range(2)}),
    "table, an unlabelled split": partial(
        folder, {"train.csv": TABLE, "test.csv": "c,b,a\n5,6,7\n"}
    ),
    "table, labels in their own files": labels_in_their_own_files,
    "table, UCR": partial(ucr, "tsv", "\t"),
    "table, UCR with spaces": partial(ucr, "txt", "  "),
    "parquet, flat": lambda: parquet(
        a=X[:, 0, 0].astype("f8"), b=Y * 5, colour=["red", "blue"] * 6, label=NAMES * 4
    ),
    "parquet, lists": lambda: parquet(embedding=list(X.reshape(12, 6)), label=Y),
    "parquet, ragged lists": lambda: parquet(tokens=[[*range(2 + n % 4)] for n in range(12)], y=Y),
    "parquet, images": parquet_images,
}


# Pickles, tensors and arrays


def pickled(*dumps, protocol=4):
    return file("d.pkl", b"".join(pickle.dumps(dump, protocol) for dump in dumps))


def npz(save=np.savez, **arrays):
    save("d.npz", **arrays)
    return "d.npz"


def per_sample(suffix, to_bytes):
    return folder({f"{y}/{n}.{suffix}": to_bytes(x) for n, (x, y) in enumerate(PAIRS)})


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def mnist():
    for split, count in (("train", 6), ("t10k", 3)):
        images = np.stack([pixels(8, 8, n + count)[..., 2] for n in range(count)])
        write({f"{split}-images-idx3-ubyte.gz": gzip.compress(idx(images))})
        write({f"{split}-labels-idx1-ubyte": idx(Y[:count].astype("u1"))})
    return "src"


def cifar():
    for start, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        rows = np.stack([pixels(32, 32, start + n).transpose(2, 0, 1).ravel() for n in range(2)])
        batch = {
            b"batch_label": name.encode(),
            b"labels": [start, 0],
            b"data": rows,
            b"filenames": [b"a.png", b"b.png"],
        }
        write({name: pickle.dumps(batch, 3)})
    meta = {b"label_names": [b"ship", b"cat", b"dog"], b"num_vis": 3072}
    return folder({"batches.meta": pickle.dumps(meta, 3)})


def odd_pickle():
    return pickled({"signal": X, "kind": Y, "subject": Y + 4})


def tensors():
    return {"x": torch.tensor(X), "y": torch.tensor(Y)}


OBJECTS = {
    "pickle, pairs": partial(pickled, PAIRS),
    "pickle, label first, protocol 2": partial(pickled, [(y, x) for x, y in PAIRS], protocol=2),
    "pickle, dicts": partial(
        pickled, [{"data": x, "label": NAMES[y], "weight": y / 2} for x, y in PAIRS]
    ),
    "pickle, a dict of arrays": partial(pickled, {"X": X, "y": Y, "version": 2}),
    "pickle, splits in tuples": partial(pickled, ((X[:8], Y[:8]), (X[8:], Y[8:]))),
    "pickle, gzip": lambda: file("d.pkl.gz", gzip.compress(pickle.dumps((X, Y)))),
    "pickle, appended samples": partial(pickled, *PAIRS),
    "pickle, appended batches": partial(
        pickled, (X[:5], Y[:5]), (X[5:10], Y[5:10]), (X[10:], Y[10:])
    ),
    "pickle, a file a sample": partial(per_sample, "pkl", pickle.dumps),
    "pickle, CIFAR": cifar,
    "pt": lambda: file("d.pt", saved(tensors())),
    "pt, legacy": lambda: file("d.pt", saved(tensors(), _use_new_zipfile_serialization=False)),
    "pt, bfloat16": lambda: file("d.pt", saved((torch.tensor(X).bfloat16(), torch.tensor(Y)))),
    "pt, a file a sample": partial(per_sample, "pth", lambda x: saved(torch.tensor(x))),
    "npy": lambda: file("X.npy", npy(np.asfortranarray(X.astype(">f8")))),
    "npy, two files": lambda: [file("X.npy", npy(X)), file("y.npy", npy(Y))],
    "npy, a file a sample": partial(per_sample, "npy", npy),
    "npz": partial(npz, x=X.astype("f2"), y=Y),
    "npz, compressed splits": partial(
        npz, np.savez_compressed, x_train=X[:8], y_train=Y[:8], x_test=X[8:], y_test=Y[8:]
    ),
    "safetensors": lambda: file("d.safetensors", safetensors.numpy.save({"x": X, "y": Y})),
    "IDX": mnist,
}


# Images


def images(kind="PNG", size=lambda n: (12, 16), change=lambda array: array, **options):
    suffix = {"JPEG": "jpg"}.get(kind, kind.lower())
    return folder(
        {
            f"{NAMES[n % 2]}/{n}.{suffix}": encoded(change(pixels(*size(n), n)), kind, **options)
            for n in range(4)
        }
    )


def drawings():
    return images(size=lambda n: (24 + 4 * n, 40 - 3 * n))


def photos():
    return images("JPEG", lambda n: (140 + 8 * n, 170 - 6 * n))


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return images(exif=exif)


def mixed_images():
    kinds = ["PNG", "BMP", "TIFF", "PPM"]
    return folder(
        {f"{n}.{k.lower()}": encoded(pixels(8 + n, 9, n), k) for n, k in enumerate(kinds)}
    )


IMAGES = {
    "images, one size": images,
    "images, several sizes": drawings,
    "images, gray": partial(images, change=lambda array: array[..., 2]),
    "images, alpha": partial(images, change=lambda array: array[..., [0, 1, 2, 0]]),
    "images, 16 bits": partial(images, change=lambda array: array[..., 2].astype("u2") * 200),
    "images, EXIF orientation": turned,
    "images, several kinds": mixed_images,
}


# Archives and converted datasets


def archive(kind):
    shutil.make_archive("packed", kind, walks())
    return "packed." + {"gztar": "tar.gz"}.get(kind, kind)


def tar(name, members):
    with tarfile.open(name, "w") as packed:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            packed.addfile(member, io.BytesIO(data))
    return name


def webdataset(name="a.tar", first=0, as_images=False):
    members = {}
    for n in range(first, first + 4):
        x = {f"k{n}.png": encoded(pixels(6, 8, n))} if as_images else {f"k{n}.npy": npy(X[n])}
        members |= x | {f"k{n}.cls": b"%d" % Y[n], f"k{n}.json": json.dumps({"w": n}).encode()}
    return tar(name, members)


def converted(make, to):
    dataconv.convert(make(), "first", to=to, workers=1)
    return "first"


PACKED = {
    "zip": partial(archive, "zip"),
    "tar": partial(archive, "tar"),
    "tar.gz": partial(archive, "gztar"),
    "WebDataset, arrays": lambda: [webdataset("s-0.tar"), webdataset("s-1.tar", 4)],
    "WebDataset, images": partial(webdataset, as_images=True),
    "converted, a memmap of a table": partial(converted, houses, "memmap"),
    "converted, tars of images": partial(converted, drawings, "webdataset"),
    "converted, shards with splits": partial(converted, two_folders, "shards"),
}


# Python objects


class Squares:
    def __len__(self):
        return 10

    def __getitem__(self, n):
        return np.float32([n, n * n]), n % 2


class Pictures(torch.utils.data.Dataset):
    classes = ("zebra", "ant")

    def __len__(self):
        return 5

    def __getitem__(self, n):
        return {"image": Image.fromarray(pixels(4, 6, n)), "label": n % 2, "name": f"p{n}"}


def module(body="return [([n + 0.5, 2], n % 2) for n in range(6)]"):
    file("my_samples.py", f"def make():\n    {body}\n")
    return "my_samples:make"


PYTHON = {
    "Python, a map-style class": Squares,
    "Python, dicts with PIL images": Pictures,
    "Python, a TensorDataset": lambda: torch.utils.data.TensorDataset(*tensors().values()),
    "Python, a generator": lambda: (pair for pair in PAIRS),
    "Python, strings": lambda: [(f"sentence é {n}", NAMES[n % 3]) for n in range(6)],
    "Python, arrays": lambda: (X, Y),
    "Python, a DataFrame": frame,
    "Python, a dict by split": lambda: {"train": PAIRS[:8], "val": (X[8:], Y[8:])},
    "Python, module:function": module,
}

EXACT = TEXT | TABLES | OBJECTS | IMAGES | PACKED | PYTHON
