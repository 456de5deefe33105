"""No ordinary command loses data that is in the output, or mixes versions of a source."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, noise, picture, read_all, said, snapshot, write
from PIL import Image

import dataconv
from dataconv import DataconvError
from dataconv.converter.workspace import LocalWorkspace
from dataconv.manifest import read_manifest


def folder(root, classes="ab", first=0):
    files = {f"{c}/{c}{k}.txt": f"{ord(c)}.5 {k}.25\n" for c in classes for k in (first, first + 1)}
    return write(files, root)


def table(name, columns="f,g,p,q", start=0):
    cells = {"f": "{0}.5", "g": "{0}.25", "p": "{1}", "q": "{2}", "id": "{0}", "town": "t{1}"}
    row = ",".join(cells[column] for column in columns.split(","))
    rows = [row.format(n, n % 2, n % 3) for n in range(start, start + 12)]
    return write({name: "\n".join([columns, *rows])}, ".") / name


def as_released(dataset):
    """Take out of a manifest what the first release didn't write."""
    manifest = replace(read_manifest(Path(dataset)), provenance=None)
    Path(dataset, "manifest.json").write_bytes(manifest.to_bytes())


@pytest.mark.parametrize("names", [["cats", "dogs"], ["cats"], ["train", "test"]])
@pytest.mark.parametrize("flags", [{}, {"overwrite": True}, {"append": True}])
def test_datasets_that_were_converted_separately_are_never_replaced_together(names, flags):
    for name in names:
        dataconv.convert(folder("src"), f"data/{name}")
    before = snapshot("data")
    with pytest.raises(DataconvError, match=f"separately .*{names[0]}|one split at a time") as stop:
        dataconv.convert(folder("new", first=5), "data", **flags)
    assert "Replace it" not in str(stop.value) and snapshot("data") == before


@pytest.mark.parametrize("released", [False, True])
def test_the_splits_of_one_conversion_are_replaced_together(released):
    dataconv.convert({"train": folder("a"), "day2": folder("b")}, "out")
    dataconv.convert(folder("c", first=3), "other")
    for name in ("out/train", "out/day2", "other") if released else ():
        as_released(name)
    os.rename("other", "out/other")
    with pytest.raises(DataconvError, match="separately"):
        dataconv.convert("c", "out", overwrite=True)
    os.rename("out/other", "other")
    dataconv.convert("c", "out/train", overwrite=True)
    assert dataconv.convert("c", "out", overwrite=True).count == 4


def test_splits_of_the_first_release_are_known_by_their_recipe_and_not_by_their_names():
    dataconv.convert({"seen": folder("a", "abc"), "unseen": folder("b", "abc", 2)}, "out")
    dataconv.convert("a", "data/mnist_train")
    for name in ("out/seen", "out/unseen", "data/mnist_train"):
        as_released(name)
    assert dataconv.convert({"seen": "b", "unseen": "a"}, "out", append=True).count == 24
    dataconv.convert(folder("c", "bc"), "out/unseen", overwrite=True)
    assert read_all("out/unseen", "y") == [[1, 1, 2, 2]]
    with pytest.raises(DataconvError, match="separately"):
        dataconv.convert("c", "data", overwrite=True)


def test_an_append_never_takes_its_labels_by_another_rule():
    write({f"{n}_{name}_x.txt": f"{n} 2\n3 4\n" for n, name in enumerate(["cat", "dog"])})
    dataconv.convert("src", "out", label_regex="_(cat|dog)_")
    with pytest.raises(DataconvError, match="its path to match"):
        dataconv.convert(folder("t"), "out", append=True)
    with pytest.raises(DataconvError, match="like the old, found --label-from folder"):
        dataconv.convert("t", "out", append=True, label_from="folder")


def test_splits_that_were_converted_separately_may_get_successors():
    for split in ("train", "test"):
        dataconv.convert(folder("src"), f"out/{split}")
    report = dataconv.convert({"train": "src", "test": folder("t", first=4)}, "out", overwrite=True)
    assert list(report.splits) == ["train", "test"]


def test_a_split_that_is_written_again_keeps_the_numbers_of_the_others():
    dataconv.convert({"train": folder("s", "abc"), "test": folder("t", "abc", 3)}, "out")
    dataconv.convert(folder("u", "cd"), "out/test", overwrite=True)
    assert dataconv.open("out/test").classes == ["a", "b", "c", "d"]
    assert read_all("out/test", "y") == [[2, 2, 3, 3]]
    assert dataconv.convert("u", "out/test").count == 4
    dataconv.convert(folder("v", "e"), "out/train", append=True)
    assert read_all("out/train", "y")[0][-1] == 4


