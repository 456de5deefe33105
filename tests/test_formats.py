"""One conformance suite for every format, dense and ragged."""

import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import webdataset
from helpers import cli, read_all, tab_folder, write

import dataconv
from dataconv import DataconvError

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(params=[False, True], ids=["dense", "ragged"])
def made(request, to):
    xs, ys = tab_folder(ragged=request.param)
    dataconv.convert("src", "out", to=to, shard_size=30_000 if to == "webdataset" else 600)
    return xs, ys


def manifest():
    return json.loads(Path("out/manifest.json").read_text())


def test_samples_come_back_in_natural_order(made):
    xs, ys = made
    keys = [f"{n}.txt" for n in range(30)]
    assert read_all("out", "x", "y", "key") == [[x.tolist() for x in xs], ys, keys]


def test_large_datasets_compute_their_addresses(made, monkeypatch):
    expected = read_all("out")
    monkeypatch.setattr("dataconv.formats.open_dataset._MOST_TABULATED", 0)
    data = dataconv.open("out")
    assert read_all("out") == expected and data[-1][0].tolist() == expected[0][-1]
    with pytest.raises(IndexError):
        data[30]


def unflatten(arrays):
    if "x.offsets" not in arrays:
        return list(arrays["x"])
    pieces = np.split(arrays["x"], arrays["x.offsets"][1:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, arrays["x.shapes"], strict=True)]


def test_the_real_library_reads_it(made, to):
    if to == "shards":
        shards = [safetensors.numpy.load_file(p) for p in sorted(Path("out").glob("*.safetensors"))]
        assert len(shards) > 2
        xs, ys = [x for s in shards for x in unflatten(s)], [y for s in shards for y in s["y"]]
    elif to == "memmap":
        arrays = {p.stem: np.load(p, mmap_mode="r") for p in Path("out").glob("*.npy")}
        xs, ys = unflatten(arrays), list(arrays["y"])
    else:
        tars = sorted(path.as_posix() for path in Path("out").glob("*.tar"))
        assert len(tars) > 2
        samples = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
        assert [s["key.txt"] for s in samples] == [f"{n}.txt" for n in range(30)]
        xs, ys = [s["x.npy"] for s in samples], [s["y.cls"] for s in samples]
    assert [x.tolist() for x in xs] == [x.tolist() for x in made[0]]
    assert ys == made[1]


def test_tars_have_the_bytes_that_tarfile_writes():
    tab_folder(ragged=True)
    dataconv.convert("src", "out", to="webdataset")
    with (
        tarfile.open("out/shard-00000.tar") as ours,
        tarfile.open("theirs.tar", "w", format=tarfile.USTAR_FORMAT) as theirs,
    ):
        for member in ours:
            fresh = tarfile.TarInfo(member.name)
            fresh.size = member.size
            theirs.addfile(fresh, ours.extractfile(member))
    assert Path("theirs.tar").read_bytes() == Path("out/shard-00000.tar").read_bytes()


def test_statistics_merge_over_shards(made):
    values = np.concatenate(made[0]).astype(np.float64)
    statistics = dataconv.open("out").statistics["x"]
    expected = {
        "min": values.min(),
        "max": values.max(),
        "mean": values.mean(),
        "std": values.std(),
    }
    assert {name: statistics[name] for name in expected} == pytest.approx(expected)
    assert manifest()["class_counts"] == {"0": 10, "1": 10, "2": 10}


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float16", "bfloat16", "float64"])
def test_dtypes_survive(to, dtype):
    write({"a.txt": "0,1\n1,1\n", "b.txt": "1,0\n0,0\n"})
    x = dataconv.open(dataconv.convert("src", to=to, dtype=dtype))[1][0]
    assert (x.dtype, x.tolist()) == (getattr(torch, dtype), [[1, 0], [0, 0]])


