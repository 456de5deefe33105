"""Conversions: every kind of source, every flag, and what is refused."""

import tarfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from helpers import cli
from PIL import Image

import dataconv
from released_cases import describing
from released_cases import sources as s

# How far a pixel may be off after another version's resizing, or its JPEG codec.
RESIZED, LOSSY = 2, 6


@dataclass
class Conversion:
    """A source and the keywords of `convert`. `within` is how far off a value of `x` may be."""

    source: object
    options: dict = field(default_factory=dict)
    within: int | None = None

    def in_python(self):
        report = dataconv.convert(self.source(), "out", **self.options)
        return describing.conversion(report, self.within)

    def as_command(self):
        return describing.command(self.run_command(), "out", self.within)

    def run_command(self):
        source = self.source()
        sources = source if isinstance(source, list) else [source]
        return cli("convert", *sources, "--out", "out", *self.flags())

    def flags(self):
        words = []
        for name, value in self.options.items():
            flag = "from" if name == "reader" else name.replace("_", "-")
            for one in value if isinstance(value, list) else [value]:
                if isinstance(one, bool):
                    words.append(f"--{flag}" if one else f"--no-{flag}")
                else:
                    words += [f"--{flag}", str(one)]
        return words


def case(source, within=None, **options):
    """With one worker unless it says otherwise, since starting processes takes long."""
    return Conversion(source, {"workers": 1} | options, within)


def after_a_first(source, **options):
    """`out` exists already, and holds twelve walks."""

    def both():
        dataconv.convert(s.walks(name="earlier"), "out", workers=1, **options)
        return source()

    return both


def same_text(text):
    return partial(s.texts, lambda _: text)


def array_and_labels():
    s.file("y.npy", s.npy(s.Y))
    return s.file("X.npy", s.npy(s.X))


def classes_of_another():
    dataconv.convert([(s.X[0], name) for name in ("ant", "bee", "cat", "dög")], "other")
    return s.class_folders()


def labels_in_folders_and_names():
    return s.texts(pattern="{c}/k{n}_y{n}.txt")


def array_files():
    return s.folder({f"{n}.npy": s.npy(s.X[3 * n : 3 * n + 3]) for n in range(4)})


def texts_and_images():
    s.texts()
    return s.images()


def cyrillic_table():
    return s.table(s.TABLE.replace("dög", "пёс").encode("cp1251"))


def pickled_frame():
    return s.pickled(s.frame())