def test_a_table_that_is_written_again_keeps_the_numbers_of_its_names():
    write(
        {"train.csv": "v,town,label\n1,Bern,a\n2,Oslo,b\n", "test.csv": "v,town,label\n3,Bern,a\n"}
    )
    dataconv.convert("src", "out")
    dataconv.convert(
        write({"t.csv": "v,town,label\n4,Oslo,b\n5,Ayr,b\n"}, "t"), "out/test", overwrite=True
    )
    assert read_all("out/test") == [[[4, 1], [5, 2]], [1, 1]]


def test_splits_that_number_their_classes_differently_are_pointed_out_and_not_joined():
    dataconv.convert(folder("s", "abc"), "out/train")
    assert "--classes out" in said(dataconv.convert(folder("t", "ac"), "out/test"))
    with pytest.raises(DataconvError, match="unlike another split"):
        dataconv.convert({"train": "t", "test": "t"}, "out", append=True)


def test_a_split_waits_for_a_conversion_into_the_folder_above():
    dataconv.convert({"train": folder("s"), "test": "s"}, "out")
    reports = []
    more = folder("t", "c")
    with LocalWorkspace(Path("out")).locked():
        append = threading.Thread(
            target=lambda: reports.append(dataconv.convert(more, "out/train", append=True))
        )
        append.start()
        append.join(1)
        assert len(dataconv.open("out/train")) == 4
    append.join()
    assert "Waiting" in said(reports[0]) and len(dataconv.open("out/train")) == 6
    assert not Path("out.partial").exists()


def test_an_append_uses_the_options_that_made_the_dataset():
    dataconv.convert(table("a.csv", "id,f,p,q"), "out", label="p", drop="id,q", dtype="float16")
    report = dataconv.convert(table("b.csv", "id,f,p,q", 12), "out", append=True)
    assert "using --drop id,q --label p --dtype float16" in said(report)
    assert read_all("out") == [[[n + 0.5] for n in range(24)], [0, 1] * 12]


def test_appended_images_are_shaped_like_the_old():
    for name, seed in (("s", 0), ("t", 1)):
        write({f"{c}/{c}.png": picture(noise(20, 30, seed=seed), "PNG") for c in "ab"}, name)
    dataconv.convert("s", "out", resize=12, crop=8)
    dataconv.convert("t", "alone", resize=12, crop=8)
    with pytest.raises(DataconvError, match="--resize 12 like the old, found --resize 9"):
        dataconv.convert("t", "out", append=True, resize=9)
    dataconv.convert("t", "out", append=True)
    assert read_all("out")[0][2:] == read_all("alone")[0]
    assert "has already" in said(dataconv.convert("alone", "out", append=True))


def test_stored_options_that_a_source_cannot_take_are_passed_over():
    dataconv.convert(table("a.csv", "id,f,g,p"), "out", drop="id")
    dataconv.convert(table("b.csv", "f,g,p", 12), "out", append=True)
    np.savez("c.npz", x=np.ones((2, 2), "f4"), y=[0, 1])
    assert dataconv.convert("c.npz", "out", append=True).count == 26


