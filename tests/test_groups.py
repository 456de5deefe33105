"""--group-by: the rows of one value are one sequence."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli, converted, read_all, said, snapshot

import dataconv
from dataconv import DataconvError
from dataconv.readers.delimited import blocks

LENGTHS = [3, 1, 400, 2, 50, 7]


def runs(first=0):
    unit = np.repeat(first + np.arange(len(LENGTHS)), LENGTHS)
    step = np.arange(len(unit))
    modes = np.array(["idle", "busy"])[step % 2]
    return pd.DataFrame(
        {"unit": unit, "a": step / 2, "mode": modes, "label": unit % 2, "left": -step}
    )


def expected(frame):
    numbers = frame.assign(mode=(frame["mode"] == "idle") * 1)
    return [
        own[["a", "mode"]].to_numpy().tolist() for _, own in numbers.groupby("unit", sort=False)
    ]


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "xlsx", "frame"])
def test_every_kind_of_table(kind, to):
    frame, source = runs(), f"t.{kind}"
    savers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    if kind in savers:
        savers[kind](source, index=False)
    elif kind == "jsonl":
        frame.to_json(source, orient="records", lines=True)
    x, y, keys = converted(
        frame if kind == "frame" else source, "x", "y", "key", group_by="unit", drop="left", to=to
    )
    assert (x, y, keys) == (expected(frame), [0, 1] * 3, list("012345"))
    data = dataconv.open("out")
    assert (data.schema["x"].columns, data.field("unit")) == (["a", "mode"], keys)


@pytest.mark.parametrize("size", [60, 1000])
def test_groups_run_through_many_parts(monkeypatch, size):
    runs().to_csv("t.csv", index=False)
    monkeypatch.setattr(blocks, "_BLOCK", size)
    x, y = converted("t.csv", group_by="unit", label="left", drop="label", workers=1)
    assert x == expected(runs())
    assert y == [own.tolist() for _, own in runs().groupby("unit")["left"]]


def test_rows_that_lie_apart_are_joined_with_a_notice():
    frame = runs().sample(frac=1, random_state=0).reset_index(drop=True)
    report = dataconv.convert(frame, "out", group_by="unit", drop="left")
    assert "lie apart" in said(report) and read_all("out")[0] == expected(frame)


def test_names_that_change_are_a_class_for_each_row():
    x, y = converted(runs(), group_by="unit,label", label="mode", features="a")
    data = dataconv.open("out")
    assert (x[0], y[0], data.classes) == ([[0], [0.5], [1]], [1, 0, 1], ["busy", "idle"])
    assert data.field("key")[1] == "1/1"


def test_splits_share_their_numbers_and_keep_their_own_groups():
    frame = runs().drop(columns="left")
    frame.to_csv("train.csv", index=False)
    frame[frame["mode"] == "idle"].drop(columns="label").to_csv("test.csv", index=False)
    dataconv.convert(
        {"train": "train.csv", "test": "test.csv"}, "out", group_by="unit", label="label"
    )
    assert read_all("out/train")[0] == expected(frame)
    assert read_all("out/test") == [expected(frame[frame["mode"] == "idle"])]


def test_appending_repeating_and_a_dry_run():
    runs().to_csv("a.csv", index=False)
    runs(10).assign(mode="idle").to_csv("b.csv", index=False)
    command = "convert", "a.csv", "-o", "out", "--group-by", "unit", "--drop", "left"
    assert "would hold 6 samples" in cli(*command, "--dry-run").stdout
    printed = cli(*command).stdout
    exec(printed[printed.index("# Paste") :], {})
    before = snapshot("out")
    assert "up to date" in cli(*command).stdout and snapshot("out") == before
    dataconv.convert("b.csv", "out", append=True)
    assert read_all("out")[0] == expected(runs()) + expected(runs(10).assign(mode="idle"))


def test_what_can_not_be_grouped():
    frame = runs().astype({"unit": object})
    frame.loc[4, "unit"] = None
    frame.to_csv("t.csv", index=False)
    with pytest.raises(DataconvError, match="line 6: expected a value in column unit"):
        converted("t.csv", group_by="unit")
    with pytest.raises(DataconvError, match="note:category=COLUMN"):
        converted(runs(), group_by="unit", field="note:text=mode")
    with pytest.raises(DataconvError, match="has no 'engine'"):
        converted(runs(), group_by="engine")
