import bz2
import collections
import gzip
import io
import lzma
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import cli, converted, noise, picture, read_all, said, snapshot, write
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import dataconv
from dataconv import DataconvError
from dataconv.readers.objects import lazy_array

X = np.arange(60, dtype=np.float32).reshape(10, 2, 3)
Y = np.arange(10) % 3
EXPECTED = [X.tolist(), Y.tolist()]
PAIRS = [(x, int(y)) for x, y in zip(X, Y, strict=True)]


def pickled(*dumps, name="d.pkl", protocol=4):
    return write({name: b"".join(pickle.dumps(dump, protocol) for dump in dumps)}) / name


STRUCTURES = {
    "pairs": PAIRS,
    "label first": [(y, x) for x, y in PAIRS],
    "lists": [[x.tolist(), y] for x, y in PAIRS],
    "dicts": [{"signal": x, "label": y} for x, y in PAIRS],
    "dict by id": {f"s{n}": {"data": x, "target": y} for n, (x, y) in enumerate(PAIRS)},
    "dict of arrays": {"X": X, "y": Y, "version": 2},
    "dict of lists": {b"pose": list(X), b"labels": Y.tolist()},
    "tuple": (X, Y),
    "list": [X, Y[:, None]],
    "tensors": (torch.tensor(X), torch.tensor(Y)),
    "ordered": collections.OrderedDict(data=np.asfortranarray(X), target=Y.astype(">i2")),
    "records": np.array(PAIRS, [("x", "f4", (2, 3)), ("y", "i8")]),
    "objects": np.array(PAIRS, object),
}


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_structures(name, protocol):
    assert converted(pickled(STRUCTURES[name], protocol=protocol)) == EXPECTED


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_same_structures_as_python_objects(name):
    assert converted(STRUCTURES[name]) == EXPECTED


@pytest.mark.parametrize(
    "thing",
    [
        ((X[:6], Y[:6]), (X[6:], Y[6:])),
        (PAIRS[:6], PAIRS[6:]),
        (X[:6], X[6:], Y[:6], Y[6:]),
        {"x_train": X[:6], "y_train": Y[:6], "x_test": X[6:], "y_test": Y[6:]},
        {"X": X[:6], "y": Y[:6], "X_test": X[6:], "y_test": Y[6:]},
        {"testing": {"data": X[6:], "labels": Y[6:]}, "train": PAIRS[:6]},
    ],
)
def test_splits_in_one_object(thing):
    dataconv.convert(pickled(thing), "out")
    assert read_all("out/train") == [X[:6].tolist(), Y[:6].tolist()]
    assert read_all("out/test") == [X[6:].tolist(), Y[6:].tolist()]


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_compressed_pickles(library):
    assert converted(write({"data": library.compress(pickle.dumps((X, Y)))})) == EXPECTED


@pytest.mark.parametrize(
    "dumps",
    [
        PAIRS,
        [PAIRS[:4], PAIRS[4:]],
        [(X[n : n + 3], Y[n : n + 3]) for n in range(0, 10, 3)],
        [item for pair in PAIRS for item in pair],
        [X, Y],
    ],
    ids=["samples", "lists", "batches", "alternating", "fields"],
)
def test_appended_dumps(dumps):
    assert converted(pickled(*dumps)) == EXPECTED


def test_a_cut_off_last_dump_is_reported():
    path = pickled(*PAIRS, PAIRS[0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataconvError, match=r"d.pkl.*after 10 whole dumps.*cut off"):
        converted(path)
    assert converted(path, skip_bad=True) == EXPECTED


def test_cifar_batches_with_their_names():
    for name, rows in {"data_batch_1": [0, 1], "data_batch_2": [2], "test_batch": [3]}.items():
        pickled({b"data": X[rows], b"labels": Y[rows].tolist(), b"batch_label": b"b"}, name=name)
    pickled({b"label_names": [b"ship", b"cat", b"dog"], b"num_vis": 6}, name="batches.meta")
    dataconv.convert("src", "out")
    assert read_all("out/train") == [X[:3].tolist(), [0, 1, 2]]
    assert dataconv.open("out/test").classes == ["ship", "cat", "dog"]
    assert dataconv.convert("src", "out").count == 4


def test_an_unknown_structure_is_shown_with_the_flags():
    path = pickled({"foo": X, "bar": Y, "baz": Y + 1})
    result = cli("convert", path)
    assert result.exit_code == 1
    assert "foo: float32 array (10, 2, 3)" in result.stderr and "--features" in result.stderr
    assert converted(path, "x", "y", "baz", features="foo", label="bar") == [*EXPECTED, list(Y + 1)]


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(DataconvError, match="10 items"):
        converted(pickled({"x": X, "y": Y[:9]}))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


class Nested:
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Trap()),)


