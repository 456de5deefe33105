"""Labels keep their values, shape and dtype unless that is announced."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import Records, read_all, said, write
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch.utils.data import TensorDataset

import dataconv
from dataconv import DataconvError
from dataconv.cli.snippet import training_snippet
from dataconv.converter import chunks

N = 24
X = np.arange(3 * N, dtype=np.float32).reshape(N, 3) / 8
CLASSES = np.arange(N) % 3
FRACTIONS = np.float32(np.arange(N) / 4 + 0.125)
PRICES = 150_000 + 1750 * np.arange(N)


def convert(source, out="out", **options):
    return dataconv.convert(source, out, **{"overwrite": True, "workers": 1} | options)


def stored(path="out", name="y"):
    data = dataconv.open(path, fields=(name,))
    return np.stack([data[n][0].numpy() for n in range(len(data))])


def same(found, expected):
    return found.dtype == expected.dtype and np.array_equal(found, expected)


def notices(source, **options):
    return "\n".join(convert(source, **options).notices)


def labelled(labels):
    return [(X[n % N], label) for n, label in enumerate(labels)]


def as_source(kind, y):
    """A source and its options."""
    if kind == "parquet":
        pq.write_table(pa.table({"x": list(X), "y": list(y)}), "d.parquet")
        return "d.parquet", {}
    if kind == "pickle":
        Path("d.pkl").write_bytes(pickle.dumps(list(zip(X, y, strict=True))))
        return "d.pkl", {}
    if kind == "dataset":
        return TensorDataset(torch.tensor(X), torch.tensor(y)), {}
    if kind == "arrays":
        return (X, y), {}
    np.save("x.npy", X), np.save("t.npy", y)
    write({f"{n:03}.txt": "1.5 2\n3 4\n" for n in range(N)})
    return "src" if kind == "texts" else "x.npy", {"label_file": "t.npy"}


@pytest.mark.parametrize("kind", ["arrays", "dataset", "pickle", "parquet", "npy", "texts"])
@pytest.mark.parametrize(
    "y",
    [FRACTIONS[:, None], PRICES[:, None].astype("f4"), PRICES[:, None], np.c_[CLASSES, PRICES**2]],
    ids=["fractions", "float prices", "whole prices", "integer vectors"],
)
def test_typed_targets_stay_as_they_are(kind, y):
    source, options = as_source(kind, y)
    assert not notices(source, **options)
    assert same(stored(), y)


def test_a_column_of_classes_becomes_a_vector_unless_the_flag_is_given():
    y = CLASSES[:, None]
    assert "(B,). To keep them as they are, give --label-dtype float32" in notices((X, y))
    assert same(stored(), CLASSES)
    assert not notices((X, y), label_dtype="float32")
    assert same(stored(), y.astype("f4"))
    assert not convert("out", "again").notices and same(stored("again"), y.astype("f4"))


def test_the_label_column_of_a_table_or_matrix_is_a_vector():
    frame = pd.DataFrame({"a": X[:, 0], "target": FRACTIONS})
    frame.to_csv("t.csv", index=False), np.save("m.npy", frame.to_numpy())
    for source in (frame, "t.csv", "m.npy"):
        assert not notices(source, label=-1) and same(stored(), FRACTIONS)


def test_labels_in_text_have_no_dtype_to_keep():
    write({"t.csv": "a,p,q\n" + "".join(f"{n}.5,{n % 2}.0,{n}\n" for n in range(N))})
    assert "labels" not in notices("src", label="p", features="a") and stored().dtype == np.int64
    assert not notices("src", label="p,q") and stored().dtype == np.float32


@pytest.mark.parametrize("first_is_column", [False, True])
def test_appended_targets_take_the_shape_of_the_dataset(first_is_column):
    shapes = [FRACTIONS, FRACTIONS[:, None]][:: -1 if first_is_column else 1]
    convert((X, shapes[0]))
    assert "like those in the dataset" in notices((X + 1, shapes[1]), append=True, overwrite=False)
    assert same(stored(), np.concatenate([shapes[0]] * 2))


def test_integer_vectors_join_float_ones_with_a_notice():
    y = np.c_[CLASSES, CLASSES + 2**24]
    convert((X, y), label_dtype="float32")
    assert "rounds 16777217 to 16777216" in notices((X + 1, y), append=True, overwrite=False)


@pytest.mark.parametrize("shape", [(N,), (N, 2)])
def test_labels_past_int64_are_kept(shape):
    y = (np.arange(np.prod(shape), dtype="u8") % 3 * 2**62 + 1).reshape(shape)
    for source in ((X, y), labelled(y.tolist()), {"x": X, "y": y.tolist()}):
        convert(source)
        assert same(stored(), y)


@pytest.mark.parametrize(
    ("y", "words", "dtype"),
    [
        (1.6e9 + FRACTIONS.astype("f8"), "rounds", "float64"),
        (47 + np.arange(N) * 1e-6, "rounds", "float64"),
        ((CLASSES % 2).astype("f4"), "held as floats", "float32"),
        (np.where(np.arange(N) == 9, 0.5, CLASSES).astype("f4"), "sample 9 has 0.5", "float32"),
    ],
)
def test_a_change_names_the_flag_that_avoids_it(y, words, dtype):
    assert words in (text := notices((X, y))) and f"--label-dtype {dtype}" in text
    assert not notices((X, y), label_dtype=dtype) and same(stored(), y)


def test_floats_in_parquet_are_typed():
    pq.write_table(pa.table({"a": X[:, 0], "label": CLASSES * 1.0}), "t.parquet")
    assert "held as floats" in notices("t.parquet")


@pytest.mark.parametrize("y", [CLASSES.astype("u1"), CLASSES > 0, np.arange(N) / 7])
def test_an_ordinary_change_is_a_guess(y):
    report = convert((X, y))
    assert not report.notices and f"the {y.dtype} labels are stored as" in said(report)


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (FRACTIONS[:, None], "mse_loss"),
        (PRICES[:, None], "mse_loss"),
        (CLASSES[:, None], "cross_entropy"),
        (np.c_[CLASSES, CLASSES + 4], "cross_entropy"),
        (np.c_[CLASSES, CLASSES + 1] % 2, "binary_cross_entropy_with_logits"),
        (CLASSES.astype("u8") + 2**63, "mse_loss"),
    ],
)
@pytest.mark.filterwarnings("error:Using a target size")
def test_the_printed_python_trains(y, loss):
    report = convert((X, y))
    exec(code := training_snippet(report.path, report.manifests), names := {})
    assert f"functional.{loss}(" in code and names["model"].weight.grad.any()


def test_sentences_are_text_unless_classes_are_asked_for(to, monkeypatch):
    texts = [f"the {n}th bird sings" for n in range(N)]
    report = convert(labelled(texts), to=to)
    assert "stored as text" in said(report) and read_all("out", "y") == [texts]
    exec(training_snippet(report.path, report.manifests), {})
    assert read_all(convert("out", "again"), "y") == [texts]
    convert([(X[0], "more")], "again", append=True, overwrite=False)
    assert read_all("again", "y") == [[*texts, "more"]]
    assert dataconv.open(convert(labelled(texts), reindex_labels=True)).classes == texts
    assert not notices(labelled(["great white shark", "red fire engine"] * 6))
    monkeypatch.setattr(chunks, "MOST_CLASSES", 10)
    assert read_all(convert(labelled(texts)), "y") == [texts]
    with pytest.raises(DataconvError, match="at most"):
        convert(labelled([f"c{n}" for n in range(N)]))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["ant", "ant ", "bee"], "are two classes"),
        (["St. Paul", "st paul"], "are two classes"),
        (["rust", "scab", "rust scab", "healthy"], "lists of tags"),
        (["a", "A", "1.5", "15", "hot dog", "dog", "red fox", "red panda"], ""),
    ],
)
def test_odd_class_names(names, words):
    text = notices(labelled(names * 4))
    assert words in text and bool(text) == bool(words)


def test_splits_that_differ_by_a_last_dot_are_merged():
    train, test = labelled(["low", "high"] * 4), labelled(["high.", "low."] * 2)
    (text,) = convert({"train": train, "test": test}).notices
    assert "merged" in text and read_all("out/test", "y") == [[0, 1, 0, 1]]
    assert dataconv.open("out/test").classes == ["high", "low"]
    write({"both.txt": "high\nlow\nhigh.\nlow.\n"}, ".")
    assert "share no class" in notices({"train": train, "test": test}, classes="both.txt")
    assert read_all("out/test", "y") == [[2, 3, 2, 3]]
    convert(train, "one")
    assert "merged" in notices(test, out="one", append=True, overwrite=False)
    assert dataconv.open("one").classes == ["high", "low"]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("test", "words"),
    [
        ((X, np.full(N, -1)), "test is unlabelled"),
        ((X, CLASSES + 3), "share no class"),
        (X, "no labels in test"),
    ],
)
def test_a_split_unlike_the_others(test, words, dry_run):
    (text,) = convert({"train": (X, CLASSES), "test": test}, dry_run=dry_run).notices
    assert words in text and "--reindex-labels" not in text


def test_minus_one_may_be_a_class():
    text = notices({"train": (X, CLASSES - 1), "test": (X, np.full(N, -1))})
    assert "unlabelled" not in text and "--reindex-labels" in text


@pytest.mark.parametrize("ids", [range(N), range(900, 900 + N), [f"p{n}" for n in range(N)]])
def test_ids_as_labels(ids):
    (text,) = convert(labelled(ids)).notices
    assert "a class of its own" in text and "--label-from none" in text


def test_one_long_sample_is_named():
    lengths = [200_000 if n == 17 else 3 + n % 9 for n in range(300)]
    text = notices([(np.ones(length, "f4"), length % 2) for length in lengths])
    assert "Sample 17 has x of shape (200000,)" in text and "204.8 MB" in text


@pytest.mark.parametrize("options", [{"resize": 4}, {"crop": 6}])
def test_an_image_is_not_resized_without_a_mask_whose_channels_are_last(options):
    source = [{"x": np.ones((3, 8, 12), "u1"), "y": 0, "seg": np.ones((8, 12, 2), "u1")}] * 2
    with pytest.raises(DataconvError, match=r"Sample 0: seg has the shape.*--drop"):
        convert(source, **options)
    assert convert(source, drop="seg", **options).count == convert(source, resize=8).count == 2


def test_boxes_that_stay_behind_get_a_notice():
    source = [{"x": np.ones((3, 8, 12), "u1"), "y": 0, "bbox": np.ones((2, 4))}] * 2
    assert "not bbox" in notices(source, resize=4)


DTYPES = st.sampled_from("? u1 i2 i4 i8 u8 f2 f4 f8".split())
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])


@st.composite
def columns(draw, count):
    dtype = np.dtype(draw(DTYPES))
    small = st.integers(0, 1 if dtype.kind == "b" else 3)
    bounds = {"min_value": -6e4, "max_value": 6e4} if dtype.kind == "f" else {}
    elements = draw(st.sampled_from([small, arrays.from_dtype(dtype, **bounds)]))
    return draw(arrays.arrays(dtype, (count, *draw(SHAPES)), elements=elements))


def source_of(kind, members, gaps):
    """`gaps` are members that are None, or that only the last sample has."""
    if kind == "arrays":
        return members | dict.fromkeys(gaps)
    if kind == "npz":
        np.savez("d.npz", **members, **dict.fromkeys(gaps, 1))
        return "d.npz"
    records = [{name: own[n] for name, own in members.items()} for n in range(len(members["x"]))]
    records = [record | {name: None for name in gaps if name == "void"} for record in records]
    records[-1] |= dict.fromkeys(gaps, 1)
    if kind == "pickle":
        Path("d.pkl").write_bytes(pickle.dumps(records))
        return "d.pkl"
    return Records(records) if kind == "dataset" else iter(records)


@settings(max_examples=80)
@given(
    data=st.data(),
    kind=st.sampled_from(["arrays", "npz", "pickle", "dataset", "generator"]),
    extras=st.sets(st.sampled_from(["weight", "group"])),
    gaps=st.sets(st.sampled_from(["void", "late"])),
    drops=st.booleans(),
)
def test_whatever_goes_in_comes_out_or_is_named(data, kind, extras, gaps, drops):
    count = data.draw(st.integers(4, 14))
    members = {name: data.draw(columns(count)) for name in ("y", *sorted(extras))}
    members["x"] = X[:count]
    dropped = sorted(extras)[:drops]
    report = convert(source_of(kind, members, sorted(gaps)), drop=dropped or None)
    text = "\n".join(report.notices)
    assert all(name in text for name in (*gaps, *dropped))
    for name in members.keys() - {"y", *dropped}:
        assert same(stored(name=name), members[name])
    y, found = members["y"], stored()
    assert found.shape == y.shape or f"shape {y.shape[1:]}" in text
    assert found.dtype == y.dtype or f"stored as {found.dtype}" in said(report)
    if found.ravel().tolist() != y.ravel().tolist() and "rounds" not in text:
        assert y.dtype == np.float64 and np.array_equal(found, y.astype("f4"))
        assert np.abs(found - y).max() <= 1e-4 * np.ptp(y) or not np.ptp(y)


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "v,label\n" + "".join(f"{n}.5,{n % 2}.0\n" for n in range(8))},
        {f"{n}.txt": f"{n % 2}.0\n{n} 2\n3 4\n" for n in range(8)},
    ],
)
def test_whole_floats_in_text_become_integers_with_a_notice(files):
    assert "give --label-dtype float32" in notices(write(files))
    assert same(stored(), np.arange(8) % 2)
    assert not notices("src", label_dtype="float32") and stored().dtype == np.float32


def test_a_dataloaders_batch_is_a_list_of_fields_even_if_it_is_as_long_as_they_are():
    members = [torch.arange(8.0) + 0.125 * n for n in range(1, 5)]
    batches = torch.utils.data.DataLoader(TensorDataset(*members), batch_size=4)
    assert convert(batches, each="batch", features=0, label=3).count == 8
    assert same(stored(), members[3].numpy())


def test_a_colour_target_may_keep_its_size():
    sharp = np.arange(4 * 3 * 16 * 16, dtype=np.uint8).reshape(4, 3, 16, 16)
    assert "y keeps their old size" in notices((sharp, sharp), resize=8)
    assert np.array_equal(stored(), sharp)


def test_a_dataloaders_batch_of_strings_is_a_list_of_samples():
    texts = [f"text {n}" for n in range(6)]
    assert read_all(convert(torch.utils.data.DataLoader(texts, 2), each="batch")) == [texts]
