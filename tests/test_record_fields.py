"""Fields of records: --field, masks and second images, detection targets and Hugging Face."""

import io
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import Records, noise, picture, read_all, said, write
from PIL import Image
from torchvision import datasets, tv_tensors

import dataconv
from dataconv import DataconvError

PIXELS = noise(24, 32)
PHOTO, PIL_PHOTO = picture(PIXELS, "PNG"), Image.fromarray(PIXELS)
NUMBERS = np.zeros((24, 32), "uint8")
NUMBERS[4:10, 6:20], NUMBERS[12] = 2, 255
CORNERS = [[2.0, 4.0, 12.0, 10.0], [8.0, 6.0, 30.0, 20.0]]
XYWH = [[2, 4, 10, 6], [8, 6, 22, 14]]


def convert(source, **options):
    return dataconv.convert(source, "out", overwrite=True, workers=1, **options)


def schema(name, folder="out"):
    return json.loads(Path(folder, "manifest.json").read_text())["fields"][name]


def targets():
    data = dataconv.open("out")
    plain = [data[n][1] for n in range(len(data))]
    return [{name: np.asarray(value).tolist() for name, value in own.items()} for own in plain]


def mask(mode="P"):
    image = Image.fromarray(NUMBERS)
    if mode == "P":
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [9, 0, 7] * 253)
    return image


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def parquet(columns, features=None, path="a.parquet"):
    about = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns).replace_schema_metadata(about), path)
    return path


def tar(members, count=2):
    with tarfile.open("a.tar", "w") as file:
        for number in range(count):
            for ending, data in members.items():
                (info := tarfile.TarInfo(f"s{number}.{ending}")).size = len(data)
                file.addfile(info, io.BytesIO(data))
    return "a.tar"


def cells(data, count=2):
    return [{"bytes": data, "path": "0.png"}] * count


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


# --field

HOUSES = {
    "Id": ["007", "008", "009"],
    "area": [1.5, 2.5, 3.5],
    "city": ["Oslo", "Bern", "Oslo"],
    "floor": [3, 1, 2],
    "price": [0.5, 0.25, 0.75],
}


def as_csv(table):
    rows = [table, *zip(*table.values(), strict=True)]
    return write({"t.csv": "".join(",".join(map(str, row)) + "\n" for row in rows)}) / "t.csv"


