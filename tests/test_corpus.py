"""Public files beside the checkout, against the answers that other libraries give."""

import csv
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from helpers import converted

import dataconv
from dataconv import DataconvError
from dataconv.codecs.image import decode_image
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.cells import Syntax

# source, options, split, count, shape of the first x, sum of x, the first labels or their counts
ANSWERS = [
    ("mlia-digits", {}, "train", 1934, (32, 32), 610639, [0]),
    ("mlia-digits/ch02_digits.zip", {}, "test", 946, (32, 32), 295918, [0]),
    ("ucr/GunPoint/GunPoint_TRAIN.txt", {}, "", 50, (150,), None, {1: 24, 2: 26}),
    ("ucr/Adiac", {}, "", 390, (176,), None, [22]),
    ("ucr/ItalyPowerDemand", {}, "test", 1029, (24,), None, [2]),
    ("ucr/PickupGestureWiimoteZ", {}, "train", 50, (361,), 6400.183, [1]),
    ("tables/iris.csv", {}, "", 150, (4,), 2078.2, {0: 50, 1: 50, 2: 50}),
    ("tables/wine.csv", {}, "", 178, (13,), 159975.296, {1: 59, 2: 71, 3: 48}),
    ("tables/winequality-red.csv", {}, "", 1599, (11,), 143072.78, [5]),
    ("tables/ecoli.data", {}, "", 336, (7,), 1174.98, [0]),
    ("tables/breast-cancer-wisconsin.data", {"drop": 0}, "", 699, (9,), None, {2: 458, 4: 241}),
    ("tables/abalone.csv", {"label": -1, "drop": 0}, "", 4177, (7,), 11189.865, [15]),
    ("tables/breast-cancer.csv", {"label": -1}, "", 286, (9,), None, {0: 201, 1: 85}),
    ("mnist-csv", {"shape": "1,28,28", "dtype": "uint8"}, "", 48, (1, 28, 28), 1228562, [1, 0, 1]),
    ("pickle-usps", {}, "train", 7291, (1, 16, 16), 119464797, [6, 5, 4, 7]),
    ("pickle-cifar-style", {"shape": "3,32,32"}, "test", 250, (3, 32, 32), 91577907, [9, 1, 4]),
    ("pickle-jhmdb", {}, "", 176, (40, 15, 2), None, [1]),
    ("pickle-multidump", {"features": 0, "label": 3}, "", 68, (1024,), 115.157, [2, 1, 1, 4]),
    ("pickle-pandas/iris.pkl", {"trust": True}, "", 150, (4,), 2078.7, [0]),
    ("pt-epilepsy", {}, "train", 60, (1, 178), 5454.145, {0: 30, 1: 30}),
    ("npz/Trace.npz", {}, "train", 100, (275, 1), None, []),
    ("mnist-idx", {}, "", 10000, (28, 28), 264923200, [7, 2, 1, 0]),
    ("webdataset/sample.tgz", {}, "", 90, (1, 28, 28), 2165096, [0]),
    ("hymenoptera", {"resize": 64, "crop": 64}, "train", 14, (3, 64, 64), None, {0: 10, 1: 4}),
    ("mnist-tiny", {}, "valid", 699, (1, 28, 28), 19621324, {0: 346, 1: 353}),
    ("csv-images-stat453", {}, "", 256, (1, 28, 28), 7033599, [5, 8, 8, 0, 9, 2]),
    ("spoken-digits", {}, "", 20, (1, 2384), -31722, dict.fromkeys(range(10), 2)),
    ("parquet-audio", {}, "", 300, (1, 2384), -33204621, dict.fromkeys(range(10), 30)),
    ("h5", {}, "", 50, (64, 64, 3), 65969547, {0: 17, 1: 33}),
]


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer[0])
def test_right_answers(corpus, to, answer):
    source, options, split, count, shape, total, labels = answer
    data = dataconv.open(dataconv.convert(corpus / source, "out", to=to, **options).path / split)
    xs, ys = zip(*data.__getitems__(range(len(data))), strict=True)
    ys = [int(y) for y in ys]
    assert (len(xs), xs[0].shape) == (count, shape)
    assert labels == (Counter(ys) if isinstance(labels, dict) else ys[: len(labels)])
    if total is not None:
        found = sum(x.numpy().sum(dtype=np.float64) for x in xs)
        assert found == pytest.approx(total, abs=0.01, rel=1e-9 * (total % 1 > 0))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ucr/GunPoint", "saved twice"),
        ("tables/abalone.csv", "--label"),
        ("house-prices", "--label SalePrice"),
        ("pickle-multidump", "--features"),
        ("pickle-pandas/iris.pkl", "DataFrame.*--trust"),
        ("pt-dataloader", "DataLoader"),
    ],
)
def test_refusals(corpus, source, message):
    with pytest.raises(DataconvError, match=message):
        dataconv.convert(corpus / source, "out")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_dataframe_loads_if_pandas_can_and_else_names_the_version_gap(corpus):
    path, options = corpus / "pickle-pandas/sktime_X.pkl", {"trust": True, "label_from": "none"}
    try:
        frame = pickle.loads(path.read_bytes())
    except (ImportError, AttributeError, TypeError) as error:
        gap = f"{type(error).__name__}.*pandas, in much the same version"
        with pytest.raises(DataconvError, match=gap):
            converted(path, **options)
    else:
        assert converted(path, **options) == [frame.to_numpy().tolist()]
        assert frame.shape == (80, 10) and frame.to_numpy().sum() == 1225


