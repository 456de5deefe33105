"""Statistics by column, and what Normalize and the printed Python make of them."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cli, opened, tab_folder, write

import dataconv
from dataconv import Loader
from dataconv.transforms import Compose, Normalize

RELEASED = Path(__file__).parent / "released/0.1.0/datasets"
SCALES = np.float32([1, 30, 1000])


def values(*shape, seed=0):
    return (np.random.default_rng(seed).normal(5, 1, (*shape, 3)) * SCALES).astype(np.float32)


def normalized(data, transform=None):
    return next(iter(Loader(data, 10_000, batch_transform=transform or Normalize())))[0].numpy()


def standard(x, axes, like=None):
    like = x if like is None else like
    return (x - like.mean(axes, keepdims=True)) / like.std(axes, keepdims=True)


def test_statistics_merge_over_shards_and_appends(to):
    x = values(3000)
    x[::7, 1] = np.nan
    dataconv.convert(x[:2000], "out", to=to, shard_size="100kB" if to == "webdataset" else "9kB")
    if to != "memmap":
        dataconv.convert(x[2000:], "out", to=to, append=True)
    data = dataconv.open("out")
    columns, x = data.statistics["x"]["columns"], x[: len(data)].astype(np.float64)
    assert columns["mean"] == pytest.approx(np.nanmean(x, 0))
    assert columns["std"] == pytest.approx(np.nanstd(x, 0))
    assert columns["count"] == np.isfinite(x).sum(0).tolist()


@pytest.mark.parametrize(
    ("x", "axes"),
    [
        (values(50), 0),
        (values(50, 3), (0, 1)),
        (values(50, 96), (0, 1)),
        (values(50, 96).swapaxes(1, 2), (0, 2)),
        (np.random.default_rng(0).random((50, 28, 28), np.float32) * np.arange(28), None),
        (np.random.default_rng(0).integers(0, 1 + np.arange(64), (50, 64)).astype("u1"), None),
    ],
    ids=["rows", "as many steps as columns", "steps", "channels first", "pictures", "pixels"],
)
def test_normalize_finds_the_axis(x, axes):
    expected = standard(x.astype(np.float64), axes)
    assert normalized(opened(x)) == pytest.approx(expected, abs=1e-4)
    assert dataconv.open("out", transform=Normalize())[7][0].numpy() == pytest.approx(
        expected[7], abs=1e-4
    )


def test_columns_are_found_after_a_transpose():
    x = values(20, 9)
    found = normalized(opened(x), Compose([lambda batch: batch.mT, Normalize()]))
    assert found == pytest.approx(standard(x, (0, 1)).swapaxes(1, 2), abs=1e-4)


@pytest.mark.parametrize("steps", [3, 96])
def test_given_figures_run_along_the_columns(steps):
    data = opened(np.zeros((8, steps, 3), "f4") + SCALES)
    assert not normalized(data, Normalize(SCALES, 1)).any()
    with pytest.raises(dataconv.DataconvError, match="for each channel or column"):
        normalized(data, Normalize([1, 2], [1, 1]))


def test_missing_values_categories_and_constants():
    frame = pd.DataFrame({"a": [1, None, 3, 5], "city": ["x", "y", None, "y"], "same": 0.1})
    frame.assign(label=[0, 1, 0, 1]).to_csv("t.csv", index=False)
    step = 2 / np.std([1, 3, 5])
    expected = [[-step, 0, 0], [0, 1, 0], [0, -1, 0], [step, 1, 0]]
    assert normalized(opened("t.csv")) == pytest.approx(np.array(expected), abs=1e-6)


def test_padding_stays():
    xs = [values(2 + n % 5, seed=n) for n in range(30)]
    found = normalized(opened([(x, 0) for x in xs], pad_value=-7))
    assert found[0, :2] == pytest.approx(standard(xs[0], 0, np.concatenate(xs)), abs=1e-4)
    assert (found[0, 2:] == -7).all()


def test_every_split_takes_the_figures_of_training():
    train, test = values(40), values(10, seed=1) * 2
    dataconv.convert(
        {"train": (train, np.arange(40) % 2), "test": (test, np.arange(10) % 2)}, "both"
    )
    shutil.move("both/test", "moved")
    assert normalized(dataconv.open("moved")) == pytest.approx(standard(test, 0, train), abs=1e-4)


@pytest.mark.parametrize("grows", [False, True])
def test_a_released_dataset_keeps_one_mean(grows):
    shutil.copytree(RELEASED / "walks.shards", "out")
    if grows:
        tab_folder(3)
        dataconv.convert("src", "out", append=True)
    data = dataconv.open("out")
    assert normalized(data) == pytest.approx(standard(data.field("x").numpy(), None), abs=1e-4)


def competition():
    rows = [f"{n},{n * 900 % 7000},{'' if n == 3 else n % 9},{'BO'[n % 2]}x" for n in range(40)]
    train = "".join(f"{row},{n * 3.5}\n" for n, row in enumerate(rows))
    return write(
        {
            "train.csv": "Id,area,rooms,city,price\n" + train,
            "test.csv": "Id,area,rooms,city\n"
            + "".join(f"{50 + n},5,2,{'AO'[n % 2]}x\n" for n in range(8)),
            "sample_submission.csv": "Id,price\n50,1\n51,1\n",
        }
    )


def test_a_test_split_has_the_same_numbers_and_no_label():
    fields = ["key=Id", "town:category=city"]
    report = dataconv.convert(competition(), "out", label="price", field=fields)
    assert "sample_submission.csv" in " ".join(report.notices)
    dataconv.convert("out/test", "alone", to="memmap")
    for path in ("out/test", "alone"):
        test = dataconv.open(path)
        assert (test.fields, test.classes, test.field("key")[0]) == (("x",), None, "50")
        assert test.schema["town"].categories == ["Ax", "Bx", "Ox"]
    assert dataconv.open("out/train").field("town")[:2].tolist() == [1, 2]


def test_the_printed_python_normalizes_by_column():
    printed = cli("convert", competition(), "--label", "price", "--drop", "Id").stdout
    exec(printed[printed.index("# Paste") :], names := {})
    assert math.isfinite(names["loss"].item())
    assert names["x"][:, 0].std() == pytest.approx(1, abs=0.05)
    assert set(torch.unique(names["x"][:, 2]).tolist()) == {1, 2}


@pytest.mark.parametrize("given", [False, True])
def test_a_transpose_of_as_many_steps_as_columns(given):
    x = values(20, 3)
    step = Normalize(x.mean((0, 1)), x.std((0, 1))) if given else Normalize()
    found = normalized(opened(x), Compose([lambda batch: batch.mT, step]))
    assert found == pytest.approx(standard(x, (0, 1)).swapaxes(1, 2), abs=1e-4)


def test_padding_may_be_nan():
    data = opened([(values(2 + n % 5), 0) for n in range(30)], pad_value=math.nan)
    assert np.isnan(normalized(data)[0, 2:]).all()