def as_dicts(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def as_npz(table):
    np.savez("t.npz", **table)
    return "t.npz"


def as_pickle(table):
    return write({"t.pkl": pickle.dumps(as_dicts(table))}) / "t.pkl"


TABLES = [as_csv, parquet, pa.table]
RECORDS = [as_dicts, dict, as_npz, as_pickle]


@pytest.mark.parametrize("source", TABLES + RECORDS)
def test_columns_and_keys_become_fields(source):
    fields = ["y=price", "town:category=city", "key=Id", "level=3"]
    assert not convert(source(HOUSES), field=fields).notices
    x, *rest = read_all("out", "x", "y", "town", "level", "key")
    assert np.ravel(x).tolist() == HOUSES["area"]
    assert rest == [HOUSES["price"], [1, 0, 1], [3, 1, 2], HOUSES["Id"]]
    assert schema("town")["classes"] == ["Bern", "Oslo"]


@pytest.mark.parametrize("source", TABLES + RECORDS)
def test_what_is_not_there_is_an_error_that_lists_what_is(source):
    with pytest.raises(DataconvError, match=r"--field town: .* no 'cty'. It has: 0 Id, 1 area"):
        convert(source(HOUSES), label="price", field="town=cty")


@pytest.mark.parametrize("source", [*TABLES, as_dicts])
def test_tags_come_from_a_cell_or_a_column_each(source):
    table = {
        "v": [0.5, 1.5, 2.5],
        "tags": ["rust scab", "", "scab"],
        "a": [1, 0, 0],
        "b": [1, 0, 1],
    }
    for field, names in (("y:tags=tags", ["rust", "scab"]), ("y:tags=a,b", ["a", "b"])):
        convert(source(table), features="v", field=field)
        assert read_all("out", "y") == [[[1, 1], [0, 0], [0, 1]]]
        assert dataconv.open("out").classes == names


@pytest.mark.parametrize("source", [parquet, as_dicts])
@pytest.mark.parametrize(
    "lists", [[[], ["b", "a"], ["b"]], [[], [1, 0], [1]], [[0, 0], [1, 1], [0, 1]]]
)
def test_tags_come_from_lists(source, lists):
    convert(source({"x": [[0.5, 1]] * 3, "genres": lists}), field="y:tags=genres")
    assert read_all("out", "y") == [[[0, 0], [1, 1], [0, 1]]]


def test_a_list_of_names_is_tags_only_where_there_is_no_other_label():
    convert([(PIXELS, ["b", "a"]), (PIXELS, ["b"])])
    assert read_all("out", "y") == [[[1, 1], [0, 1]]]
    assert "Left out 1 member" in said(convert([(PIXELS, ["b", "a"], n) for n in range(2)]))
    assert read_all("out", "y") == [[0, 1]]


def test_a_bad_cell_of_a_field_names_its_line_and_a_split_may_lack_its_tags():
    rows = [f"{n}.5,{n},a b\n" for n in range(30)]
    write({"train.csv": "v,w,t\n" + "".join(rows) + "1.5,heavy,a\n", "test.csv": "w,v\n7,0.5\n"})
    fields = ["weight=w", "y:tags=t"]
    with pytest.raises(
        DataconvError, match=r"line 32: expected a number in column w, found 'heavy"
    ):
        convert("src", field=fields)
    convert("src", field=fields, skip_bad=True)
    assert read_all("out/train", "weight") == [list(range(30))]
    assert read_all("out/test", "x", "weight") == [[[0.5]], [7]]


def test_a_key_column_goes_with_a_label_file():
    write({"t.csv": "Id,v\nb,0.5\na,1.5\n", "y.txt": "1\n0\n"}, ".")
    convert("t.csv", field="key=Id", label_file="y.txt")
    assert read_all("out", "key", "y") == [["b", "a"], [1, 0]]


def test_positions_and_columns_of_a_matrix_become_fields():
    convert([(PIXELS, n, "a cat") for n in range(2)], field="caption:text=2")
    assert read_all("out", "y", "caption") == [[0, 1], ["a cat"] * 2]
    convert(np.arange(8).reshape(2, 4), field=["y=0", "weight=-1"])
    assert read_all("out", "x", "y", "weight") == [[[1, 2], [5, 6]], [0, 4], [3, 7]]


# Masks and second images


@pytest.mark.parametrize("mode", ["P", "L"])
@pytest.mark.parametrize(
    "source",
    [
        lambda data: parquet({"image": cells(PHOTO), "annotation": cells(data)}),
        lambda data: parquet({"second": cells(data), "first": cells(PHOTO)}),
        lambda data: tar({"jpg": picture(PIXELS, "JPEG"), "png": data}),
        lambda data: tar({"image.png": PHOTO, "mask.png": data}),
    ],
)
def test_a_mask_file_keeps_its_numbers_and_is_the_label(source, mode):
    assert "is a mask of class numbers (--field " in said(convert(source(png(mask(mode)))))
    x, y = read_all("out")
    assert np.shape(x) == (2, 3, 24, 32) and y == [NUMBERS.tolist()] * 2


def test_a_mask_beside_a_label_is_a_further_field_and_endings_pick_members():
    source = tar({"png": PHOTO, "seg.png": png(mask()), "cls": b"1"})
    convert(source)
    assert read_all("out", "y", "seg_png") == [[1, 1], [NUMBERS.tolist()] * 2]
    convert(source, field=["x=.png", "y:mask=seg.png"])
    assert read_all("out", "y", "cls") == [[NUMBERS.tolist()] * 2, [1, 1]]


@pytest.mark.parametrize("second", [PHOTO, PIL_PHOTO, tv_tensors.Image(PIL_PHOTO)])
def test_a_second_picture_is_an_image(second):
    assert "1 is a second image (--field y:mask=1)" in said(convert([(PHOTO, second)] * 2))
    x, y = read_all("out")
    assert x == y and schema("y")["kind"] == "image"


def test_a_gray_drawing_of_another_size_is_no_mask():
    convert([(PIL_PHOTO, mask("L").resize((16, 12), Image.Resampling.NEAREST))] * 2)
    assert schema("y")["kind"] == "image"


def test_a_pil_mask_keeps_its_axis_unless_it_is_called_a_mask():
    source = [(PIL_PHOTO, mask())] * 2
    for fields, expected in (((), NUMBERS[None]), ("y:mask=1", NUMBERS)):
        convert(source, field=fields)
        assert read_all("out")[1] == [expected.tolist()] * 2 and schema("y")["kind"] == "mask"


# Detection


class Listed(Records, torch.utils.data.Dataset):
    pass


@pytest.mark.parametrize("source", [list, iter, Listed])
def test_a_target_of_tensors_is_kept_whole_though_the_first_samples_have_no_boxes(source):
    full = {
        "boxes": torch.tensor(CORNERS),
        "labels": torch.tensor([3, 1]),
        "masks": torch.from_numpy(np.stack([NUMBERS == 2, NUMBERS == 255])).byte(),
        "area": torch.tensor([60.0, 308.0]),
        "image_id": 7,
    }
    empty = dict.fromkeys(full, torch.tensor([])) | {"image_id": 1}
    convert(source([(PIL_PHOTO, own) for own in [{"image_id": 1}, *[empty] * 9, full]]))
    plain = [{n: np.asarray(v).tolist() for n, v in own.items()} for own in (empty, full)]
    assert targets() == [plain[0]] * 10 + [plain[1]]
    first = dataconv.open("out")[0][1]
    assert (first["boxes"].shape, first["masks"].shape) == ((0, 4), (0, 24, 32))
    assert first["labels"].dtype == torch.int64


@pytest.mark.parametrize(
    ("name", "rows"),
    [("XYXY", CORNERS), ("XYWH", XYWH), ("CXCYWH", [[7, 7, 10, 6], [19, 13, 22, 14]])],
)
def test_boxes_of_any_format_become_corners(name, rows):
    boxes = tv_tensors.BoundingBoxes(rows, format=name, canvas_size=(24, 32))
    convert([(PIL_PHOTO, {"boxes": boxes, "labels": ["dog", "cat"]})] * 2)
    assert targets() == [{"boxes": CORNERS, "labels": [1, 0]}] * 2
    convert([{"image": PIL_PHOTO, "b": rows, "label": [4, 5]}] * 2, field=f"boxes=b:{name}")
    assert targets() == [{"boxes": CORNERS, "labels": [4, 5]}] * 2


def test_a_label_for_each_box_is_required():
    good, bad = ({"boxes": np.array(CORNERS), "labels": np.arange(n)} for n in (2, 3))
    with pytest.raises(DataconvError, match=r"sample 9: labels: .* each of 2 boxes, found int64"):
        convert([(PIL_PHOTO, good)] * 9 + [(PIL_PHOTO, bad)])


def test_boxes_under_another_name_do_not_pass_for_none():
    good, bad = {"boxes": CORNERS, "labels": [1, 2]}, {"bbox": CORNERS, "kinds": [1, 2]}
    with pytest.raises(DataconvError, match=r"sample 9: expected 0, 1.boxes, .* found 0, 1.bbox"):
        convert([(PIL_PHOTO, good)] * 9 + [(PIL_PHOTO, bad)])


def test_targets_may_come_in_a_list_beside_the_images():
    target = {"boxes": CORNERS, "labels": [1, 2]}
    for source in (([PIL_PHOTO] * 4, [target] * 4), [{"image": PIL_PHOTO, "target": target}] * 4):
        convert(source)
        assert targets() == [target] * 4


def test_a_few_dicts_with_boxes_are_samples_and_not_splits():
    assert (
        convert([{"image": PIL_PHOTO, "boxes": np.array(CORNERS), "labels": [1, 2]}] * 3).count == 3
    )


def test_a_target_may_have_masks_and_no_boxes():
    convert([(PIL_PHOTO, {"masks": tv_tensors.Mask(NUMBERS[None]), "labels": [4]})] * 2)
    assert targets() == [{"masks": [NUMBERS.tolist()], "labels": [4]}] * 2
    assert schema("masks")["kind"] == "mask"


def test_boxes_in_a_plain_dict_follow_the_image_and_leave_the_label_as_it_is():
    source = [{"x": PIL_PHOTO, "y": n, "boxes": np.float32(CORNERS)} for n in range(2)]
    assert "--field boxes=boxes for corners" in said(convert(source))
    assert schema("boxes")["kind"] == "array"
    convert(source, resize=12)
    assert read_all("out")[1] == [0, 1]
    assert read_all("out", "boxes") == [[(np.array(CORNERS) / 2).tolist()] * 2]


def voc_files():
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{name}</name><pose>Left</pose><difficult>{number}</difficult>"
        f"{corners.format(*map(int, box))}</object>"
        for number, (name, box) in enumerate(zip(("dog", "cat"), CORNERS, strict=True))
    )
    files = {f"ImageSets/{task}/train.txt": "a\nb\n" for task in ("Main", "Segmentation")}
    for name, own in (("a", ""), ("b", objects)):
        size = "<size><width>32</width><height>24</height></size>"
        files[f"Annotations/{name}.xml"] = f"<annotation><folder>V</folder>{size}{own}</annotation>"
        files[f"JPEGImages/{name}.jpg"] = picture(PIXELS, "JPEG")
        files[f"SegmentationClass/{name}.png"] = png(mask())
    write(files, "voc/VOCdevkit/VOC2012")
    return "voc"


