"""Fuzz a parser: python benchmarks/fuzz.py TARGET FOLDER -max_total_time=600

TARGET is text, table, json, prose, xlsx, hdf5, audio, boxes, idx, manifest or index. It needs
atheris. Any exception but dataconv's own is a finding, and so is an input that takes ten seconds.
Name a finding's file to run it again.
"""

import io
import logging
import shutil
import struct
import sys
import warnings
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import atheris
import h5py
import numpy as np
import openpyxl
import soundfile
from PIL import Image

with atheris.instrument_imports(include=["dataconv"]):
    import dataconv.readers.arrays
    import dataconv.readers.json_records
    import dataconv.readers.prose
    import dataconv.readers.table
    import dataconv.readers.text
    import dataconv.readers.xlsx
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
JSONS = [
    b'{"text": "a fine film", "label": "pos"}\n{"text": "dull", "label": "neg", "n": null}\n',
    b'[{"x": [1, 2.5], "y": 0, "m": {"a": "2020-01-02"}}, {"x": [3, NaN], "y": 1}]',
    b'{"columns": ["a", "label"], "index": [0, 1], "data": [[1.5, 0], [2, 1]]}',
]
BOXES = {
    "annotations.json": b'{"images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 8}], '
    b'"annotations": [{"id": 1, "image_id": 1, "category_id": 2, "bbox": [1, 1, 3, 4]}], '
    b'"categories": [{"id": 2, "name": "cat"}]}',
    "Annotations/a.xml": b"<annotation><size><width>8</width><height>8</height></size><object>"
    b"<name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>5</ymax></bndbox>"
    b"</object></annotation>",
    "labels/a.txt": b"0 0.5 0.5 0.25 0.25\n1 0.1 0.1 0.2 0.1 0.2 0.3\n",
}
SHEET = "xl/worksheets/sheet1.xml"


class InMemory(Tree):
    def __init__(self, contents):
        self.contents = contents

    def show(self, path):
        return path

    def open(self, path):
        return io.BytesIO(self.contents[path])

    def stamp(self, path):
        return len(self.contents[path]), 0

    version = stamp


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


def json(data):
    read_with(dataconv.readers.json_records.JsonReader, {"t.json" + "l" * (len(data) % 2): data})


def prose(data):
    read_with(dataconv.readers.prose.ProseReader, {"a/0.txt": data, "b/1.txt": data[::-1]})


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def workbook():
    book = openpyxl.Workbook()
    for row in (["a", "b", "label"], [1.5, True, "cat"], [2, "=1/0", "dog"], [3, None, "cat"]):
        book.active.append(row)
    return zipfile.ZipFile(io.BytesIO(saved(book.save)))


def xlsx(data):
    """The data is the sheet, as any change to a whole workbook would fail a checksum."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
        for name in WORKBOOK.namelist():
            book.writestr(name, data if name == SHEET else WORKBOOK.read(name))
    read_with(dataconv.readers.xlsx.XlsxReader, {"t.xlsx": file.getvalue()})


def convert_files(contents):
    for name, data in contents.items():
        (FOLDER / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / "source" / name).write_bytes(data)
    try:
        convert(FOLDER / "source", FOLDER / "out", dry_run=True, workers=1)
    finally:
        shutil.rmtree(FOLDER / "source")


def hdf5(data):
    convert_files({"t.h5": data})


def save_hdf5(file):
    with h5py.File(file, "w") as arrays:
        # Of a fixed length, as the HDF5 library itself loops for ever on a damaged heap of strings.
        arrays["x"], arrays["y"] = np.ones((3, 2), "f4"), np.array([b"a", b"b", b"a"])


def audio(data):
    convert_files({"cat/0.wav": data, "dog/1.wav": CLIPS[0]})


def boxes(data):
    """The first byte chooses COCO, VOC or YOLO."""
    name = list(BOXES)[data[0] % len(BOXES) if data else 0]
    convert_files({name: data[1:], "images/a.png": PICTURE})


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
    WORKBOOK, PICTURE = workbook(), saved(lambda file: Image.new("L", (8, 8)).save(file, "PNG"))
    CLIPS = [
        saved(partial(soundfile.write, data=np.ones(20) / 2, samplerate=8000, format=ending))
        for ending in ("WAV", "FLAC")
    ]
    seeds = {
        "json": JSONS,
        "prose": [b"It was a fine film, and the cast was good.\nI would see it again.\n"],
        "xlsx": [WORKBOOK.read(SHEET)],
        "hdf5": [saved(save_hdf5)],
        "audio": CLIPS,
        "boxes": [bytes([n]) + content for n, content in enumerate(BOXES.values())],
        "idx": [struct.pack(">HBB2I", 0, 8, 2, 2, 3) + bytes(6)],
        "manifest": [(FOLDER / "shards" / "manifest.json").read_bytes()],
        "index": [bytes([n]) + path.read_bytes() for n, path in enumerate(INDEXES)],
    }
    (corpus := FOLDER / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(seeds.get(TARGET, TEXTS)):
        (corpus / f"seed{number}").write_bytes(seed)
    longest = max(3000, *map(len, seeds.get(TARGET, TEXTS)))
    flags = ["-timeout=10", f"-max_len={longest}", f"-artifact_prefix={FOLDER}/"]
    inputs = [name for name in sys.argv[3:] if not name.startswith("-")] or [str(corpus)]
    given = [flag for flag in sys.argv[3:] if flag.startswith("-")]
    atheris.Setup([sys.argv[0], *flags, *given, *inputs], guarded)
    atheris.Fuzz()