class WildPointer:
    def __reduce__(self):
        return np.ndarray, ((1,), np.dtype(object), b"\x41" * 8)


@pytest.mark.parametrize("payload", [Trap(), Nested()])
@pytest.mark.parametrize("kind", ["pkl", "pt", "legacy.pt", "npy", "npz"])
def test_pickles_run_no_code(payload, kind):
    path, objects = f"d.{kind}", np.array([payload, 1], object)
    if kind == "pkl":
        Path(path).write_bytes(pickle.dumps([(X, payload)]))
    elif kind.endswith("pt"):
        torch.save({"x": payload}, path, _use_new_zipfile_serialization=kind == "pt")
    else:
        np.save(path, objects) if kind == "npy" else np.savez(path, x=objects)
    with pytest.raises(DataconvError, match=r"mkdir.*--trust"):
        dataconv.convert(path, "out")
    assert not Path("sprung").exists()


def test_numpy_cannot_be_made_to_read_an_address():
    with pytest.raises(DataconvError, match="damaged"):
        converted(pickled([(WildPointer(), 0)]))


def test_trust_admits_dataframes_and_datasets():
    path = pickled(pd.DataFrame({"a": [0.5, 1.5], "label": ["p", "q"]}))
    with pytest.raises(DataconvError, match=r"DataFrame.*--trust"):
        converted(path)
    assert converted(path, trust=True) == [[[0.5], [1.5]], [0, 1]]
    torch.save(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), "d.pt")
    assert converted("d.pt", trust=True) == EXPECTED


def test_what_cannot_fit_in_memory_is_refused():
    blown_up = [0.0] * 1000
    for _ in range(4):
        blown_up = [blown_up] * 1000
    with pytest.raises(DataconvError, match="fit in memory"):
        converted(pickled([(blown_up, 0)]), features=0, label=1)
    claims_a_terabyte = b"\x80\x04\x8e" + struct.pack("<Q", 10**12) + bytes(100)
    with pytest.raises(DataconvError, match="fit in memory"):
        converted(write({"big.pkl": claims_a_terabyte}) / "big.pkl")


def test_deep_nesting_is_refused():
    deep = b"\x80\x02" + b"]" * 5000 + b"a" * 4999 + b"."
    with pytest.raises(DataconvError, match="32 levels"):
        converted(write({"d.pkl": deep}))


def save(kind, x, y):
    tensors = {"x": torch.from_numpy(x.copy()), "y": torch.from_numpy(y)}
    if kind == "npy":
        np.save("X.npy", x), np.save("y.npy", y)
        return ["X.npy", "y.npy"]
    if kind in ("npz", "packed.npz"):
        (np.savez if kind == "npz" else np.savez_compressed)(f"d.{kind}", x=x, y=y)
    elif kind == "safetensors":
        safetensors.torch.save_file(tensors, "d.safetensors")
    elif kind == "pkl":
        Path("d.pkl").write_bytes(pickle.dumps((x, y)))
    else:
        torch.save(tensors, f"d.{kind}", _use_new_zipfile_serialization=kind == "pt")
    return f"d.{kind}"


KINDS = ["npy", "npz", "packed.npz", "safetensors", "pkl", "pt", "legacy.pt"]


@settings(max_examples=70)
@given(
    x=arrays.arrays(
        st.sampled_from("? u1 i1 i2 i4 i8 f2 f4 f8".split()), arrays.array_shapes(max_dims=4)
    ),
    kind=st.sampled_from(KINDS),
    to=st.sampled_from(["shards", "memmap", "webdataset"]),
)
def test_random_arrays_keep_their_bits(x, kind, to):
    y = np.arange(len(x))
    data = dataconv.open(dataconv.convert(save(kind, x, y), "out", to=to, overwrite=True))
    back = np.stack([data[n][0].numpy() for n in range(len(data))])
    assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("kind", KINDS)
def test_large_arrays_are_read_in_pieces(kind, monkeypatch):
    monkeypatch.setattr(lazy_array, "LAZY_FROM", 50)
    assert converted(save(kind, X, Y)) == EXPECTED


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_an_error(kind):
    source = save(kind, X, Y)
    path = Path(source[0] if kind == "npy" else source)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataconvError, match=path.name):
        converted(source)