def test_voc_datasets_convert_as_they_are():
    report = convert(datasets.VOCDetection(voc_files()))
    assert "1.pose, 1.folder" in said(report) and schema("labels")["classes"] == ["cat", "dog"]
    empty, full = targets()
    assert (empty["boxes"], full["boxes"], full["labels"]) == ([], CORNERS, [1, 0])
    assert full["difficult"] == [0, 1]

    wrapped = datasets.wrap_dataset_for_transforms_v2(datasets.VOCDetection("voc"))
    convert(torch.utils.data.Subset(wrapped, [1]))
    assert targets() == [{"boxes": CORNERS, "labels": [12, 8]}]
    assert schema("labels")["classes"][12] == "dog"

    convert(datasets.wrap_dataset_for_transforms_v2(datasets.VOCSegmentation("voc")))
    assert read_all("out")[1] == [[NUMBERS.tolist()]] * 2 and schema("y")["kind"] == "mask"


def test_coco_datasets_convert_as_they_are():
    pytest.importorskip("pycocotools")
    polygon = {"segmentation": [[2, 4, 12, 4, 12, 10]], "iscrowd": 0, "image_id": 6}
    coco = {
        "images": [{"id": n, "file_name": "a.png", "height": 24, "width": 32} for n in (5, 6)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}],
        "annotations": [
            polygon | {"id": n, "bbox": box, "category_id": 3 - 2 * n, "area": 30 + n / 4}
            for n, box in enumerate(XYWH)
        ],
    }
    write({"a.png": PHOTO, "a.json": json.dumps(coco)})
    data = datasets.CocoDetection("src", "src/a.json")
    assert "polygons or keypoints: 1.segmentation" in said(convert(data))
    empty, full = targets()
    assert (empty["boxes"], full["boxes"], full["labels"]) == ([], CORNERS, [3, 1])
    assert full["area"] == [30, 30.25] and schema("labels")["classes"][1::2] == ["cat", "dog"]

    wrapped = datasets.wrap_dataset_for_transforms_v2(
        data, ("boxes", "labels", "masks", "image_id")
    )
    convert(wrapped)
    assert targets()[0] == {"boxes": [], "labels": [], "masks": [], "image_id": 5}
    assert targets()[1] == {name: np.asarray(own).tolist() for name, own in wrapped[1][1].items()}