def test_a_flag_that_describes_the_files_may_differ():
    dataconv.convert(write({"t.csv": "9,9,9\n1.5,2,0\n2.5,3,1\n"}), "out", skip_rows=1, label=2)
    dataconv.convert(write({"t.csv": "3.5,4,0\n4.5,5,1\n"}), "out", append=True, skip_rows=0)
    assert [row[0] for row in read_all("out")[0]] == [1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize("first", ["p", 2])
def test_an_append_with_another_label_is_refused(first):
    dataconv.convert(table("a.csv"), "out", label=first, features="f,g")
    before = snapshot("out")
    with pytest.raises(DataconvError, match="--label p like the old, found --label q"):
        dataconv.convert(table("b.csv", start=12), "out", append=True, label="q", features="f,g")
    assert snapshot("out") == before
    assert dataconv.convert("b.csv", "out", append=True, label="P", features="0-1").count == 24


def test_an_append_with_another_class_order_is_refused():
    dataconv.convert(folder("s"), "out")
    write({"turned.txt": "b\na\n", "longer.txt": "a\nb\nc\nd\n"}, ".")
    with pytest.raises(DataconvError, match="class numbers never move"):
        dataconv.convert(folder("t", "d"), "out", append=True, classes="turned.txt")
    dataconv.convert("t", "out", append=True, classes="longer.txt")
    assert read_all("out", "y")[0][-1] == 3


PLUGIN = """
import os, numpy as np, dataconv
from helper import scale
class Reader(dataconv.FileReader):
    suffixes = (".bin",)
    def samples(self, file):
        value = file.read()[0]
        {}
        yield np.float32([scale(value)])
"""


@pytest.fixture
def plugin(monkeypatch):
    """Installs a plugin anew, as a user would who mends it between two runs."""

    def install(line="pass", helper="def scale(value): return value"):
        entry = "[dataconv.readers]\nbin = plugin:Reader\n"
        info = {
            "p-1.dist-info/METADATA": "Name: p\nVersion: 1\n",
            "p-1.dist-info/entry_points.txt": entry,
        }
        write({"plugin.py": PLUGIN.format(line), "helper.py": helper, **info}, "site")
        monkeypatch.syspath_prepend("site")
        forget()

    def forget():
        for name in ("plugin", "helper"):
            sys.modules.pop(name, None)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write({f"{n}.bin": bytes([n]) for n in range(12)})
    yield install
    forget()


def test_a_plugin_that_was_mended_reads_its_files_again(plugin):
    plugin(helper="def scale(value): return value / (value != 7)")
    with pytest.raises(DataconvError, match="ZeroDivisionError"):
        dataconv.convert("src", "out", workers=1)
    plugin()
    assert dataconv.convert("src", "out", workers=1).count == 12
    plugin("value += 1")
    with pytest.raises(DataconvError, match="not what this source"):
        dataconv.convert("src", "out", workers=1)


@pytest.mark.parametrize(
    "change",
    ["os.truncate('src/9.bin', 0)", "os.remove('src/9.bin')", "os.replace('new', 'src/2.bin')"],
)
def test_a_source_that_changes_in_mid_run_stops_it(plugin, change):
    Path("new").write_bytes(b"\x63")
    plugin(f"if value == 4: {change}")
    with pytest.raises(DataconvError, match=r"\.bin changed while it was being read"):
        dataconv.convert("src", "out", workers=1, skip_bad=True)
    assert not Path("out").exists() and not Path("out.partial").exists()


def test_a_preview_replaces_only_its_own_picture():
    dataconv.convert(folder("src"), "photos")
    Image.new("L", (2, 2)).save("photos.png")
    mine = Path("photos.png").read_bytes()
    for _ in range(2):
        assert "photos-2.png" in cli("preview", "photos").stdout
    assert Path("photos.png").read_bytes() == mine and not Path("photos-3.png").exists()


def test_the_manifest_has_the_options_but_no_path():
    write({"y.csv": "file,label\n1.txt,a\n2.txt,b\n"}, "elsewhere")
    source = write({"1.txt": "1 2\n3 4\n", "2.txt": "5 6\n7 8\n"})
    dataconv.convert(source, "out", label_file=Path("elsewhere/y.csv").resolve(), shape="4")
    assert json.loads(Path("out/manifest.json").read_text())["provenance"] == {
        "family": "",
        "reader": "text",
        "label": "label",
        "options": {"shape": [4]},
    }


def test_splits_that_an_overwrite_removes_are_named():
    dataconv.convert({"train": folder("a"), "test": folder("b", first=2)}, "out")
    assert "so test will go" in said(dataconv.convert({"train": "b"}, "out", overwrite=True))
    assert not Path("out/test").exists()


def test_a_split_that_is_overwritten_with_other_columns_is_pointed_out():
    dataconv.convert({"train": table("a.csv"), "test": table("b.csv")}, "out", label="p")
    report = dataconv.convert("b.csv", "out/test", label="q", overwrite=True)
    assert "f, g, p here, and the columns f, g, q in the other splits" in said(report)


@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX modes")
def test_no_file_is_private_or_comes_from_a_private_folder():
    """On Windows it would stay private."""
    script = """if True:
        import os, sys, numpy, dataconv
        def show(event, paths):
            if event == "os.rename":
                print(os.stat(os.path.dirname(paths[0])).st_mode & os.stat(paths[0]).st_mode & 0o44)
        sys.addaudithook(show)
        for to in ("shards", "memmap", "webdataset"):
            dataconv.convert(numpy.ones((2, 1)), to, to=to, workers=1)
    """
    modes = subprocess.check_output([sys.executable, "-c", script], umask=0o22).split()
    assert set(map(int, modes)) == {0o44}