FLAGS = {
    "to memmap": case(s.walks, to="memmap"),
    "to webdataset": case(s.walks, to="webdataset"),
    "dry run": case(s.walks, dry_run=True),
    "skip bad files": case(s.walks_with_bad_files, skip_bad=True),
    "skip a bad row": case(partial(s.table, s.TABLE + "1,2\n" + s.BODY), skip_bad=True),
    "overwrite": case(after_a_first(s.table), overwrite=True),
    "append": case(after_a_first(partial(s.walks, 6, first=10)), append=True),
    "append to tars": case(
        after_a_first(partial(s.walks, 3, first=20), to="webdataset"), append=True, to="webdataset"
    ),
    "shuffle, seeded by default": case(s.walks, shuffle=True),
    "shuffle, seeded": case(s.walks, shuffle=True, seed=7, shard_size=300),
    "from table": case(s.texts, reader="table", label_from="none"),
    "from text": case(partial(s.table, s.matrix(0)), reader="text"),
    "include": case(s.walks, include=["1*.txt", "5.txt"]),
    "exclude": case(s.class_folders, exclude=["ant", "0.txt"]),
    "label and drop": case(s.houses, label="price", drop="id,class"),
    "several labels": case(s.houses, label="age,price", features="area"),
    "a range of features": case(s.houses, features="4-6", label=-1),
    "a feature of strings": case(s.houses, features="note"),
    "keys of a pickle": case(s.odd_pickle, features="signal", label="kind"),
    "a matrix's column": case(lambda: s.file("m.npy", s.npy(np.c_[s.X[:, 0], s.Y])), label=-1),
    "each sample": case(array_files, each="sample"),
    "each batch": case(array_files, each="batch"),
    "trust": case(pickled_frame, trust=True),
    "label from folder": case(partial(s.texts, pattern="{c}/k{n}.{n}.txt"), label_from="folder"),
    "label from filename": case(partial(s.texts, pattern="a{n}/{c}{n}.txt"), label_from="filename"),
    "label from header": case(partial(s.texts, lambda t: "2\n" + t), label_from="header"),
    "label from none": case(s.class_folders, label_from="none"),
    "label regex": case(labels_in_folders_and_names, label_regex=r"_y(\d)"),
    "label file, a table": case(partial(s.label_table, "y.csv"), label_file="y.csv"),
    "label file, an array": case(array_and_labels, label_file="y.npy"),
    "label dtype": case(s.walks, label_dtype="float32"),
    "label dtype str": case(partial(s.labelled, 10, 7, 10), label_dtype="str"),
    "reindex labels": case(partial(s.labelled, 10, -1, 3), reindex_labels=True),
    "classes from a file": case(s.class_folders, classes="order.txt"),
    "classes from a dataset": case(classes_of_another, classes="other"),
    "delimiter": case(partial(s.texts, lambda text: text.replace(",", ":")), delimiter=":"),
    "delimiter none": case(same_text("12\n34\n"), delimiter="none"),
    "decimal": case(same_text("1,234\t5\n2,345\t6\n"), decimal=",", delimiter="tab"),
    "header": case(s.texts, header=True),
    "no header": case(same_text("0,1,2\n7,4,5\n6,9,8\n"), header=False),
    "row names": case(s.texts, row_names=True),
    "no row names": case(partial(s.texts, s.DIALECTS["a counter"]), row_names=False),
    "skip rows": case(s.texts, skip_rows=2),
    "encoding": case(cyrillic_table, encoding="cp1251"),
    "dtype float16": case(s.walks, dtype="float16"),
    "dtype bfloat16": case(s.walks, dtype="bfloat16", to="memmap"),
    "dtype int64": case(same_text("9007199254740993 2.0\n5 1e3\n"), dtype="int64"),
    "shape": case(s.walks, shape="-1,6"),
    "shape of an image": case(s.pixel_rows, shape="3,2,2", dtype="uint8"),
    "ragged": case(s.walks_with_a_short_file, ragged=True),
    "resize the short side": case(s.drawings, RESIZED, resize=16),
    "resize both sides": case(s.drawings, RESIZED, resize="12x20"),
    "resize photos": case(s.photos, LOSSY, resize=132),
    "resize and crop photos": case(s.photos, LOSSY, resize=80, crop=72, store="raw"),
    "crop": case(s.drawings, crop="15x20"),
    "mode gray": case(s.images, 1, mode="gray"),
    "mode rgb": case(s.IMAGES["images, gray"], mode="rgb"),
    "store raw": case(s.drawings, store="raw"),
    "store original": case(s.images, store="original"),
    "store jpeg": case(
        partial(s.images, size=lambda n: (140, 150)), LOSSY, store="jpeg", quality=90
    ),
    "workers": case(s.two_folders, workers=2),
    "shard size": case(partial(s.walks, 30), shard_size="0.5kB"),
}

IN_EVERY_FORMAT = [
    "text, ragged",
    "text, split folders",
    "table, kinds of columns",
    "pickle, dicts",
    "images, several sizes",
]

SOURCES = {
    **{name: case(source) for name, source in s.EXACT.items()},
    **{
        f"{name}, to {to}": case(s.EXACT[name], to=to)
        for name in IN_EVERY_FORMAT
        for to in ("memmap", "webdataset")
    },
    "images, JPEG": case(s.photos, LOSSY),
}

