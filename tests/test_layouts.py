"""Folders as they are downloaded: read where they are plain, and asked about where they aren't."""

import shlex

import numpy as np
import pytest
from helpers import cli, noise, picture, read_all, said, write

import dataconv
from dataconv import DataconvError

PNG = picture(noise(4, 4), "PNG")
JPEG = picture(noise(8, 8), "JPEG")


def images(*paths, **others):
    files = {path: JPEG if path.endswith("jpg") else PNG for path in paths}
    return write(files | others)


def labels(path):
    return read_all(path, "y")[0]


def test_a_folder_that_holds_a_whole_split_is_no_class():
    train = [f"train/{c}/images/{c}_{n}.png" for c in ("n1", "n2") for n in range(2)]
    rest = [f"{split}/images/{split}_{n}.png" for split in ("val", "test") for n in range(3)]
    table = "".join(f"val_{n}.png\t{c}\t0\t{n}\n" for n, c in enumerate(["n2", "n1", "n2"]))
    report = dataconv.convert(images(*train, *rest, **{"val/notes.txt": table}), "out")
    assert dataconv.open("out/val").classes == ["n1", "n2"] and labels("out/val") == [1, 0, 1]
    assert len(dataconv.open("out/test")[0]) == 1 and "2 columns of" in said(report)


def test_a_split_with_one_class_of_its_own_keeps_it():
    dataconv.convert(images("train/good/a.png", "test/crack/b.png", "test/dent/c.png"), "out")
    assert dataconv.open("out/train").classes == ["crack", "dent", "good"]


def test_a_flat_split_whose_table_has_other_labels_stops_the_run():
    val = [f"val/v{n}.png" for n in range(3)]
    source = images("train/a/1.png", "train/b/2.png", *val, **{"val.csv": "v0,7\nv1,8\nv2,7\n"})
    with pytest.raises(DataconvError, match=r"an entry for each in val\.csv.*--exclude val\.csv"):
        dataconv.convert(source, "out")
    assert dataconv.convert(source, "out", exclude="val.csv").count == 5


@pytest.mark.parametrize("where", ["{}/_classes.csv", "{}.csv", "labels/{}_labels.csv"])
@pytest.mark.parametrize("flags", [{}, {"label": 2}, {"label_file": "TRAIN"}])
def test_each_split_has_its_own_table(where, flags):
    truth = {"train": "abab" * 4, "valid": "ba", "test": "bb"}
    tables = {
        where.format(split): "file,size,label\n"
        + "".join(f"{split[:2]}{n}.png,9,{label}\n" for n, label in enumerate(own))
        for split, own in truth.items()
    }
    paths = [f"{s}/{s[:2]}{n}.png" for s, own in truth.items() for n in range(len(own))]
    flags = {name: where.format("train") if v == "TRAIN" else v for name, v in flags.items()}
    dataconv.convert(images(*paths, **tables), "out", **flags)
    assert {s: "".join("ab"[y] for y in labels(f"out/{s}")) for s in truth} == truth


def test_tables_keep_to_their_splits_where_files_have_the_same_names():
    tables = {"train.csv": "id,label\n0,a\n1,b\n", "test.csv": "id,label\n0,b\n1,a\n"}
    paths = [f"{split}/{n}.png" for split in ("train", "test") for n in range(2)]
    dataconv.convert(images(*paths, **tables), "out")
    assert (labels("out/train"), labels("out/test")) == ([0, 1], [1, 0])


def test_the_test_table_of_a_competition_leaves_its_split_unlabelled():
    tables = {
        "train.csv": "id,age,target\na,50,0\nb,60,1\nc,70,1\n",
        "test.csv": "id,age\nd,50\ne,60\n",
        "sample_submission.csv": "id,target\nd,0\ne,0\n",
    }
    paths = [*(f"train/{name}.png" for name in "abc"), *(f"test/{name}.png" for name in "de")]
    report = dataconv.convert(images(*paths, **tables), "out")
    assert labels("out/train") == [0, 1, 1] and len(dataconv.open("out/test")[0]) == 1
    assert "sample_submission.csv, test.csv" in said(report)


