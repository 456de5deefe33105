"""Every reader passes the checks that plugin authors can run, and readers need no install."""

import gzip
import io
import os
import pickle
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
import webdataset
from helpers import cli, converted, noise, picture, read_all, sound, tab_folder, write

import dataconv
from dataconv.readers.registry import registered

X, Y = np.arange(120, dtype="f4").reshape(40, 3), np.arange(40) % 2
FRAME = pd.DataFrame(X, columns=list("abc")).assign(label=Y)


def in_memory(save):
    save(file := io.BytesIO())
    return file.getvalue()


def hdf5(file):
    with h5py.File(file, "w") as own:
        own["x"], own["y"] = X, Y


def tar(file):
    with webdataset.TarWriter(file) as own:
        for n in range(40):
            own.write({"__key__": str(n), "npy": X[n], "cls": n % 2})


def each(ending, content):
    return write({f"{n % 2}/{n}.{ending}": content(n) for n in range(6)})


EXAMPLES = {
    "dataconv": lambda: dataconv.convert((X, Y), "src"),
    "webdataset": lambda: write({"a.tar": in_memory(tar)}),
    "images": lambda: each("png", lambda n: picture(noise(8, 8, seed=n), "PNG")),
    "tensor": lambda: each("npy", lambda n: in_memory(lambda file: np.save(file, X[n]))),
    "pickle": lambda: write({"a.pkl": pickle.dumps((X, Y))}),
    "idx": lambda: write({"a.idx.gz": gzip.compress(struct.pack(">3I", 0x802, 4, 2) + bytes(8))}),
    "hdf5": lambda: write({"a.h5": in_memory(hdf5)}),
    "audio": lambda: each("wav", lambda n: sound(np.zeros(50 + n))),
    "xlsx": lambda: write({"a.xlsx": in_memory(lambda file: FRAME.to_excel(file, index=False))}),
    "json": lambda: write({"a.jsonl": FRAME.to_json(orient="records", lines=True)}),
    "prose": lambda: each("txt", "It was film number {}.".format),
    "table": lambda: write({"a.csv": FRAME.to_csv(index=False)}),
    "text": tab_folder,
}


@pytest.mark.parametrize("name", registered())
def test_a_built_in_reader(name):
    EXAMPLES[name]()
    dataconv.check_reader(name, "src")


def vector_reader():
    class Vectors(dataconv.LargeFileReader):
        suffixes = (".vectors",)

        def parts(self, file):
            if file.read(4) != b"VEC1":
                raise dataconv.BadSample("expected the mark VEC1")
            return range(0, file.seek(0, 2) // 12, 16)

        def samples(self, file, first):
            file.seek(4 + 12 * first)
            return enumerate(np.frombuffer(file.read(12 * 16), "f4").reshape(-1, 3), first)

    return Vectors


def test_a_large_file_reader_that_is_not_installed():
    write({"a.vectors": b"VEC1" + X.tobytes()})
    dataconv.check_reader(vector_reader(), "src")
    x, keys = converted("src", "x", "key", reader=vector_reader(), workers=2)
    assert (x, keys[-1]) == (X.tolist(), "a.vectors:39")


class Scaled(dataconv.FileReader):
    suffixes = (".bin",)

    def __init__(self, source=None, factor=1):
        self.factor = factor

    def samples(self, file):
        yield np.frombuffer(file.read(), "u1").sum(keepdims=True) * self.factor


def test_an_object_or_a_reference_is_a_reader_too():
    each("bin", lambda n: bytes([n]))
    assert converted("src", reader=Scaled(factor=2))[0][1] == [4]
    with pytest.raises(dataconv.DataconvError, match="--overwrite"):
        dataconv.convert("src", "out", reader=Scaled(factor=3))
    assert cli("convert", "src", "--from", f"{__name__}:Scaled").exit_code == 0
    assert read_all("src.shards")[0][1] == [2]


def test_the_checks_find_faults():
    class Unsteady(Scaled):
        def samples(self, file):
            yield np.frombuffer(os.urandom(4), "u1")

    each("bin", lambda n: bytes([n]))
    with pytest.raises(AssertionError, match="the same samples each time"):
        dataconv.check_reader(Unsteady, "src")
    with pytest.raises(AssertionError, match="refuse the foreign file"):
        dataconv.check_reader(Scaled, "src")


def test_a_reader_may_reuse_its_buffer_and_take_no_argument():
    class Rows(dataconv.FileReader):
        suffixes = (".bin",)

        def __init__(self):
            self.buffer = np.zeros(1, "u1")

        def samples(self, file):
            for value in file.read():
                self.buffer[:] = value
                yield self.buffer

    assert converted(write({"a.bin": bytes([1, 2, 3])}), reader=Rows) == [[[1], [2], [3]]]