def test_views_and_bfloat16():
    base = torch.arange(60).reshape(6, 10).to(torch.bfloat16)
    torch.save((base.T[2:, 1::2], torch.arange(8)), "d.pt")
    x = dataconv.open(dataconv.convert("d.pt", "out"))[1][0]
    assert x.dtype == torch.bfloat16 and x.tolist() == [13, 33, 53]


def test_a_label_file_and_columns_of_a_matrix():
    np.save("a.npy", X), np.save("b.npy", Y), np.save("m.npy", np.c_[X[:, 0], Y])
    assert converted("a.npy", label_file="b.npy") == EXPECTED
    assert converted("m.npy", label=-1) == [X[:, 0].tolist(), Y.tolist()]
    np.save(write({"labels.csv": "label\n" + "\n".join(map(str, Y))}) / "data.npy", X)
    assert converted("src") == EXPECTED
    np.save("b.npy", Y[:9])
    with pytest.raises(DataconvError, match="9 for 10 samples"):
        converted("a.npy", label_file="b.npy")


@pytest.mark.parametrize("suffix", ["pth", "npy", "pkl"])
def test_a_file_a_sample(suffix):
    for n, (x, y) in enumerate(PAIRS):
        file = io.BytesIO()
        {"pth": torch.save, "pkl": pickle.dump, "npy": lambda t, f: np.save(f, t)}[suffix](
            torch.tensor(x), file
        )
        write({f"{y}/{n}.{suffix}": file.getvalue()})
    order = np.argsort(Y, kind="stable")
    write({f"1/99.{suffix}": b"junk"})
    with pytest.raises(DataconvError, match=f"99.{suffix}"):
        converted("src")
    assert converted("src", skip_bad=True) == [X[order].tolist(), Y[order].tolist()]


def test_files_that_hold_their_label():
    for n, pair in enumerate(PAIRS):
        pickled(pair, name=f"{n}.pkl")
    assert converted("src", "x", "y", "key") == [*EXPECTED, [f"{n}.pkl" for n in range(10)]]


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_idx():
    for split in ("train", "t10k"):
        write({f"{split}-images-idx3-ubyte.gz": gzip.compress(idx(X.astype("u1")))})
        write({f"{split}-labels.idx1-ubyte": idx(Y.astype("u1"))})
    dataconv.convert("src", "splits")
    assert read_all("splits/train") == read_all("splits/test") == EXPECTED
    images, labels = "src/t10k-images-idx3-ubyte.gz", "src/t10k-labels.idx1-ubyte"
    assert converted(images, label_file=labels) == EXPECTED
    write({"long": idx(X.astype("u1")) + b"x"})
    with pytest.raises(DataconvError, match="expected 60 bytes"):
        converted("src/long")


class Pictures(torch.utils.data.Dataset):
    classes = ("zebra", "ant")

    def __len__(self):
        return 5

    def __getitem__(self, n):
        if n == 3:
            raise OSError("no such picture")
        return {"image": Image.new("RGB", (3, 2), (n, 1, 2)), "label": n % 2, "name": f"p{n}"}


def test_a_dataset_of_dicts_with_pil_images():
    with pytest.raises(DataconvError, match=r"sample 3.*no such picture"):
        converted(Pictures())
    x, y, names = converted(Pictures(), "x", "y", "name", skip_bad=True)
    assert np.array(x)[:, :, 0, 0].tolist() == [[n, 1, 2] for n in (0, 1, 2, 4)]
    assert (y, names) == ([0, 1, 0, 0], ["p0", "p1", "p2", "p4"])
    assert dataconv.open("out").classes == ["zebra", "ant"]


def test_a_generator_that_reuses_its_buffer():
    def samples():
        buffer = np.zeros((2, 3), np.float32)
        for x, y in PAIRS:
            buffer[:] = x
            yield buffer, y

    assert converted(samples()) == EXPECTED


def test_repeating_a_conversion_of_an_object_compares_it():
    dataconv.convert(PAIRS, "out")
    assert "exists" in said(dataconv.convert(PAIRS, "out"))
    with pytest.raises(DataconvError, match="--overwrite"):
        dataconv.convert(PAIRS[::-1], "out")


SCRIPT = """
import os, numpy as np, dataconv
class Squares:
    def __len__(self): return 600
    def __getitem__(self, n): return {"x": np.array([n, n * n]), "y": n % 2, "pid": os.getpid()}
def make(): return {"train": Squares(), "val": [(np.array([1, 2]), 0)] * 3}
"""


def test_a_script_needs_no_main_guard_to_use_workers():
    Path("script.py").write_text(SCRIPT + "dataconv.convert(Squares(), 'out', workers=2)")
    with subprocess.Popen([sys.executable, "script.py"]) as script:
        assert script.wait(100) == 0
    x, pids = read_all("out", "x", "pid")
    assert x == [[n, n * n] for n in range(600)] and script.pid not in pids