def test_lists_of_paths_and_labels_give_the_splits():
    lists = {"train_list.txt": "d\\x\\1.png 1\nd\\y\\2.png 0\n", "val_list.txt": "d\\x\\3.png 1\n"}
    report = dataconv.convert(
        images("d/x/1.png", "d/y/2.png", "d/x/3.png", "d/y/4.png", **lists), "out"
    )
    assert (labels("out/train"), labels("out/val")) == ([1, 0], [1])
    assert "1 file in none of the lists: d/y/4.png" in said(report)
    assert dataconv.convert("src", "whole", label_from="folder").count == 4


NAMES = [f"shot{chr(97 + n)}" for n in range(10)]


@pytest.mark.parametrize(
    "beside",
    [
        {f"boxes/{name}.json": "{}" for name in NAMES},
        {f"{name}.xml": "<PcGts/>" for name in NAMES},
        {"all.json": str([{"file_name": f"{name}.png"} for name in NAMES])},
        {"truth.txt": "1\n0\n" * 5},
        {"imagelabels.mat": b"MATLAB"},
    ],
)
def test_samples_without_labels_stop_at_an_entry_for_each(beside):
    source = images(*(f"{name}.png" for name in NAMES), **beside)
    with pytest.raises(DataconvError, match="--label-from none"):
        dataconv.convert(source, "out", reader="images")
    assert dataconv.convert(source, "out", reader="images", label_from="none").count == 10


@pytest.mark.parametrize("name", ["files.txt", "md5sums.txt"])
def test_a_list_of_names_alone_is_no_labels(name):
    listed = "".join(f"{'9f  ' * ('md5' in name)}{own}.png\n" for own in NAMES)
    report = dataconv.convert(images(*(f"{own}.png" for own in NAMES), **{name: listed}), "out")
    assert len(dataconv.open("out")[0]) == 1 and f"unlike the samples: {name}" in said(report)


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ([f"{s}/{c}" for s in (81, 82, 83) for c in (0, 1)], ["0", "1"]),
        ([f"{s}/{c}/raw" for s in ("ann", "bob") for c in ("sit", "walk")], ["sit", "walk"]),
        (["a/abbey", "a/alley", "b/barn/inside"], ["abbey", "alley", "barn/inside"]),
    ],
)
def test_two_levels_that_could_be_the_label_are_a_question(folders, classes):
    images(*(f"{folder}/{n}.png" for n, folder in enumerate(folders)))
    upper, lower, *_ = cli("convert", "src", "-o", "out").stderr.split("\n  ")[1:]
    assert cli("convert", "src", "-o", "out", *shlex.split(upper.split(": ")[1])).exit_code == 0
    assert dataconv.open("out").classes == sorted({folder.split("/")[0] for folder in folders})
    flags = [*shlex.split(lower.split(": ", 1)[1]), "--label-dtype", "str"]
    assert cli("convert", "src", "-o", "lower", *flags).exit_code == 0
    assert dataconv.open("lower").classes == classes


def test_subjects_under_classes_are_no_rivals_and_subjects_alone_get_a_notice():
    images(*(f"{c}/subject{n}/{c}.png" for c in ("sit", "walk") for n in (1, 2)))
    assert dataconv.open(dataconv.convert("src", "out")).classes == ["sit", "walk"]
    assert "look like subjects" in said(dataconv.convert("src/sit", "sit"))


@pytest.mark.parametrize(
    "patterns",
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("HR/{}.png", "LR/{}.png"),
        ("left/{}.jpg", "right/{}.png"),
        ("benign/{}.png", "benign/{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
    ],
)
def test_images_beside_their_partners_are_no_classes(patterns):
    with pytest.raises(DataconvError, match=r"(?s)(mask|copies).*--field '?x=.*--label-from"):
        dataconv.convert(images(*(p.format(name) for p in patterns for name in NAMES)), "out")