# Hugging Face


@pytest.mark.parametrize("x", [cells(PHOTO, 3), [0.5, 1.5, 2.5]])
def test_class_names_are_kept_and_a_split_of_minus_one_has_no_labels(x):
    features = {"label": class_label("dog", "cat")}
    parquet({"image": x, "label": [1, 0, 1]}, features, "src/train.parquet")
    parquet({"image": x, "label": [-1] * 3}, features, "src/test.parquet")
    assert "test has no labels, as its label is always -1" in said(convert("src"))
    assert dataconv.open("out/train").classes == ["dog", "cat"]
    assert read_all("out/train", "y") == [[1, 0, 1]] and "y" not in dataconv.open("out/test").fields


@pytest.mark.parametrize("source", [str, pq.read_table])
def test_a_minus_one_among_labels_is_a_bad_sample(source):
    table = source(parquet({"v": [0.5] * 3, "label": [1, -1, 0]}, {"label": class_label("b", "a")}))
    with pytest.raises(DataconvError, match=r"1: .*mark for no label.*y:array=label.*--skip-bad"):
        convert(table)
    assert convert(table, skip_bad=True).count == 2 and dataconv.open("out").classes == ["b", "a"]
    convert(table, field="y:array=label")
    assert read_all("out", "y") == [[1, -1, 0]]


