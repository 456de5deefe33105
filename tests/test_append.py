import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, converted, noise, picture, read_all, said, snapshot, write

import dataconv
from dataconv import DataconvError, Loader
from dataconv.converter import shuffle


@pytest.fixture(params=["shards", "webdataset"])
def to(request):
    return request.param


def samples(folder, *names):
    return write({name: f"{ord(name[0])} {name[-5]}\n7 7\n" for name in names}, folder)


def test_new_samples_follow_and_class_numbers_never_move(to):
    samples("src", "dog/1.txt", "eel/2.txt")
    dataconv.convert("src", "out", to=to)
    reader, before = dataconv.open("out"), snapshot("out")
    samples("more", "ant/3.txt", "dog/4.txt")
    assert "Appended 2 samples" in cli("convert", "more", "-o", "out", "--append").stdout
    dataconv.convert(samples("one", "eel/5.txt"), "out", append=True)
    data = dataconv.open("out")
    assert data.classes == ["dog", "eel", "ant"] and read_all("out", "y") == [[0, 1, 2, 0, 1]]
    assert all(snapshot("out")[name] == before[name] for name in before if "shard" in name)
    x = np.array(read_all("out")[0])
    assert (data.statistics["x"]["mean"], data.statistics["x"]["std"]) == pytest.approx(
        (x.mean(), x.std())
    )
    assert len(reader) == 2 and len(list(Loader(reader, memory=20))) == 2
    assert cli("verify", "out").exit_code == 0


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_file_that_is_in_already_is_not_added_twice(to, shuffle):
    dataconv.convert(samples("src", "a/1.txt", "b/2.txt"), "out", to=to, shuffle=shuffle)
    before = snapshot("out")
    assert "has already" in said(dataconv.convert("src", "out", append=True))
    assert snapshot("out") == before
    write({"a/1.txt": "5 5\n5 5\n", "b/3.txt": Path("src/b/2.txt").read_text()})
    assert "other values" in said(dataconv.convert("src", "out", append=True))
    dataconv.convert("src", "out", append=True)
    assert sorted(*read_all("out", "key")) == ["a/1.txt", "a/1.txt", "b/2.txt", "b/3.txt"]


def test_a_grown_table_adds_its_new_rows_and_another_table_all_of_its():
    start = "v,colour,label\n1,red,a\n2,tan,b\n"
    dataconv.convert(write({"t.csv": start}), "out")
    dataconv.convert(write({"t.csv": start + "3,blue,a\n"}), "out", append=True)
    dataconv.convert(write({"t.csv": start.replace("2,", "9,")}), "out", append=True)
    assert read_all("out")[0] == [[1, 0], [2, 1], [3, 2], [1, 0], [9, 1]]


def test_splits_share_their_class_numbers():
    samples("src", "train/a/1.txt", "train/b/2.txt", "test/a/3.txt")
    dataconv.convert("src", "out")
    dataconv.convert(samples("z", "z/1.txt"), "out/train", append=True)
    dataconv.convert(samples("c", "c/1.txt"), "out/test", append=True)
    dataconv.convert({"val": samples("v", "c/1.txt", "z/1.txt")}, "out", append=True)
    assert [read_all(f"out/{s}", "y")[0] for s in ("train", "test", "val")] == [
        [0, 1, 2],
        [0, 3],
        [3, 2],
    ]
    assert dataconv.open("out/train").classes == ["a", "b", "z", "c"]
    with pytest.raises(DataconvError, match="one split at a time"):
        dataconv.convert("c", "out", append=True)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ([(np.ones(2), 0)], "--dtype float32"),
        ([(np.ones(3, "f4"), 0)], r"shape \(2,\)"),
        ([(np.ones(2, "f4"), "cat")], "numbers as labels"),
        ([(np.ones(2, "f4"), 0.5)], "int64"),
        ([np.ones(2, "f4")], "the fields x, y"),
    ],
)
def test_samples_that_do_not_fit_are_refused(new, message):
    before = snapshot(dataconv.convert([(np.zeros(2, "f4"), 1)], "out").path)
    with pytest.raises(DataconvError, match=message):
        dataconv.convert(new, "out", append=True)
    assert snapshot("out") == before


def test_images_are_stored_as_those_before(to):
    write({f"{n}.png": picture(noise(140, 140 + n), "PNG") for n in range(2)})
    dataconv.convert("src", "out", to=to)
    dataconv.convert(write({"g.png": picture(noise(8, 8, 1), "PNG")}, "gray"), "gray.shards")
    with pytest.raises(DataconvError, match="--mode gray"):
        dataconv.convert("src", "gray.shards", append=True, resize=(8, 8))
    dataconv.convert(write({"g.png": picture(noise(140, 9, 1), "PNG")}, "thin"), "out", append=True)
    assert torch.equal(dataconv.open("out")[2][0][2], torch.tensor(noise(140, 9, 1)[..., 0]))


def test_bad_samples_are_listed_once():
    dataconv.convert(
        write({"1.txt": "1 2\n3 4", "2.txt": "5 6\n7 8", "3.txt": ""}), "out", skip_bad=True
    )
    write({"4.txt": ""})
    assert dataconv.convert("src", "out", append=True, skip_bad=True).skipped == 2
    lines = Path("out/skipped.jsonl").read_text().splitlines()
    assert [json.loads(line)["file"] for line in lines] == ["3.txt", "4.txt"]


def test_a_memmap_says_how_to_convert():
    dataconv.convert(np.ones((3, 2)), "out", to="memmap")
    with pytest.raises(DataconvError, match="--to shards"):
        dataconv.convert(np.ones((3, 2)), "out", append=True)


@pytest.mark.parametrize("to", ["shards", "memmap", "webdataset"])
def test_shuffling_keeps_samples_whole_and_depends_on_the_seed_alone(to):
    source = [(np.full(1 + n % 3, n), f"c{n}") for n in range(200)]
    x, y, keys = converted(source, "x", "y", "key", shuffle=True, to=to)
    assert [row[0] for row in x] == y == list(map(int, keys)) != sorted(y) == list(range(200))
    assert snapshot(dataconv.convert(source, "same", shuffle=True, to=to, workers=1)) == snapshot(
        "out"
    )
    assert converted(source, "y", shuffle=True, seed=1) != [y]


def test_a_shuffle_in_many_piles_is_uniform(monkeypatch):
    monkeypatch.setattr(shuffle, "PILE_BYTES", 20_000)
    monkeypatch.setattr(shuffle, "_MOST_PILES", 3)
    monkeypatch.setattr(shuffle, "_PILES_IN_SEVERAL_ROUNDS", 3)
    for n, rows in enumerate(np.arange(10_000).reshape(40, -1, 1)):
        np.save(write({}, ".") / f"part{n}.npy", rows)
    (x,) = converted(list(Path().glob("part*")), shuffle=True, workers=1)
    order = np.ravel(x)
    assert sorted(order) == list(range(10_000))
    for one, other in ((order, np.arange(10_000)), (order[1:], order[:-1])):
        counts = np.histogram2d(one, other, 10)[0]
        assert ((counts - 100) ** 2 / 100).sum() < 130  # chi-squared with 81 degrees of freedom