# What is wrong, and the flag or file that the message names.
REFUSALS = {
    "a bad file": (case(s.walks_with_bad_files), "--skip-bad", "3.txt"),
    "a bad row": (case(partial(s.table, s.TABLE + "1,2\n" + s.BODY)), "--skip-bad", "line 20"),
    "a short file": (case(s.walks_with_a_short_file), "--ragged", "5.txt"),
    "a value that doesn't fit": (case(s.walks, dtype="uint8"), "uint8"),
    "commas with two readings": (case(same_text("1,234\t5\n2,345\t6\n")), "--decimal"),
    "digits with two readings": (case(same_text("12345678\n23456789\n")), "--delimiter"),
    "no clear label": (case(partial(s.table, "a,b\n0.5,1.5\n2.5,3.5\n")), "--label"),
    "an unknown column": (case(s.table, label="nothing"), "--label"),
    "an unknown structure": (
        case(partial(s.pickled, {"p": s.X, "q": s.Y, "r": s.Y})),
        "--features",
    ),
    "a pickle with code": (case(pickled_frame), "--trust"),
    "two kinds of file": (case(texts_and_images), "--from"),
    "a missing list of classes": (case(s.class_folders, classes="none.txt"), "none.txt"),
    "another dataset in the way": (case(after_a_first(s.table)), "--overwrite", "--append"),
    "a missing source": (case(lambda: "nowhere"), "nowhere"),
    "an unknown format": (case(s.walks, to="zarr"), "--to"),
    "an unknown reader": (case(s.walks, reader="excel"), "--from"),
    "an unknown dtype": (case(s.walks, dtype="float8"), "--dtype"),
    "a malformed shape": (case(s.walks, shape="3,a"), "--shape"),
    "a malformed size": (case(s.walks, shard_size="big"), "--shard-size"),
    "no workers": (case(s.walks, workers=0), "--workers"),
    "another reader's flag": (case(s.images, delimiter=","), "--delimiter"),
    "appending to a memmap": (case(s.walks, append=True, to="memmap"), "--append"),
    "append and overwrite": (case(s.walks, append=True, overwrite=True), "--overwrite"),
    "resizing originals": (case(s.images, store="original", resize=8), "--store"),
    "two places for labels": (case(s.walks, label_file="y", label_from="folder"), "--label-file"),
}


def refused(conversion, *words):
    source = conversion.source()
    error = describing.refusal(
        lambda: dataconv.convert(source, "out", **conversion.options), *words
    )
    result = cli("convert", source, "--out", "out", *conversion.flags())
    return {
        "error": error,
        "status": result.exit_code,
        "printed": [word for word in words if word in result.stderr],
        "output": Path("out").exists(),
    }


def keywords_of_other_types():
    """Python may give tuples, lists, paths and NumPy's dtypes where a flag has text."""
    options = {"features": ["age", "price"], "label": 7, "shape": (2, 1), "dtype": np.float64}
    report = dataconv.convert(Path(s.houses()), Path("out"), progress=True, mode=None, **options)
    return describing.conversion(report)


def default_outputs():
    sources = [(s.walks(), "shards"), (s.table(), "memmap"), (s.archive("gztar"), "webdataset")]
    return [Path(dataconv.convert(source, to=to)).name for source, to in sources]


def jpeg_qualities():
    """The first steps of the quantisation table, which the quality sets in every encoder."""
    source, tables = s.images(), []
    for options in ({}, {"quality": 50}):
        report = dataconv.convert(source, to="webdataset", store="jpeg", overwrite=True, **options)
        with tarfile.open(Path(report, "shard-00000.tar")) as tar:
            tables.append(list(Image.open(tar.extractfile("0000000000.x.jpg")).quantization[0])[:8])
    return tables


SOURCE_CASES = {name: conversion.in_python for name, conversion in SOURCES.items()}
FLAG_CASES = {
    **{name: conversion.in_python for name, conversion in FLAGS.items()},
    "keywords of other types": keywords_of_other_types,
    "default outputs": default_outputs,
    "JPEG qualities": jpeg_qualities,
}
REFUSAL_CASES = {
    **{name: partial(refused, *entry) for name, entry in REFUSALS.items()},
    "an unknown keyword": lambda: describing.refusal(
        lambda: dataconv.convert(s.walks(), "out", skipbad=True), "skipbad"
    ),
}