@pytest.mark.parametrize(
    "classes", [("Cat", "Dog"), ("with_mask", "without_mask"), ("cap", "mask", "wig")]
)
def test_the_same_numbers_in_every_class_get_a_notice(classes):
    report = dataconv.convert(images(*(f"{c}/{n}.png" for c in classes for n in range(3))), "out")
    assert report.count == 3 * len(classes) and "have the same file names" in said(report)


def test_folders_that_are_merged_into_one_split_are_named():
    splits = ("train", "test_easy", "test_hard")
    report = dataconv.convert(images(*(f"{s}/{c}/{c}.png" for s in splits for c in "ab")), "out")
    assert "test_easy, test_hard are merged into the split test" in said(report)


@pytest.mark.parametrize(("pattern", "differs"), [("{}.png", True), ("{:02}.png", False)])
def test_labels_in_order_get_a_notice_where_sorted_has_another(pattern, differs):
    np.save("y.npy", np.arange(12) % 2)
    report = dataconv.convert(images(*map(pattern.format, range(12))), "out", label_file="y.npy")
    assert ("sorted()" in said(report)) == differs


def test_repeated_rows_of_a_label_table_are_named():
    table = "file,label\na.png,x\nb.png,y\nb.png,y\n"
    report = dataconv.convert(images("a.png", "b.png", **{"labels.csv": table}), "out")
    assert report.count == 2 and "1 repeated row of" in said(report) and "line 4" in said(report)


def test_lists_that_say_something_else_leave_the_class_folders_alone():
    lists = {"train.csv": "file,by\na.png,ann\nc.png,ann\n", "test.csv": "file,by\nb.png,bob\n"}
    images("cat/a.png", "cat/b.png", "dog/c.png", **lists)
    report = dataconv.convert("src", "out")
    assert dataconv.open(report).classes == ["cat", "dog"] and "give --label by" in said(report)
    assert dataconv.convert("src", "asked", label="by").splits.keys() == {"train", "test"}
    write({name: text.replace(",by", ",species") for name, text in lists.items()})
    assert "don't follow the folders cat, dog" in said(dataconv.convert("src", "listed"))
    assert dataconv.convert("src", "out", append=True).count == 3


def test_one_table_of_labels_comes_before_the_splits_own_tables():
    tables = {"train.csv": "id,site\na,x\nb,y\n", "val.csv": "id,site\nc,x\nd,y\n"}
    tables["labels.csv"] = "id,label\na,1\nb,1\nc,0\nd,1\n"
    dataconv.convert(
        images("train/a.png", "train/b.png", "val/c.png", "val/d.png", **tables), "out"
    )
    assert (labels("out/train"), labels("out/val")) == ([1, 1], [0, 1])


@pytest.mark.parametrize(("cell", "expected"), [("", None), ("?", None), ("01", [0, 0])])
def test_a_later_splits_labels_are_read_like_the_first(cell, expected):
    tables = {"train.csv": "id,label\na,01\nb,x\n", "test.csv": f"id,label\nc,{cell}\nd,{cell}\n"}
    dataconv.convert(
        images("train/a.png", "train/b.png", "test/c.png", "test/d.png", **tables), "out"
    )
    assert read_all("out/test")[1:] == ([expected] if expected else [])


@pytest.mark.parametrize("in_names", [False, True])
def test_labels_that_are_spelled_apart_get_a_notice(in_names):
    codes = ["1", "01", "2"] * 2
    paths = [f"{code}_{n}.png" if in_names else f"{NAMES[n]}.png" for n, code in enumerate(codes)]
    table = "".join(f"{path},{code}\n" for path, code in zip(paths, codes, strict=True))
    source = images(*paths, **({} if in_names else {"labels.csv": table}))
    assert "'1' and '01' are read as one number" in said(dataconv.convert(source, "out"))