def test_tables_as_they_are_downloaded(corpus):
    def counts(source, **options):
        report = dataconv.convert(source, "out", overwrite=True, workers=1, **options)
        return {split: manifest.count for split, manifest in report.manifests.items()}

    named = {"train": corpus / "adult/adult.data", "test": corpus / "adult/adult.test"}
    assert counts(corpus / "adult") == counts(named) == {"train": 32561, "test": 16281}
    assert counts(corpus / "house-prices", label="SalePrice") == {"train": 1460, "test": 1459}
    assert counts(corpus / "air-quality-semicolons", label_from="none") == {"": 9357}
    (x,) = dataconv.open("out")[0]
    assert (len(x), x[0]) == (13, np.float32(2.6))


def test_texts(corpus):
    report = dataconv.convert(corpus / "imdb")
    assert Counter(dataconv.open(report.splits["train"]).targets) == {0: 10, 1: 5}
    assert len(dataconv.open(report.splits["test"])) == 11
    lines = (corpus / "jsonl/test.jsonl").read_text("utf-8").splitlines()
    pairs = [[json.loads(line)[name] for line in lines] for name in ("question", "answer")]
    assert converted(corpus / "jsonl") == pairs


def test_a_workbook(corpus):
    x, y = converted(corpus / "xlsx", label="Y1,Y2")
    assert np.shape(x) == (768, 8) and np.sum(x) == pytest.approx(905758.88)
    assert y[0] == pytest.approx([15.55, 21.33])


def test_windows_of_a_table(corpus):
    data = dataconv.open(dataconv.convert(corpus / "ett", label="OT"))
    windows = dataconv.SlidingWindows(data, 96, 24)
    assert (len(windows), [part.shape for part in windows[0]]) == (17301, [(96, 6), (24,)])


def test_gzipped_texts_in_a_tar(corpus):
    assert converted(corpus / "webdataset/compressed.tar") == [["hello\n", "world\n", "gzip\n"]]


def test_quoting(corpus):
    for path in (corpus / "csv-spectrum/csvs").iterdir():
        expected = json.loads((corpus / f"csv-spectrum/json/{path.stem}.json").read_bytes())
        rows = blocks.numbered_lines(blocks.joined_rows(path.read_text("utf-8"), Syntax()), 1)
        cells = [Syntax().split(row.replace(blocks.INNER_BREAK, "\1")) for _, row in rows[1:]]
        assert [[cell.replace("\1", "\n") for cell in row] for row in cells] == [
            [cell.replace("\r", "") for cell in row.values()] for row in expected
        ]
        options = {"features": "0", "label_from": "none", "header": True}
        assert dataconv.convert(path, path.stem, **options).count == len(expected)


def test_every_kind_of_png(corpus):
    for path in (corpus / "pngsuite/png").iterdir():
        pixels = decode_image(path.read_bytes())
        if (answer := corpus / f"pngsuite/json/{path.stem}.json").exists():
            rgba = np.array(json.loads(answer.read_text())).reshape(*pixels.shape[:2], 4)
            assert ((pixels == rgba[..., :3]) | (rgba[..., 3:] == 0)).all(), path.name
    assert dataconv.convert(corpus / "pngsuite/png", "out", mode="rgb", ragged=True).count == 161


def test_exif_orientations(corpus):
    x = np.array(converted(corpus / "exif-orientation", resize=150, store="raw")[0])
    assert x.shape == (9, 3, 225, 150) and np.abs(x - x[1]).mean(axis=(1, 2, 3)).max() < 0.7


def test_images_as_pillow_decodes_them(corpus):
    with (corpus / "IMAGE_ANSWERS.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if "pillow-" in row["file"]]
    for row in rows:
        data = dataconv.open(dataconv.convert(corpus / row["file"], "out", overwrite=True))
        x = data[0][0].numpy().astype(np.float64)
        assert f"{x.shape[2]}x{x.shape[1]}" == row["upright_WxH"], row["file"]
        if row["rgb_mean"] == "(clips)":
            assert x.sum() == pytest.approx(float(row["native_sum"]), rel=1e-5), row["file"]
        else:
            x = x // 256 if x.max() > 255 else x
            means = np.broadcast_to(x.mean(axis=(1, 2)), 3)
            assert means == pytest.approx(json.loads(f"[{row['rgb_mean']}]"), abs=0.1), row["file"]