def test_files_that_number_their_classes_differently_are_not_joined():
    for split, names in (("train", "ab"), ("val", "ba")):
        table = {"v": [0.5, 1.5], "label": [0, 1]}
        parquet(table, {"label": class_label(*names)}, f"src/{split}.parquet")
    with pytest.raises(DataconvError, match=r"val.parquet: expected the classes a, b in label"):
        convert("src")


def test_a_list_of_class_labels_is_tags_unless_it_has_one_for_each_word():
    features = {"labels": {"_type": "Sequence", "feature": class_label("c", "b", "a")}}
    convert(parquet({"image": cells(PHOTO), "labels": [[2, 0], [1, 0]]}, features))
    assert read_all("out", "y") == [[[1, 0, 1], [1, 1, 0]]]
    assert dataconv.open("out").classes == ["c", "b", "a"]
    report = convert(parquet({"input": [[7, 8], [9]], "labels": [[2, 0], [1]]}, features))
    assert read_all("out", "y") == [[[2, 0], [1]]] and "class names of labels" in said(report)


@pytest.mark.parametrize("rows", [CORNERS, XYWH])
def test_objects_are_boxes_where_their_areas_show_the_format(rows):
    features = {"objects": {"_type": "Sequence", "feature": {"category": class_label("b", "a")}}}
    full = {"bbox": rows, "category": [1, 0], "area": [60, 308]}
    objects = [{name: [] for name in full}, full]
    convert(parquet({"image": cells(PHOTO), "objects": objects}, features))
    assert targets()[1] == {"boxes": CORNERS, "labels": [1, 0], "area": [60, 308]}
    assert targets()[0]["boxes"] == [] and schema("labels")["classes"] == ["b", "a"]


def test_objects_of_an_unknown_format_say_how_to_read_them():
    source = parquet({"image": cells(PHOTO), "objects": [{"bbox": XYWH, "category": [1, 0]}] * 2})
    assert "--field boxes=objects.bbox for corners, or with :xywh" in said(convert(source))
    convert(source, field="boxes=objects.bbox:xywh")
    assert targets() == [{"boxes": CORNERS, "labels": [1, 0]}] * 2


def test_a_picture_of_another_size_is_no_mask_for_its_palette():
    thumb = Image.fromarray(noise(8, 8)).quantize(30)
    source = [{"image": picture(noise(24, 32), "PNG"), "thumb": thumb, "label": 1}] * 4
    assert dataconv.open(dataconv.convert(source, "out")).schema["thumb"].kind == "image"


def test_boxes_as_fractions_are_not_resized():
    boxes = np.float32([[0.25, 0.25, 0.5, 0.5]])
    source = [{"image": np.ones((3, 24, 32), "u1"), "boxes": boxes, "label": 1}] * 4
    assert read_all(dataconv.convert(source, "out", resize=12), "boxes") == [[boxes.tolist()] * 4]


@pytest.mark.parametrize("names", [["B-PER", "O", "O"], ["A dog.", "Two cats."]])
def test_captions_and_the_labels_of_words_are_no_tags(names):
    report = dataconv.convert([{"x": np.arange(3), "labels": names}] * 4, "out")
    assert dataconv.open(report).fields == ("x",) and "labels" in str(report.left_out)
