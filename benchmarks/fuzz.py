"""Fuzz a parser: python benchmarks/fuzz.py TARGET FOLDER -max_total_time=600

TARGET is text, table, idx, manifest or index. It needs atheris. Any exception but dataconv's own
is a finding, and so is an input that takes ten seconds. Name a finding's file to run it again.
"""

import io
import logging
import struct
import sys
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["dataconv"]):
    import dataconv.readers.table
    import dataconv.readers.text
    from dataconv import DataconvError, convert
    from dataconv.cli import summary
    from dataconv.formats.open_dataset import OpenDataset
    from dataconv.manifest import parse_manifest
    from dataconv.messages import Notes
    from dataconv.options import Options
    from dataconv.readers.base import Source
    from dataconv.readers.objects.load import load_idx
    from dataconv.storage.files import Files, Tree

TEXTS = [
    b"label\t1\nr0\t0.5\t-1e3\t\nr1\t2\t3\t\n",
    b'Title;;\n\na;"b c";label\n1,5;2;cat\n?;4;"d\nog"\nTotal;6;\n',
    b"# x y\n 1.5  2 0\n 3.5  4 1\n 5.5  6 0\n 7 8 1\n",
    b"0101\r\n1100\r\n",
    ",a,class\n0,1.5,é\n1,2.5,b\n".encode("utf-16"),
]


class InMemory(Tree):
    def __init__(self, contents):
        self.contents = contents

    def show(self, path):
        return path

    def open(self, path):
        return io.BytesIO(self.contents[path])

    def stamp(self, path):
        return len(self.contents[path]), 0


def read_with(kind, contents):
    files = Files(InMemory(contents), list(contents), np.zeros(len(contents), np.uint64))
    reader, options = kind(), Options().for_reading()
    reader.claim(files, options)
    plan = reader.inspect(Source("fuzz", files, files.pick([]), options, Notes(quiet=True), FOLDER))
    for part in plan.parts:
        if not isinstance(part.detail, Exception):
            list(reader.read(plan, part))


def text(data):
    read_with(dataconv.readers.text.TextReader, {"0.txt": data, "1.txt": data, "2.txt": data[::2]})


def table(data):
    read_with(dataconv.readers.table.TableReader, {"t.csv": data})


def idx(data):
    np.asarray(load_idx(io.BytesIO(data)))


def read_everything(folder):
    opened = OpenDataset(folder)
    summary.of_datasets(folder, {"": opened.manifest})
    for name in opened.manifest.fields:
        opened.gather(name, np.arange(len(opened)))
    opened.read(list(opened.manifest.fields), 0, len(opened))


def manifest(data):
    """The checksum is made right, as a liar would make it."""
    head = b'{\n "checksum": "%08x",'
    body = data[len(head % 0) :]
    parse_manifest(data := head % zlib.crc32(body) + body, "fuzz")
    (FOLDER / "shards" / "manifest.json").write_bytes(data)
    read_everything(FOLDER / "shards")


def index(data):
    """The first byte chooses the file. The rest is its content, in its old size."""
    path = INDEXES[data[0] % len(INDEXES)] if data else INDEXES[0]
    intact = path.read_bytes()
    path.write_bytes((data[1:] + intact[len(data[1:]) :])[: len(intact)])
    try:
        read_everything(path.parent)
    finally:
        path.write_bytes(intact)


def guarded(data):
    with suppress(DataconvError):
        globals()[TARGET](data)


if __name__ == "__main__":
    TARGET, FOLDER = sys.argv[1], Path(sys.argv[2], sys.argv[1])
    logging.disable()
    warnings.simplefilter("ignore")
    for to in ("shards", "webdataset", "memmap"):
        convert(
            [(np.ones(n, "f4"), "ab"[n % 2]) for n in (1, 2, 3)], FOLDER / to, to=to, overwrite=True
        )
    INDEXES = sorted(
        p for p in FOLDER.glob("*/*.*") if p.suffix in (".index", ".safetensors", ".npy")
    )
    seeds = {
        "idx": [struct.pack(">HBB2I", 0, 8, 2, 2, 3) + bytes(6)],
        "manifest": [(FOLDER / "shards" / "manifest.json").read_bytes()],
        "index": [bytes([n]) + path.read_bytes() for n, path in enumerate(INDEXES)],
    }
    (corpus := FOLDER / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(seeds.get(TARGET, TEXTS)):
        (corpus / f"seed{number}").write_bytes(seed)
    flags = ["-timeout=10", "-max_len=3000", f"-artifact_prefix={FOLDER}/"]
    inputs = [name for name in sys.argv[3:] if not name.startswith("-")] or [str(corpus)]
    given = [flag for flag in sys.argv[3:] if flag.startswith("-")]
    atheris.Setup([sys.argv[0], *flags, *given, *inputs], guarded)
    atheris.Fuzz()