def test_changing_a_tensor_changes_no_later_read(made):
    data = dataconv.open("out")
    data[3][0].zero_()
    next(iter(torch.utils.data.DataLoader(data, 8)))[0].zero_()
    assert data[3][0].tolist() == made[0][3].tolist()
    assert cli("verify", "out").exit_code == 0


def test_a_pickled_dataset_is_small_and_notices_a_replacement(made, to):
    pickled = pickle.dumps(dataconv.open("out"))
    assert len(pickled) < 5000
    assert pickle.loads(pickled)[7][0].tolist() == made[0][7].tolist()
    dataconv.convert("src", "out", to=to, dtype="float64", overwrite=True)
    with pytest.raises(DataconvError, match="replaced"):
        pickle.loads(pickled)


@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_missing_or_cut_file_is_named_on_opening(made, damage):
    for file in manifest()["files"]:
        path = Path("out", file["path"])
        whole = path.read_bytes()
        path.unlink() if damage == "missing" else path.write_bytes(whole[:-1])
        with pytest.raises(DataconvError, match=f"{path.name} is {damage}"):
            dataconv.open("out")
        path.write_bytes(whole)


def test_verify_names_each_damaged_file(made):
    names = [manifest()["files"][n]["path"] for n in (0, -1)]
    for name in names:
        data = bytearray(Path("out", name).read_bytes())
        data[-1] ^= 1
        Path("out", name).write_bytes(data)
    result = cli("verify", "out")
    assert result.exit_code == 1
    assert all(name in result.stdout for name in names)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=3), "newer dataconv"),
        (lambda m: m["fields"]["x"].update(encoding="zstd"), "zstd"),
        (lambda m: m.update(classes=["a", "b", "c"]), "checksum"),
        (lambda m: m.update(count=10**15), "count"),
        (lambda m: m["files"][0].update(path="../x.npy"), "no file name"),
        (lambda m: m.pop("files"), "missing"),
    ],
)
def test_a_wrong_manifest_is_refused(edit, message):
    tab_folder()
    dataconv.convert("src", "out")
    edit(entries := manifest())
    Path("out/manifest.json").write_text(json.dumps(entries))
    with pytest.raises(DataconvError, match=message):
        dataconv.open("out")


def test_unknown_entries_are_ignored(made):
    entries = manifest() | {"colour": "blue"}
    entries["fields"]["x"]["unit"] = "volt"
    Path("out/manifest.json").write_text(json.dumps(entries, indent=4))
    assert read_all("out")[1] == made[1]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_files_follow_the_umask(made):
    Path("plain").touch()
    assert {path.stat().st_mode for path in Path("out").iterdir()} == {os.stat("plain").st_mode}


def test_a_moved_dataset_opens(made):
    shutil.move("out", "else where.ü")
    assert read_all("else where.ü")[1] == made[1]


def test_the_wrong_class_names_the_right_one():
    tab_folder()
    with pytest.raises(DataconvError, match="MemmapDataset"):
        dataconv.ShardDataset(dataconv.convert("src", to="memmap"))


@pytest.mark.parametrize("kind", ["dense", "ragged"])
def test_datasets_of_format_version_1_still_open(to, kind):
    path = RELEASED / "v1" / f"{kind}.{to}"
    second = [[5, 6], [7, 8]] if kind == "dense" else [[5, 6]]
    xs, keys = [[[1, 2], [3, 4.5]], second], ["cat/0.txt", "dög/1.txt"]
    assert read_all(path, "x", "y", "key") == [xs, [0, 1], keys]
    assert dataconv.open(path).classes == ["cat", "dög"]
    assert cli("verify", path).exit_code == 0


def test_images_of_format_version_1_still_open(to):
    path = RELEASED / "v1" / f"images.{to}"
    assert read_all(path) == [[[[[0, 3]], [[1, 4]], [[2, 5]]], [[[9], [9]]] * 3], [0, 1]]
    assert cli("verify", path).exit_code == 0