def test_folders_named_in_sentences_are_classes_however_few_their_files():
    names = [f"a photo of {name}" for name in "abcdefghijklmnopqrstuvwx"]
    report = dataconv.convert(images(*(f"{name}/{name}.png" for name in names)), "out")
    assert dataconv.open(report).classes == names


def test_lists_that_number_the_class_folders_keep_their_names():
    lists = {"train.txt": "dog/a.png 0\ncat/b.png 1\n", "test.txt": "cat/c.png 1\ndog/d.png 0\n"}
    dataconv.convert(images("dog/a.png", "cat/b.png", "cat/c.png", "dog/d.png", **lists), "out")
    assert dataconv.open("out/test").classes == ["dog", "cat"] and labels("out/test") == [1, 0]
    assert dataconv.convert("src", "named", label_dtype="str").count == 4


def test_pandas_row_counter_in_lists_is_no_label():
    lists = {"train.csv": ",file\n0,a.png\n1,c.png\n", "test.csv": ",file\n0,b.png\n1,d.png\n"}
    source = images("cat/a.png", "cat/b.png", "dog/c.png", "dog/d.png", **lists)
    assert labels(dataconv.convert(source, "out")) == [0, 0, 1, 1]


def test_pieces_of_a_download_beside_a_table_are_a_question():
    paths = [f"images_00{n % 2}/{name}.png" for n, name in enumerate(NAMES)]
    table = "".join(f"{name}.png,{'xyz'[n % 3]}\n" for n, name in enumerate(NAMES))
    with pytest.raises(DataconvError, match=r"--label-file \S*entries\.csv"):
        dataconv.convert(images(*paths, **{"entries.csv": table}), "out")
    report = dataconv.convert("src", "out", label_file="src/entries.csv")
    assert dataconv.open(report).classes == ["x", "y", "z"]


def test_a_file_of_the_rows_labels_is_no_sample():
    files = {"X_{}.txt": "1.5 2.5\n3.5 4.5\n" * 4, "y_{}.txt": "0\n1\n" * 4}
    files |= {f"signals/{axis}_{{}}.txt": files["X_{}.txt"] for axis in "abcdefghi"}
    write({f"{s}/{name.format(s)}": files[name] for s in ("train", "test") for name in files})
    with pytest.raises(DataconvError, match="looks like the labels") as stop:
        dataconv.convert("src", "out")
    flags = shlex.split(str(stop.value).split("Give ")[1].split(", or")[0])
    assert cli("convert", "src", "-o", "out", *flags).exit_code == 0
    assert labels("out/train") == [0, 1] * 4


def test_folders_within_the_classes_are_pointed_out():
    folders = ("cat/persian", "cat/manx", "dog/pug", "dog/collie")
    report = dataconv.convert(images(*(f"{f}/{n}.png" for n, f in enumerate(folders))), "out")
    assert labels(report) == [0, 0, 1, 1] and "have folders such as collie" in said(report)


def test_an_exclusion_that_matches_nothing_is_pointed_out():
    report = dataconv.convert(images("a/1.png", "b/2.png"), "out", exclude="c")
    assert report.count == 2 and "--exclude matches no file" in said(report)
    report = dataconv.convert(images(**{"README.md": "Hello"}), "again", exclude="*.md")
    assert "matches no file" not in said(report)


def test_a_class_may_be_named_like_a_missing_value():
    paths = ["train/None/a.png", "train/rock/b.png", "val/c.png", "val/d.png"]
    dataconv.convert(images(*paths, **{"val.csv": "id,label\nc,rock\nd,None\n"}), "out")
    assert labels("out/val") == [1, 0]


def test_numbered_images_with_two_kinds_of_masks_are_no_classes():
    paths = (f"{kind}/{n}.png" for kind in ("sat", "road_masks", "roof_masks") for n in range(3))
    with pytest.raises(DataconvError, match="images and their masks"):
        dataconv.convert(images(*paths), "out")
