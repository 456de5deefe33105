import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from helpers import converted, read_all, tab_folder, write

import dataconv
from dataconv import DataconvError


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("with_top", [False, True])
def test_an_archive_gives_what_its_folder_gives(kind, with_top):
    tab_folder()
    expected = converted("src", "x", "y", "key")
    archive = shutil.make_archive("packed/data", kind, *((".", "src") if with_top else ("src",)))
    assert converted(archive, "x", "y", "key", workers=2) == expected
    assert os.listdir("packed") == [Path(archive).name] and not Path("out.partial").exists()


def test_an_archive_for_each_split():
    xs, _ = tab_folder()
    for split in ("train", "test"):
        shutil.make_archive(f"packed/{split}", "zip", "src")
    assert list(dataconv.convert("packed", "out").splits) == ["train", "test"]
    named = dataconv.convert({"a": "packed/train.zip", "b": "src"}, "named")
    assert read_all(named.splits["a"]) == read_all(named.splits["b"])
    assert read_all("out/test")[0] == [x.tolist() for x in xs]


def tar_of(members, path="a.tar"):
    with tarfile.open(path, "w") as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return Path(path)


def test_members_never_leave_the_archive():
    with pytest.raises(DataconvError, match="leads out"):
        converted(tar_of([("0.txt", b"1 2"), ("../1.txt", b"3 4")]))
    write({"secret.txt": "5 6\n7 8\n"}, ".")
    with tarfile.open(tar_of([(f"{n}.txt", b"1 2\n3 4\n") for n in range(2)]), "a") as tar:
        link = tarfile.TarInfo("2.txt")
        link.type, link.linkname = tarfile.SYMTYPE, os.path.abspath("secret.txt")
        tar.addfile(link)
    with pytest.raises(DataconvError, match=r"2\.txt: .*link"):
        converted("a.tar")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_an_error(kind):
    tab_folder()
    archive = Path(shutil.make_archive("data", kind, "src"))
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 1024 * 512])
    with pytest.raises(DataconvError, match="copy it again"):
        converted(archive)


def test_a_zip_bomb_is_refused_before_it_is_read():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("t.csv", "a,label\n1,0\n")
        archive.infolist()[0].file_size = 10**11
    with pytest.raises(DataconvError, match="500-fold"):
        converted("a.zip")


def npy(values):
    np.save(file := io.BytesIO(), np.array(values))
    return file.getvalue()


def test_tars_from_the_webdataset_library(to):
    for shard in range(2):
        with webdataset.TarWriter(f"s-{shard}.tar") as tar:
            for n in range(3 * shard, 3 * shard + 3):
                tar.write({"__key__": f"k{n}", "npy": np.array([n, 1]), "cls": n, "json": {"w": n}})
    x, y, weights, keys = converted(["s-0.tar", "s-1.tar"], "x", "y", "json_w", "key", to=to)
    assert x == [[n, 1] for n in range(6)] and y == weights == list(range(6))
    assert keys[3] == "s-1.tar:k3"


def test_members_out_of_order_give_whole_samples_or_an_error():
    arrays = [(f"{n}.npy", npy([n, n])) for n in range(100)]
    labels = [(f"{n}.json", json.dumps({"label": n}).encode()) for n in reversed(range(100))]
    assert converted(tar_of(arrays + labels)) == [[[n, n] for n in range(100)], list(range(100))]
    with pytest.raises(DataconvError, match=r"a\.tar:99: expected json\.label"):
        converted(tar_of(arrays + labels[1:]))
