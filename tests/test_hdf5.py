"""HDF5 files."""

import h5py
import numpy as np
import pytest
from helpers import converted, read_all, said

import dataconv
from dataconv import DataconvError
from dataconv.readers.objects import extract

X, Y = np.arange(600, dtype=">f4").reshape(100, 2, 3), np.arange(100) % 3


def saved(arrays, path="d.h5", **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": True}])
def test_arrays_are_read_in_pieces(monkeypatch, options):
    monkeypatch.setattr(extract, "PART_BYTES", 200)
    assert converted(saved({"X": X, "y": Y}, **options), workers=1) == [X.tolist(), Y.tolist()]


def test_splits_names_and_what_is_left_out():
    names = np.array([b"cat", b"dog"])
    saved(
        {
            "train/x": X,
            "train/y": names[Y % 2],
            "test/x": X[:4],
            "test/y": names[Y[:4] % 2],
            "mean": X[0],
        }
    )
    with h5py.File("d.h5", "a") as file:
        file["train/x"].attrs["unit"] = "m"
        file["outside"], file["train/again"] = h5py.ExternalLink("other.h5", "/"), file["train"]
    told = said(dataconv.convert("d.h5", "out"))
    assert all(name in told for name in ("/train/x/unit", "/outside", "/train/again", "mean"))
    assert read_all("out/test") == [X[:4].tolist(), [0, 1, 0, 0]]
    assert dataconv.open("out/train").classes == ["cat", "dog"]


def test_a_group_or_a_file_for_each_sample(tmp_path):
    (tmp_path / "many").mkdir()
    with h5py.File("d.h5", "w") as whole:
        for n in range(14):
            with h5py.File(f"many/{n}.hdf5", "w") as own:
                for group in (own, whole.create_group(f"s{n}")):
                    group["signal"], group.attrs["label"] = X[n], Y[n]
    assert converted("d.h5") == converted("many") == [X[:14].tolist(), Y[:14].tolist()]


def test_a_compound_dataset():
    rows = np.zeros(100, [("x", "f4", (2, 3)), ("label", "i4")])
    rows["x"], rows["label"] = X, Y
    assert converted(saved({"rows": rows})) == [X.tolist(), Y.tolist()]


def test_unclear_and_cut_files(tmp_path):
    with pytest.raises(DataconvError, match=r"(?s)left: float32 array \(100, 2, 3\).*--features"):
        converted(saved({"left": X.astype("f4"), "right": X}))
    assert converted("d.h5", features="left", label="right") == [X.tolist()] * 2
    (tmp_path / "cut.h5").write_bytes((tmp_path / "d.h5").read_bytes()[:-100])
    with pytest.raises(DataconvError, match=r"cut.h5.*cut off"):
        converted("cut.h5")


def test_a_dataset_for_each_recording():
    with h5py.File("d.h5", "w", userblock_size=512) as file:
        for n in range(11):
            file.create_dataset(f"rec{n}", data=X[: n + 2, 0]).attrs["label"] = n % 2
    assert converted("d.h5") == [
        [X[: n + 2, 0].tolist() for n in range(11)],
        [n % 2 for n in range(11)],
    ]


def test_a_compound_dataset_of_single_numbers_is_a_table():
    rows = np.rec.fromarrays([X[:, 0, 0], X[:, 0, 1], Y], names="a,b,label")
    assert converted(saved({"data": rows})) == [X[:, 0, :2].tolist(), Y.tolist()]


def test_numbered_fields_are_no_samples():
    assert converted(saved({"x0": X, "x1": X, "x2": X}), features="x0", label="x1")[0] == X.tolist()


def test_the_weights_of_runs_are_not_the_dataset(tmp_path):
    for n in range(10):
        (tmp_path / f"src/runs/{n % 2}").mkdir(parents=True, exist_ok=True)
        saved({"w": X}, f"src/runs/{n % 2}/{n}.h5")
    np.savez("src/data.npz", x=X, y=Y)
    assert dataconv.convert("src").count == 100


def test_a_name_that_is_not_utf_8_is_refused():
    with h5py.File("t.h5", "w") as file:
        file["x"], file[b"gr\xf6\xdfe"] = X, Y
    with pytest.raises(dataconv.DataconvError, match=r"t\.h5.*names in UTF-8"):
        dataconv.convert("t.h5")
