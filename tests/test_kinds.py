"""How masks, boxes, tags and bands are stored, checked, appended to and converted again."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise, picture, read_all, said, write
from PIL import Image

import dataconv
from dataconv import DataconvError

PHOTO = picture(noise(12, 16), "PNG")
NUMBERS = np.arange(12 * 16).reshape(12, 16) % 4


def png(image, **options):
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def with_palette(numbers):
    (image := Image.fromarray(numbers.astype("u1"))).putpalette(range(255, 0, -1))
    return image


def masked(*masks, out="out", **options):
    samples = [{"x": PHOTO, "y": mask} for mask in masks]
    return dataconv.convert(samples, out, field="y:mask=y", **options)


@pytest.mark.parametrize(
    ("mask", "numbers", "dtype"),
    [
        (png(with_palette(NUMBERS), bits=2), NUMBERS, torch.uint8),
        (png(Image.fromarray(NUMBERS > 1)), NUMBERS > 1, torch.uint8),
        (png(Image.fromarray(NUMBERS.astype("u1")).convert("RGB")), NUMBERS, torch.uint8),
        (png(Image.fromarray((NUMBERS * 20000).astype("u2"))), NUMBERS * 20000, torch.int32),
        (NUMBERS * 70000 - 1, NUMBERS * 70000 - 1, torch.int64),
        (NUMBERS > 1, NUMBERS > 1, torch.bool),
        (NUMBERS / 4, NUMBERS / 4, torch.float64),
    ],
    ids=["palette", "1 bit", "equal channels", "16 bits", "wide", "bool", "soft"],
)
def test_a_mask_keeps_its_numbers(mask, numbers, dtype, to):
    masked(mask, mask, to=to)
    for path in ("out", dataconv.convert("out", "again", shuffle=True)):
        data = dataconv.open(path)
        assert data.schema["y"].kind == "mask" and data[1][1].dtype == dtype
        assert data[1][1].tolist() == numbers.tolist()
        assert data.statistics["y"]["mean"] == pytest.approx(numbers.mean())


def test_a_stored_mask_is_a_small_png_that_others_can_open():
    mask = np.zeros((300, 400), "i8")
    mask[100:200] = 300
    source = [{"x": np.zeros((1, 300, 400), "u1"), "y": mask}]
    dataconv.convert(source, "out", field="y:mask=y", to="memmap")
    stored = np.load("out/y.npy")
    assert stored.size < 2000 and np.array_equal(Image.open(io.BytesIO(stored.tobytes())), mask)
    assert dataconv.open("out").statistics["y"]["pixels"] == {"0": 80_000, "300": 40_000}
    np.save("out/y.npy", np.where(np.arange(stored.size) == 45, ~stored, stored))
    with pytest.raises(DataconvError, match=r"damaged.*dataconv verify"):
        dataconv.open("out")[0]


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (NUMBERS[:, :15], "size, 16 x 12, found 15 x 12"),
        (picture(noise(12, 16), "PNG"), r"found colours such as \(.*y:image"),
        (png(with_palette(NUMBERS))[:-30], "truncated or damaged"),
        (NUMBERS * 2**40, "fit 32 bits"),
    ],
    ids=["size", "colours", "truncated", "huge"],
)
def test_a_bad_mask_is_a_bad_sample(mask, words):
    good = png(with_palette(NUMBERS)) if isinstance(mask, bytes) else NUMBERS
    with pytest.raises(DataconvError, match=f"sample 1: in y: .*{words}"):
        masked(good, mask)
    assert masked(good, mask, skip_bad=True).count == 1


def test_a_mask_is_never_cast_into_other_numbers():
    masked(NUMBERS.astype("u1"))
    with pytest.raises(DataconvError, match="to fit uint8, found 300"):
        masked(NUMBERS * 100, append=True)
    masked(NUMBERS + 1, append=True)
    assert dataconv.open("out").statistics["y"]["pixels"] == {
        "0": 48,
        "1": 96,
        "2": 96,
        "3": 96,
        "4": 48,
    }
    masked(NUMBERS.astype("u1"), out="long", label_dtype="int64")
    assert dataconv.open("long")[0][1].dtype == torch.int64


def boxed(*samples, out="out", **options):
    source = [(PHOTO, {"boxes": np.float32(b).reshape(-1, 4), "labels": n}) for b, n in samples]
    return dataconv.convert(source, out, **options)


@pytest.mark.parametrize(
    ("box", "labels", "words"),
    [
        ([2, 2, 30, 8], [1], r"within its image of 16 x 12, found \(2, 2, 30, 8\)"),
        ([8, 2, 4, 8], [1], "left, top, right and bottom"),
        ([2, 2, np.nan, 8], [1], "nan"),
        ([2, 2, 4, 8], [1, 2], "each of the 1 box, found 2"),
    ],
)
def test_a_bad_box_is_a_bad_sample(box, labels, words):
    with pytest.raises(DataconvError, match=f"sample 1: in .*{words}"):
        boxed(([1, 1, 2, 2], np.array([0])), (box, np.array(labels)))


def test_boxes_that_are_mended_are_counted():
    text = said(boxed(([[-1, 0, 17, 12], [3, 3, 3, 9]], np.array([5, 6]))))
    assert "cut back to it: 1" in text and "no width or height, which was left out: 1" in text
    assert read_all("out", "boxes", "labels") == [[[[0, 0, 16, 12]]], [[5]]]


def test_the_classes_of_boxes_keep_their_numbers(to):
    box = [1, 1, 5, 5]
    boxed(([box, box], ["owl", "fox"]), ([], []), to="shards")
    boxed(([box, box], ["elk", "owl"]), append=True)
    data = dataconv.open(dataconv.convert("out", "again", to=to))
    assert data.classes == ["fox", "owl", "elk"]
    assert [y["labels"].tolist() for _, y in data] == [[1, 0], [], [2, 1]]
    assert data[1][1]["boxes"].shape == (0, 4) and data[1][1]["labels"].dtype == torch.int64
    listed = write({"names": "background\nowl\nelk\nfox"}, "lists") / "names"
    assert read_all(dataconv.convert("out", "listed", classes=listed), "labels") == [
        [[1, 3], [], [2, 1]]
    ]


def tagged(cells, **options):
    source = [{"x": [1.0], "y": cell} for cell in cells]
    return dataconv.convert(source, "out", field="y:tags=y", **options)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["a b", "", " c  a"], "abc"),
        (["a, b", "", "c,a,"], "abc"),
        (["a x|b", "", "c|a x"], ["a x", "b", "c"]),
        (["['a', 'b']", "[]", '["c", "a"]'], "abc"),
        ([["a", "b"], [], ["c", "a"]], "abc"),
        (["0,1", "", "2,0"], "012"),
        ([[0, 1], [], [2, 0]], "012"),
        ([[1, 1, 0], [0, 0, 0], [1, 0, 1]], "012"),
    ],
)
def test_tags_give_a_vector_with_its_names(cells, classes):
    tagged(cells)
    for path in ("out", dataconv.convert("out", "again", to="webdataset")):
        data = dataconv.open(path)
        assert (data.schema["y"].kind, data.schema["y"].dtype) == ("tags", "float32")
        assert data.classes == list(classes) and data.targets == [[1, 1, 0], [0, 0, 0], [1, 0, 1]]


def test_appended_tags_keep_their_places():
    tagged(["a b", "c"])
    tagged(["c b"], append=True)
    assert dataconv.open("out").targets[2] == [0, 1, 1]
    with pytest.raises(DataconvError, match="found also d"):
        tagged(["d"], append=True)


@pytest.mark.parametrize(
    ("column", "cells", "count"),
    [
        ("labels", ["rust", "scab", "rust scab"], 2),
        ("tags", ["clear primary", "clear primary water", "haze primary", "cloudy"], 5),
        ("label", ["Mass", "Edema", "Mass|Edema"], 2),
        ("label", ["No Finding", "Mass", "Mass|Lung Edema", "Lung Edema"], 3),
        ("label", ["0", "3", "0 3", "1 2"], 4),
        ("label", ["north", "east", "south", "north east", "south east"], 0),
        ("label", ["3", "3,5", "4", "4,5"], 0),
    ],
)
def test_labels_become_tags_only_where_that_is_clear(column, cells, count):
    source = [{"x": np.ones(2), column: cell} for cell in cells]
    y = dataconv.open(dataconv.convert(source, "out", label=column)).schema["y"]
    assert y.shape == ((count,) if count else ())
    whole = dataconv.convert(source, "whole", label=column, reindex_labels=True)
    assert len(dataconv.open(whole).classes) == len(cells)


def test_columns_of_minus_one_and_one_are_tags():
    path = write({"t.csv": "v,bald,young\n0.5,-1,1\n1.5,1,-1\n2.5,1,1\n"}) / "t.csv"
    assert "The -1 is stored as 0" in said(dataconv.convert(path, "out", field="y:tags=bald,young"))
    assert read_all("out", "y") == [[[0, 1], [1, 0], [1, 1]]]


@pytest.mark.parametrize("mask", [NUMBERS[None] / 4, np.stack([NUMBERS] * 3) * 10])
def test_resizing_never_blends_what_may_be_a_mask(mask):
    dataconv.convert([(PHOTO, mask)] * 4, "out", resize=7)
    y = dataconv.open("out")[0][1]
    assert y.shape[1:] == (7, 9) and set(y.unique().tolist()) <= set(mask.ravel().tolist())


def test_a_mask_may_be_in_the_alpha_channel():
    rgba = np.dstack([np.zeros((12, 16, 3)), NUMBERS]).astype("u1")
    assert "(alpha) was taken" in said(masked(png(Image.fromarray(rgba))))
    assert read_all("out", "y") == [[NUMBERS.tolist()]]


def test_palettes_that_disagree_get_a_notice():
    (other := Image.fromarray(NUMBERS.astype("u1"))).putpalette(range(12))
    assert "another colour than other masks do: 1" in said(
        masked(png(with_palette(NUMBERS)), png(other))
    )


def test_appended_masks_must_number_their_classes_alike():
    files = {"images/0.png": PHOTO, "masks/0.png": png(with_palette(NUMBERS % 2))}
    dataconv.convert(write(files | {"class_names.txt": "sky\ncat"}), "out")
    with pytest.raises(DataconvError, match="'cat' in another place"):
        dataconv.convert(write(files | {"class_names.txt": "cat\nsky"}, "more"), "out", append=True)


def test_pictures_in_a_whole_ratio_to_their_inputs_are_images():
    sizes = [(41, 60), (42, 63), (43, 48)]
    pairs = [(np.ones((3, h // 4, w // 4), "u1"), np.ones((3, h, w), "u1")) for h, w in sizes * 2]
    assert dataconv.open(dataconv.convert(pairs, "out"), crop=8)[0][1].shape == (3, 32, 32)


def test_bands_have_their_own_statistics_and_crops(to):
    bands = np.random.default_rng(0).integers(0, 9000, (3, 5, 12, 16), "u2")
    source = [{"x": x, "y": NUMBERS} for x in bands]
    data = dataconv.open(dataconv.convert(source, "out", to=to, field="x:image=x", crop=10), crop=8)
    means = [band["mean"] for band in data.statistics["x"]["channels"]]
    assert means == pytest.approx(bands[..., 1:11, 3:13].mean(axis=(0, 2, 3)))
    assert [own.tolist() for own in data[0]] == [
        a[..., 2:10, 4:12].tolist() for a in (bands[0], NUMBERS)
    ]


@pytest.mark.parametrize("name", ["masks", "boxes"])
def test_a_dataset_of_format_version_2_opens(name, to):
    data = dataconv.open(Path(__file__).parent / "released" / "v2" / f"{name}.{to}", as_dict=True)
    found = [{name: own.tolist() for name, own in sample.items()} for sample in data]
    bands = np.arange(4 * 6 * 8).reshape(4, 6, 8)
    if name == "masks":
        assert found == [
            {
                "x": bands.tolist(),
                "y": (bands[0] * scale).tolist(),
                "small": bands[:1, ::2, ::2].tolist(),
                "tags": tags,
            }
            for scale, tags in ((1, [1, 1]), (300, [0, 1]), (-70000, [0, 0]))
        ]
        assert data.schema["tags"].categories == ["rust", "scab"]
    else:
        assert [own["boxes"] for own in found] == [[[1, 2, 3.5, 4], [0, 0, 8, 6]], []]
        assert [own["masks"] for own in found] == [(bands[:2] % 3 == 0).tolist(), []]
        assert [own["labels"] for own in found] == [[1, 0], []] and data.classes == ["fox", "owl"]


def test_only_datasets_with_a_new_kind_have_the_new_format_version():
    def version(report):
        return json.loads(Path(report, "manifest.json").read_text())["format_version"]

    assert version(dataconv.convert([(PHOTO, "a photo of an owl")], "plain")) == 1
    assert version(masked(NUMBERS)) == version(boxed(([], []), out="boxes")) == 2