def test_the_command_takes_a_module_and_a_function(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_squares.py").write_text(SCRIPT)
    result = cli("convert", "my_squares:make", "-o", "out")
    assert result.exit_code == 0, result.output
    assert len(dataconv.open("out/train")) == 600 and len(dataconv.open("out/val")) == 3


def test_any_format_converts_to_any_other_losing_nothing(to):
    frame = pd.DataFrame({"v": [0.5, 1.5, 2.5], "colour": list("aba"), "label": list("zyz")})
    ragged = [{"x": X[0, 0, :n], "y": 2.0, "note": f"é{n}"} for n in [3] * 20 + [1]]
    for source, options in ((frame, {}), (ragged, {"ragged": True, "label_dtype": "float32"})):
        first = dataconv.convert(source, "a", to="memmap", overwrite=True, **options)
        dataconv.convert(first.path, "b", to=to, overwrite=True)
        back = dataconv.convert("b", "c", to="memmap", overwrite=True)
        assert back.manifests == first.manifests
        assert snapshot("c").keys() == snapshot("a").keys()
    assert dataconv.convert("b", "c", to="memmap").count == 21


@pytest.mark.parametrize("damage", ["a value", "a checksum"])
def test_a_torch_file_is_checked_if_it_has_checksums(request, damage):
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    for name, has_checksums in (("without.pt", False), ("with.pt", True)):
        torch.serialization.set_crc32_options(has_checksums)
        torch.save({"x": torch.tensor(X), "y": torch.tensor(Y)}, name)
        assert converted(name) == EXPECTED
    found = X.tobytes() if damage == "a value" else struct.pack("<I", zlib.crc32(X))
    Path("with.pt").write_bytes(Path("with.pt").read_bytes().replace(found, bytes(len(found))))
    with pytest.raises(DataconvError, match=r"with\.pt.*damaged"):
        converted("with.pt")


def test_a_damaged_dataset_is_not_converted():
    dataconv.convert(PAIRS, "a", to="memmap")
    Path("a/x.npy").write_bytes(Path("a/x.npy").read_bytes()[:-1] + b"\1")
    with pytest.raises(DataconvError, match=r"x\.npy is damaged"):
        dataconv.convert("a", "b")


def test_a_file_named_like_cifars_class_list_keeps_its_samples():
    batch = {"data": np.ones((3, 2, 2)), "labels": [0, 1, 0]}
    write({name: pickle.dumps(batch) for name in ("batch_1", "batch_2.meta")})
    assert dataconv.convert("src", "out").count == 6


def notices(source, **options):
    return "\n".join(dataconv.convert(source, "out", overwrite=True, **options).notices)


DETECTIONS = [(x, {"boxes": np.ones((2, 4)), "labels": np.array([y, 7])}) for x, y in PAIRS]


@pytest.mark.parametrize(
    "records",
    [
        DETECTIONS,
        [(*record, n) for n, record in enumerate(DETECTIONS)],
        [(x, [target]) for x, target in DETECTIONS],
        [(x, {"age": y}) for x, y in PAIRS],
    ],
)
def test_a_dict_as_the_target_stops_the_run(records):
    for source in (records, pickled(records), iter(records)):
        with pytest.raises(DataconvError, match=r"1 is a (list of )?dicts? of.*--drop 1"):
            converted(source)
    assert "named by --drop: 1" in notices(records, drop=1)


@pytest.mark.parametrize("label", ["1.labels", "labels"])
def test_members_of_a_dict_target_can_be_picked(label):
    x, y, boxes = converted(DETECTIONS, "x", "y", "boxes", label=label)
    assert (x, y, boxes) == (X.tolist(), [[n, 7] for n in Y], np.ones((10, 2, 4)).tolist())
    assert converted(DETECTIONS, drop="1.boxes") == [x, y]
    assert "1.boxes" in notices(DETECTIONS, label=label, drop=1)


def test_a_dict_beside_a_label_is_left_out():
    for records in ([(x, y, {"by": "me"}) for x, y in PAIRS], [(x, {"n": 1}, y) for x, y in PAIRS]):
        assert "(dict of 1)" in notices(records) and read_all("out") == EXPECTED


def test_a_label_that_the_first_samples_lack_is_not_lost():
    labels = [None] * 9 + [1]
    for source in (list(zip(X, labels, strict=True)), {"x": X, "y": labels}):
        with pytest.raises(DataconvError, match="None"):
            converted(source)
    with pytest.raises(DataconvError, match="found x, label"):
        converted([{"x": x} for x in X] + [{"x": X[0], "label": 1}])


def test_members_beside_bytes_are_read():
    image = picture(noise(4, 4), "PNG")
    assert converted([{"bytes": image, "label": n} for n in (1, 0)], "y") == [[1, 0]]


def test_what_is_not_stored_is_named():
    np.save("m.npy", np.c_[X[:, 0], Y])
    assert "2 columns by --features or --drop: 1, 2" in notices("m.npy", features=0, label=-1)
    names = {"fine_label_names": list("abc"), "coarse_label_names": list("de")}
    assert "coarse_label_names" in notices({"data": X, "fine_labels": Y, **names})
    dataconv.convert({"x": X, "y": Y, "w": Y}, "first")
    assert "named by --drop: w" in notices("first", drop="w") and not notices("first")


def batches():
    x, y = np.empty((4, 2, 3), np.float32), np.empty(4, np.int64)
    for start in range(0, 10, 4):
        count = min(4, 10 - start)
        x[:count], y[:count] = X[start : start + 4], Y[start : start + 4]
        yield x[:count], y[:count]


@pytest.mark.parametrize(
    "make",
    [
        batches,
        lambda: ({"image": x, "label": y} for x, y in batches()),
        lambda: [(X[:5], Y[:5]), (X[5:], Y[5:])],
        lambda: [PAIRS[:8], PAIRS[8:]],
        lambda: torch.utils.data.DataLoader(PAIRS, 3),
        lambda: (X, Y),
    ],
)
def test_batches_in_python(make):
    assert converted(make(), "x", "y", "key", each="batch") == [*EXPECTED, list("0123456789")]


def test_batches_by_split():
    dataconv.convert({"train": batches(), "test": [(X, Y)]}, "out", each="batch")
    assert read_all("out/train") == read_all("out/test") == EXPECTED


def test_items_that_look_like_batches():
    assert 'each="batch"' in notices((X, Y) for _ in range(5))
    assert not notices(((X, Y) for _ in range(5)), each="sample")
    assert "batch of" not in notices([(X[:n], Y[:n]) for n in range(4, 10)])


def test_h5py(monkeypatch):
    with h5py.File("d.h5", "w") as file:
        file.update(signal=X, kind=Y, name=[b"p%d" % n for n in range(10)], rate=50)
        file.attrs["unit"] = "mV"
        # Only a read of the whole array goes through this.
        monkeypatch.delattr(h5py.Dataset, "__array__")
        assert converted((file["signal"], file["kind"])) == EXPECTED
        text = notices(file, features="signal", label="kind")
    assert "rate" in text and "/unit" in text
    assert read_all("out", "x", "y", "name") == [*EXPECTED, [f"p{n}" for n in range(10)]]


def tar_of(members):
    with tarfile.open("a.tar", "w") as tar:
        tar.add(write(members), "")
    return "a.tar"


MP3_FRAME = b"\xff\xfb\x90\x00" + bytes(413)


@pytest.mark.parametrize("head", [b"RIFF\0\0\0\0WAVEfmt ", b"fLaC\0", b"OggS\0", b"ID3\4\0"])
def test_broken_audio_is_never_stored_as_bytes(head):
    clip = head + bytes(20)
    cells = [{"bytes": clip, "path": "a"}] * 2
    pd.DataFrame({"audio": cells, "label": [0, 1]}).to_parquet("t.parquet")
    tar = tar_of({"a.wav": clip, "a.txt": "yes", "b.wav": clip, "b.txt": "no"})
    for source in ("t.parquet", tar, [(clip, 0)] * 4, [(bytes(25), 0)] * 9 + [(clip, 0)]):
        with pytest.raises(DataconvError, match=r"whole WAV or FLAC|found an audio file"):
            converted(source, ragged=True)


def test_raw_bytes_that_begin_like_mp3_are_kept():
    assert converted([(MP3_FRAME, 0)] * 4, "x") == [[list(MP3_FRAME)] * 4]


def test_tar_members_that_are_not_stored_are_named():
    members = {f"{n}.{kind}": "1" for n in range(4) for kind in ("txt", "cls")}
    text = notices(tar_of(members | {"3.json": '{"w": 2}', "INDEX": "-"}))
    assert "json.w" in text and "a.tar:INDEX" in text


def test_what_is_no_tar_is_not_called_damaged():
    with pytest.raises(DataconvError, match=r"0\.jpg: expected a tar, found a JPEG image"):
        converted(write({"0.jpg": picture(noise(8, 8), "JPEG")}), reader="webdataset")
