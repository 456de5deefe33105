"""Where labels and splits come from, and what labels become."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import converted, noise, picture, read_all, said, write

import dataconv
from dataconv import DataconvError

ROWS = "5.5 2 3\n4 5 6\n"


def folder_of(*names):
    return write(dict.fromkeys(names, ROWS))


def labelled(*lines):
    return write({f"{n}.txt": f"{line}\n{ROWS}" for n, line in enumerate(lines)})


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["label 1", "label 0", "label 1"], [1, 0, 1]),
        (["Label: 1.0", "Label: -1.0", "Label: 3"], [1, -1, 3]),
        (["# class=4", "# class=5", "# class=4"], [4, 5, 4]),
        (["7", "8", "7"], [7, 8, 7]),
        (["digit 7", "digit 8", "digit 7"], [7, 8, 7]),
        (["label 1", "label 0.5", "label 2"], [1, 0.5, 2]),
        (["label 1 2", "label 3 4", "label 5 6"], [[1, 2], [3, 4], [5, 6]]),
        (["label big old dog", "label ant", "label big old dog"], [1, 0, 1]),
        (["walk", "run", "walk"], [1, 0, 1]),
    ],
)
def test_label_lines(lines, expected):
    assert converted(labelled(*lines))[1] == expected


def test_label_dtypes():
    assert dataconv.open(dataconv.convert(labelled("1", "3.0"), "a"))[0][1].dtype == torch.int64
    assert dataconv.open(dataconv.convert(labelled("1", "3.5"), "b"))[0][1].dtype == torch.float32
    with pytest.raises(DataconvError, match=r"1\.txt: expected y to fit uint8, found 300"):
        dataconv.convert(labelled("1", "300"), "c", label_dtype="uint8")


@pytest.mark.parametrize("twin", ["CAF\u00c9", "cafe\u0301", "\uff43af\u00e9"])
def test_classes_that_look_alike_are_pointed_out(twin):
    report = dataconv.convert([(np.ones(2), name) for name in ("caf\u00e9", twin)], "out")
    assert "are two classes" in said(report) and len(dataconv.open(report).classes) == 2


def test_reindexing_is_offered_and_keeps_the_names():
    source = labelled("label 10", "label -1", "label 3")
    assert "--reindex-labels" in said(dataconv.convert(source))
    assert converted(source, reindex_labels=True)[1] == [2, 0, 1]
    assert dataconv.open("out").classes == ["-1", "3", "10"]


def test_class_folders_are_numbered_in_natural_order():
    source = folder_of("all/c10/a.txt", "all/c2/deep/a.txt", "all/c2/b.txt")
    assert converted(source)[1] == [0, 0, 1]
    assert dataconv.open("out").classes == ["c2", "c10"]
    assert len(converted(source, label_from="none")) == 1


def test_classes_from_a_file_or_a_dataset():
    source = folder_of("cat/0.txt", "dog/0.txt")
    Path("order.txt").write_text("dog\nant\ncat\n")
    first = dataconv.convert(source, "first", classes="order.txt")
    assert read_all(first)[1] == converted(source, classes=first)[1] == [2, 0]
    Path("order.txt").write_text("dog\n")
    with pytest.raises(DataconvError, match="cat"):
        converted(source, classes="order.txt")


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["3_0", "3_1", "7_0", "7_1"], {}, [3, 3, 7, 7]),
        (["cat.1", "cat.2", "dog.1", "dog.2"], {}, [0, 0, 1, 1]),
        (["1_b", "2_a", "3_b", "4_a"], {}, [1, 0, 1, 0]),
        (["s1_walk_1", "s1_run_2", "s2_walk_3", "s2_run_4"], {}, [0, 1, 0, 1]),
        (["s1_scan_1", "s1_scan_2", "s2_scan_3", "s2_scan_4"], {}, None),
        (["cat1", "dog1"], {"label_from": "filename"}, [0, 1]),
        (["a_y5_x", "b_y2_x"], {"label_regex": r"_y(\d)"}, [5, 2]),
        (["sample_1", "sample_2", "sample_3", "sample_4"], {}, None),
    ],
)
def test_labels_in_file_names(names, options, expected):
    source = folder_of(*(f"{name}.txt" for name in names))
    assert converted(source, **options)[1:] == ([expected] if expected else [])


@pytest.mark.parametrize(
    "table",
    [
        "s_10.txt,4\ns_1.txt,5\ns_2.txt,6\n",
        "Class Label;File Name\r\n4;s_10\r\n5;s_1\r\n6;S_2\r\n",
        "file\tlabel\nC:\\data\\s_10.txt\t4\nC:\\data\\s_1.txt\t5\nC:\\data\\s_2.txt\t6\n",
        "Study 3\n\n#id, class\n10,4\n001,5\n2,6\n",
        ",name,age,target\n0,s_10.wav,31,4\n1,s_1.wav,32,5\n2,s_2.wav,33,6\n",
        "s_10.txt 4\ns_1.txt 5\ns_2.txt 6\ns_2.txt 6\n",
        "label\n5\n6\n4\n",
    ],
)
def test_label_files(table):
    write({"y.csv": table}, ".")
    source = folder_of("s_1.txt", "s_2.txt", "s_10.txt")
    assert converted(source, label_file="y.csv")[1] == [5, 6, 4]


@pytest.mark.parametrize("suffix", [".txt", ".npy", ".png"])
def test_label_picks_the_column_of_a_table_that_was_found(suffix):
    np.save(array := io.BytesIO(), np.ones((2, 3)))
    content = {".txt": ROWS, ".npy": array.getvalue(), ".png": picture(noise(4, 4), "PNG")}[suffix]
    source = write({f"{'ab'[n % 2]}/clip_{n}{suffix}": content for n in range(40)})
    with pytest.raises(DataconvError, match="--label"):
        converted(source, label="genre")
    rows = "".join(f"clip_{n}.wav,{n % 3},{n}.5\n" for n in range(40))
    write({"labels.csv" if suffix == ".txt" else "about.csv": "name,genre,length\n" + rows})
    expected = [n % 3 for start in (0, 1) for n in range(start, 40, 2)]
    assert converted(source, label="genre")[1] == expected


@pytest.mark.parametrize("name", ["annotations.csv", "targets.csv"])
def test_a_label_file_does_not_make_tables_of_the_samples(name):
    write({name: "file,kind\n" + "".join(f"clip{n}.txt,{n % 3}\n" for n in range(20))})
    x, y = converted(folder_of(*(f"clip{n}.txt" for n in range(20))))
    assert x == [[[5.5, 2, 3], [4, 5, 6]]] * 20 and y == [n % 3 for n in range(20)]


def test_an_array_of_labels():
    np.save("y.npy", [[0.5, 1], [2, 3]])
    assert converted(folder_of("2.txt", "10.txt"), label_file="y.npy")[1] == [[0.5, 1], [2, 3]]
    with pytest.raises(DataconvError, match="each of 3 files, found 2"):
        converted(folder_of("3.txt"), label_file="y.npy")


def test_paths_tell_files_of_one_name_apart():
    source = folder_of("a/007.txt", "b/007.txt", "b/7.txt")
    write({"y.csv": "/x/b/007,1\n/x/a/007,2\n/x/b/7,3\n"}, ".")
    assert converted(source, label_file="y.csv")[1] == [2, 1, 3]


@pytest.mark.parametrize(
    ("names", "table", "message"),
    [
        (["a/1.txt", "b/1.txt"], "1.txt,5\n", "fits both"),
        (["1.txt", "2.txt"], "1.txt,5\n2.txt,5\n1.txt,6\n", "line 3: .* another label in line 1"),
        (["1.txt", "2.txt"], "1,2\n2,1\n", "all fit the file names"),
        (["1.txt", "2.txt"], "1.txt,5,6\n2.txt,7,8\n", "--label"),
        (["1.txt", "2.txt"], "1.txt,5\n3.txt,7\n", r"2\.txt: it has no label"),
        (["1.txt", "2.txt"], "a,x\nb,y\n", "expected a column that names files"),
    ],
)
def test_an_unclear_label_file_stops_the_run(names, table, message):
    write({"y.csv": table}, ".")
    with pytest.raises(DataconvError, match=message):
        dataconv.convert(folder_of(*names), label_file="y.csv")


def test_listed_files_that_are_missing_are_reported():
    write({"y.csv": "name,label\n1.txt,0\ngone.txt,1\n2.txt,1\n"}, ".")
    report = dataconv.convert(folder_of("1.txt", "2.txt"), label_file="y.csv")
    assert "1 file missing from the source: gone.txt" in said(report)


def test_splits_share_class_numbers_and_may_lack_labels():
    source = folder_of("Training/a/0.txt", "Training/b/0.txt", "valid/b/0.txt", "testing/0.txt")
    report = dataconv.convert(source, "out")
    assert list(report.splits) == ["train", "valid", "test"]
    assert read_all("out/valid", "y", "key") == [[1], ["valid/b/0.txt"]]
    assert dataconv.open("out/test").fields == ("x",)
    with pytest.raises(DataconvError, match="train, valid, test"):
        dataconv.open("out")


def test_named_splits_agree_on_the_label_dtype():
    write({"a/0.txt": f"label 1\n{ROWS}", "b/0.txt": f"label 1.5\n{ROWS}"})
    dataconv.convert(["train=src/a", "holdout=src/b"], "out")
    assert dataconv.open("out/train")[0][1].dtype == torch.float32
    assert read_all("out/holdout", "key") == [["0.txt"]]


@pytest.mark.parametrize("below", ["", "train/", "test/"])
def test_a_class_may_be_called_train(below):
    folder_of(f"{below}bus/0.txt", f"{below}train/0.txt")
    assert converted("src")[1] == [0, 1]


def test_a_class_called_train_inside_the_train_split():
    folder_of("train/bus/0.txt", "train/train/0.txt", "test/bus/0.txt", "test/train/0.txt")
    report = dataconv.convert("src")
    assert [read_all(path)[1] for path in report.splits.values()] == [[0, 1], [0, 1]]


@pytest.mark.parametrize("pattern", ["{c}/{s}/0.txt", "{c}/{s}_0.txt", "{s}/{s}/{c}/0.txt"])
def test_splits_never_merge(pattern):
    folder_of(*(pattern.format(c=c, s=s) for c in "ab" for s in ("train", "test")))
    report = dataconv.convert("src")
    assert [read_all(path)[1] for path in report.splits.values()] == [[0, 1], [0, 1]]


def test_a_folder_beside_splits_stops_the_run():
    with pytest.raises(DataconvError, match="splits, but not extra"):
        dataconv.convert(folder_of("train/0.txt", "test/0.txt", "extra/0.txt"))


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("jack\n2\n3\n2\n3\njack\n", ["2", "3", "jack"]),
        ("bird\ncat\ncat\ndog\ndog\ncat\n", ["bird", "cat", "dog"]),
        ("Category\na\nb\nc\nd\ne\nf\n", list("abcdef")),
        ("".join(f'{n}.txt,"a\nb{n % 2}"\n' for n in range(6)), ["a\nb0", "a\nb1"]),
    ],
)
def test_a_label_file_loses_no_name_and_gains_none(text, classes):
    write({"y.csv": text}, ".")
    report = dataconv.convert(folder_of(*(f"{n}.txt" for n in range(6))), label_file="y.csv")
    assert dataconv.open(report).classes == classes


@pytest.mark.parametrize(
    "text",
    [
        "[0, 1]",
        "[\n  0,\n  1\n]\n",
        '{"label":"cat"}\n{"label":"dog"}\n',
    ],
)
def test_a_label_file_of_json_without_file_names_is_called_that(text):
    Path("answers").write_text(text)
    with pytest.raises(DataconvError, match=r"answers: .*found JSON.*--label-file"):
        dataconv.convert(folder_of("0.txt", "1.txt"), label_file="answers")


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "1.txt": "cat",\n  "0.txt": "dog"\n}\n',
        '{"file": "1.txt", "label": 0}\n{"file": "0.txt", "label": 1}\n',
        '[{"file": "1.txt", "label": false}, {"file": "0.txt", "label": true}]',
        '{"labels": [["1.txt", 0], ["0.txt", 1]]}',
    ],
)
def test_a_label_file_of_json_names_the_files(text):
    Path("answers").write_text(text)
    assert converted(folder_of("0.txt", "1.txt"), label_file="answers")[1] == [1, 0]


def test_names_in_brackets_are_labels():
    Path("answers").write_text("[1]\n[0]\n")
    assert converted(folder_of("0.txt", "1.txt"), label_file="answers")[1] == [1, 0]
