"""Samples of several files: masks, boxes, captions and the further columns of label tables."""

import io
import json
import shlex
import shutil
from collections import Counter

import fsspec
import numpy as np
import pytest
from helpers import cli, noise, picture, read_all, said, write
from PIL import Image
from torchvision import datasets

import dataconv
from dataconv import DataconvError

HEIGHT, WIDTH = 24, 32
NUMBERS = range(3)


def photo(n=0, kind="JPEG"):
    return picture(noise(HEIGHT, WIDTH, seed=n), kind)


def classes_of(n):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[2 : 6 + n, 3:9], pixels[-1] = 1 + n % 2, 255
    return pixels


def mask(n=0):
    image = Image.fromarray(classes_of(n))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [0] * 756 + [224, 224, 192])
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def each(pattern, content, numbers=NUMBERS):
    return {pattern.format(n): content(n) if callable(content) else content for n in numbers}


def photos(pattern="images/{}.jpg", numbers=NUMBERS):
    return each(pattern, lambda n: photo(n, "PNG" if pattern.endswith("png") else "JPEG"), numbers)


def convert(files=None, source="src", **options):
    write(files or {})
    return dataconv.convert(source, "out", workers=1, overwrite=True, **options)


def field(name, path="out"):
    return read_all(path, name)[0]


def refusal(files=None, **options):
    with pytest.raises(DataconvError) as stop:
        convert(files, **options)
    return str(stop.value)


def flags_in(message):
    lines = (line.strip() for line in message.split("\n"))
    return [shlex.split(line)[3:] for line in lines if line.startswith("dataconv convert ")]


MASKS = [classes_of(n).tolist() for n in NUMBERS]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("a/{}.png", "b/{}.png"),
        ("{}.jpg", "{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("img_{}.png", "gt_{}.png"),
        ("photos/x-{}.JPG", "annotations/trimaps/x-{}.png"),
        ("photos/ISIC_0{}.jpg", "truth/ISIC_0{}_segmentation.png"),
        ("left/ulm/ulm_{}_left8bit.png", "fine/ulm/ulm_{}_fine_ids.png"),
        ("{}.jpg", "masks/{}.png"),
        ("case{}/photo.png", "case{}/mask.png"),
    ],
)
def test_photos_beside_masks_need_no_flag(images, masks):
    report = convert(photos(images) | each(masks, mask))
    assert field("y") == MASKS and field("key") == [images.format(n) for n in NUMBERS]
    flags = next(guess for guess in report.guesses if "a mask" in guess).split(" (")[1][:-1]
    assert cli("convert", "src", "-o", "said", *shlex.split(flags)).exit_code == 0
    assert read_all("said") == read_all("out")


@pytest.mark.parametrize(
    ("images", "masks", "test"),
    [
        ("{s}/images/{{}}.jpg", "{s}/masks/{{}}.png", "test/images/{}.jpg"),
        ("{s}/images/{{}}.jpg", "{s}/masks/{{}}.png", "test/{}.jpg"),
        ("images/{s}/{{}}.jpg", "masks/{s}/{{}}.png", "images/test/{}.jpg"),
        ("{s}_images/{{}}.jpg", "{s}_masks/{{}}.png", "test_images/{}.jpg"),
        ("{s}/{{}}.jpg", "{s}_labels/{{}}_L.png", "test/{}.jpg"),
    ],
)
def test_masks_keep_to_their_splits_and_a_test_split_needs_none(images, masks, test):
    files = photos(test) | photos(images.format(s="train")) | photos(images.format(s="val"))
    files |= each(masks.format(s="train"), mask) | each(
        masks.format(s="val"), lambda n: mask(2 - n)
    )
    assert convert(files).count == 9
    assert (field("y", "out/train"), field("y", "out/val")) == (MASKS, MASKS[::-1])
    assert len(dataconv.open("out/test")[0]) == 1


@pytest.mark.parametrize(
    "fields",
    [
        ["x=in\\photos\\", "y:mask=.\\in\\Masks\\"],
        ["x=src/in/photos/", 'y=src\\in\\masks"'],
        ["x=*.jpg", "y:mask='*_m.png'"],
        ["y=masks"],
    ],
)
def test_folders_and_patterns_as_they_are_typed(fields):
    convert(photos("in/photos/{}.jpg") | each("in/masks/{}_m.png", mask), field=fields)
    assert field("y") == MASKS


def test_archives_and_buckets_pair_alike(to):
    files = photos() | each("masks/{}.png", mask) | {"class_names.txt": "sky\r\ncat\r\ndog\r\n\r\n"}
    write(files)
    bucket = fsspec.filesystem("memory")
    bucket.put("src", f"/paired-{to}", recursive=True)
    for source in (shutil.make_archive("packed", "gztar", "src"), f"memory://paired-{to}"):
        convert(source=source, to=to)
        assert field("y") == MASKS and dataconv.open("out").classes == ["sky", "cat", "dog"]


@pytest.mark.parametrize(
    ("lost", "left"), [("masks/1_m.png", "images/1.jpg"), ("images/1.jpg", "masks/1_m.png")]
)
def test_a_file_without_its_partner_names_both(lost, left):
    files = photos() | each("masks/{}_m.png", mask)
    del files[lost]
    message = refusal(files).replace("\\", "/")
    assert message.startswith(f"src/{left}")
    assert f"its {lost.partition('s/')[0]} in src/{lost}" in message
    assert convert(skip_bad=True).skipped == 1 and field("y") == MASKS[::2]


def test_two_partners_for_one_file_are_no_guess():
    files = photos() | each("masks/{}.png", mask) | {"masks/1.gif": mask()}
    assert "1.gif" in refusal(files, field="y:mask=masks")


def test_a_changed_mask_is_read_again():
    refusal(photos() | each("masks/{}.png", mask) | {"masks/2.png": b""})
    convert({"masks/2.png": mask(2)})
    assert field("y") == MASKS


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (["x=images", "y=maks"], "maks.*masks/0.png"),
        (["x=imgs", "y=masks"], "imgs.*images/0.jpg"),
        (["x=images", "y=other"], "same names.*images/0.jpg.*other/a.png"),
        (["x=images", "boxes=masks"], "can be read as boxes"),
    ],
)
def test_a_field_that_names_nothing_says_what_there_is(fields, cause):
    write(photos() | each("masks/{}.png", mask) | each("other/{}.png", mask(), "ab"))
    with pytest.raises(DataconvError, match=cause):
        convert(field=fields)


def voc_xml(objects, size=(WIDTH, HEIGHT)):
    things = "".join(
        f"<object><name>{name}</name><pose>Left</pose><difficult>{n % 2}</difficult><bndbox>"
        + "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
        + "</bndbox><part><name>head</name></part></object>\n"
        for n, (name, box) in enumerate(objects)
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n{sides}\n{things}</annotation>"


def objects_of(n):
    return [("dog", (1, 2, 10 + n, 12)), ("cat", (5, 6, 20, 22))][: 2 - n % 3]


LOW = picture(noise(HEIGHT // 2, WIDTH // 2), "PNG")
VOLUME = npy(np.ones((2, 3, 4), np.int16))


LAST = classes_of(2).tolist()
LARGE = noise(HEIGHT, WIDTH, seed=2).transpose(2, 0, 1).tolist()
ONES = np.ones((2, 3, 4)).tolist()


@pytest.mark.parametrize(
    ("files", "targets"),
    [
        (photos("HR/{}.png") | each("LR/{}.png", LOW), [LARGE]),
        (photos("D_HR/{}.png") | each("D_LR_bicubic/X2/{}x2.png", LOW), [LARGE]),
        (each("images/{}.npy", VOLUME) | each("labels/{}.npy", VOLUME), [ONES, ONES]),
        (photos() | each("masks/{}.npy", lambda n: npy(classes_of(n))), [LAST, LAST]),
        (photos() | each("roads/{}.png", mask) | each("roofs/{}.png", mask()), [LAST, MASKS[0]]),
        (
            photos() | each("masks/{}.png", mask) | each("xml/{}.xml", voc_xml(objects_of(1))),
            [LAST, [[1, 2, 11, 12]]],
        ),
        (photos("{}.jpg") | each("{}_a.png", mask) | each("{}_b.png", mask()), [LAST, MASKS[0]]),
        (
            photos() | each("mask/{}.png", mask()) | each("1st/{}_manual1.png", mask),
            [MASKS[0], LAST],
        ),
        (photos("{}.jpg") | each("{}.txt", "cat\n"), [0, "cat"]),
    ],
)
def test_what_is_not_plain_stops_with_flags_that_work(files, targets):
    for flags, target in zip(flags_in(refusal(files)), targets, strict=True):
        convert(field=flags[1::2])
        assert len(field("key")) == 3
        assert field("boxes" if "boxes" in flags[-1] else "y")[2] == target


def test_a_picture_of_the_masks_is_offered_last_and_as_no_input():
    colours = picture(np.dstack([classes_of(0)] * 3), "PNG")
    files = each("gt/{}_ids.png", mask) | each("gt/{}_color.png", colours)
    ways = flags_in(refusal(photos("left/{}_left.png") | files))
    assert [way[1] for way in ways] == ["x=left/*_left.png"] * 2 and "_ids" in ways[0][3]


def test_masks_of_another_split_are_no_inputs():
    for split in ("train", "val"):
        write(photos(f"{split}/{{}}.jpg") | each(f"{split}_labels/{{}}.png", mask))
    (flags,) = flags_in(refusal(field="y:mask=train_labels"))
    assert convert(field=flags[1]).count == 6 and field("y", "out/val") == MASKS


def test_a_loose_pairing_is_shown_and_keeps_to_its_split():
    fields = ["x=images", "y:mask=masks"]
    report = convert(photos("images/day/{}.jpg") | each("masks/night/{}.png", mask), field=fields)
    assert "images/day/0.jpg and masks/night/0.png" in said(report)
    other = write(photos("images/test_{}.jpg") | each("masks/train_{}.png", mask), "other")
    assert "expected files of the same names" in refusal(source=other, field=fields)


def test_rows_of_numbers_keep_their_digits_and_their_axes():
    texts = {"0.txt": "16777217 1", "1.txt": "0.5 inf\n3 4", "2.txt": "5 6"}
    convert(photos("{}.jpg") | each("{}.txt", "16777217 1"), field="y:array=*.txt")
    assert field("y") == [[16777217, 1]] * 3
    convert(texts, field="z:array=*.txt")
    assert field("z") == [[[16777217, 1]], [[0.5, np.inf], [3, 4]], [[5, 6]]]


def test_arrays_and_images_pair_as_they_are():
    convert(photos("HR/{}.png") | each("LR/{}.png", LOW), field=["x=LR", "y=HR"])
    assert field("y") == [noise(HEIGHT, WIDTH, seed=n).transpose(2, 0, 1).tolist() for n in NUMBERS]
    files = each("{}_in.npy", lambda n: npy(np.full(4, n / 2))) | each("{}_out.txt", "1.5 2\n")
    convert(source=write(files, "arrays"), field=["x=*_in.npy", "y:array=*_out.txt"])
    assert read_all("out") == [[[n / 2] * 4 for n in NUMBERS], [[1.5, 2]] * 3]


def test_classes_that_share_names_stay_classes():
    digit = np.zeros((28, 28, 1), np.uint8)
    digit[4:24, 13, 0] = np.arange(20) * 12
    gray = picture(noise(28, 28, 1) + np.arange(28, dtype="u1")[:, None], "PNG")
    convert(each("0/{}.png", gray) | each("1/{}.png", picture(digit, "PNG")))
    assert field("y") == [0, 0, 0, 1, 1, 1]


def test_class_folders_keep_their_labels_beside_xml_and_captions():
    files = photos("cat/{}.jpg") | photos("dog/{}.jpg")
    xml = {path.replace("jpg", "xml"): voc_xml(objects_of(0)) for path in files}
    assert "--field 'boxes=*.xml'" in said(convert(files | xml)).replace('"', "'")
    assert field("y") == [0, 0, 0, 1, 1, 1]
    convert({path.replace("jpg", "txt"): f"it is {path}" for path in files}, exclude="*.xml")
    assert field("y") == [0, 0, 0, 1, 1, 1] and field("caption")[4] == "it is dog/1.jpg"


@pytest.mark.parametrize("reader", [None, "webdataset"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_captions_stay_text(reader, encoding):
    captions = each("{}.txt", "a cat, in a café\r\n".encode(encoding))
    convert(photos("{}.jpg") | captions, reader=reader)
    assert field("y") == ["a cat, in a café"] * 3


YOLO = {"labels/0.txt": "1 0.5 0.5 0.5 0.25\r\n\r\n0 0.25 0.25 0.5 0.5\r\n", "labels/1.txt": ""}


@pytest.mark.parametrize(
    "names",
    [
        {"data.yaml": "nc: 2\nnames: [no, 01]\n"},
        {"data.yaml": "\ufeffnames:\r\n  1: 01\r\n  0: no\r\n"},
        {"labels/classes.txt": "no\n01\n"},
        {"obj.names": "0 no\n1 01"},
    ],
)
def test_yolo(names):
    report = convert(photos() | YOLO | names)
    assert field("boxes") == [[[8, 9, 24, 15], [0, 0, 16, 12]], [], []]
    assert field("labels") == [[1, 0], [], []]
    assert report.manifests[""].fields["labels"].classes == ["no", "01"]
    assert "1 image got none: images/2.jpg" in said(report) and not report.left_out


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("0 0.25 0.25 0.75 0.25 0.5 0.75", "polygons"),
        ("0 0.5 0.5 0.5 0.5 0.1 0.1 2 0.2 0.2 0", "keypoints"),
        ("0 0.5 0.5 0.5 0.5 0.93", "confidence"),
    ],
)
def test_further_numbers_of_yolo_are_named(line, word):
    assert word in said(convert(photos() | each("labels/{}.txt", line)))
    assert field("boxes") == [[[8, 6, 24, 18]]] * 3


def coco(numbers=NUMBERS, name="{}.jpg"):
    images = [
        {"id": 9 - n, "file_name": name.format(n), "height": HEIGHT, "width": WIDTH}
        for n in numbers
    ]
    boxes = [
        {
            "image_id": 9 - n,
            "category_id": {"cat": 1, "dog": 3}[own],
            "bbox": [x, y, right - x, bottom - y],
        }
        for n in numbers
        for own, (x, y, right, bottom) in objects_of(n)
    ]
    return {
        "images": images,
        "annotations": [
            box | {"id": n, "iscrowd": n % 2, "segmentation": [[1, 2]]}
            for n, box in enumerate(boxes)
        ],
        "categories": [{"id": 3, "name": "dog"}, {"id": 1, "name": "cat"}],
    }


def test_coco_gives_what_torchvision_does():
    report = convert(photos() | {"all.json": json.dumps(coco())})
    assert "segmentation (polygons)" in said(report)
    assert report.manifests[""].fields["labels"].classes[1::2] == ["cat", "dog"]
    theirs = list(datasets.CocoDetection("src/images", "src/all.json"))[::-1]
    for (x, y), crowds, (image, target) in zip(
        dataconv.open("out"), field("iscrowd"), theirs, strict=True
    ):
        assert np.array_equal(x.permute(1, 2, 0), image)
        boxes = [[a, b, a + c, b + d] for a, b, c, d in (own["bbox"] for own in target)]
        assert y["boxes"].tolist() == boxes and crowds == [own["iscrowd"] for own in target]
        assert y["labels"].tolist() == [own["category_id"] for own in target]


@pytest.mark.parametrize(
    ("images", "document", "numbers"),
    [
        ("{s}/{{}}.jpg", "{s}/_annotations.coco.json", [0, 1]),
        ("{s}2017/{{}}.jpg", "annotations/instances_{s}2017.json", [1]),
        ("all/{{}}.jpg", "{s}.json", [3, 4]),
    ],
)
def test_a_coco_file_for_each_split(images, document, numbers):
    for split, own in (("train", NUMBERS), ("val", numbers)):
        write(
            photos(images.format(s=split), own) | {document.format(s=split): json.dumps(coco(own))}
        )
    convert()
    assert field("labels", "out/train") == [[3, 1], [3], []]
    assert field("labels", "out/val") == [[3, 1][: 2 - n % 3] for n in numbers]


def test_cocos_captions_beside_its_boxes_are_a_question():
    captions = [{"image_id": 9 - n % 3, "caption": f"text {n}"} for n in range(4)]
    files = {"instances.json": coco(), "captions.json": coco() | {"annotations": captions}}
    write(photos() | {name: json.dumps(own) for name, own in files.items()})
    assert len(flags_in(refusal())) == 2
    convert(field="y=captions.json")
    assert field("y") == ["text 0\ntext 3", "text 1", "text 2"]
    convert(label_file=shutil.move("src/instances.json", "outside.json"))
    assert field("labels") == [[3, 1], [3], []]


def test_voc_gives_what_torchvision_does():
    numbers = [0, 1, 3, 4]
    files = photos("JPEGImages/{}.jpg", numbers) | each("SegmentationClass/{}.png", mask, [0, 3])
    files |= each("Annotations/{}.xml", lambda n: voc_xml(objects_of(n)), numbers)
    lists = {"Main/train": "0\n4\n", "Main/val": "1\r\n3\r\n", "Main/trainval": "0\n1\n3\n4\n"}
    lists |= {"Segmentation/train": "3\n", "Segmentation/val": "0\n", "Main/cat_train": "0 1\n4 -1"}
    root = write(
        files | {f"ImageSets/{name}.txt": text for name, text in lists.items()}, "VOCdevkit/VOC2012"
    )
    assert len(flags_in(refusal(source=root))) == 2
    report = convert(source=root, field=["x=JPEGImages", "y=SegmentationClass"])
    assert "in none of the lists: JPEGImages/1.jpg, JPEGImages/4.jpg" in said(report)
    assert "no field uses: Annotations/0.xml" in said(report)
    for split in ("train", "val"):
        theirs = datasets.VOCSegmentation(".", image_set=split)
        for (x, y), (image, target) in zip(dataconv.open(f"out/{split}"), theirs, strict=True):
            assert np.array_equal(x.permute(1, 2, 0), image) and np.array_equal(y, target)
    report = convert(source=root, field=["x=JPEGImages", "boxes=Annotations"])
    assert "part, pose" in said(report) and field("difficult", "out/train") == [[0, 1], [0]]
    for split in ("train", "val"):
        names = report.manifests[split].fields["labels"].classes
        theirs = datasets.VOCDetection(".", image_set=split)
        for (_, y), (_, target) in zip(dataconv.open(f"out/{split}"), theirs, strict=True):
            things = target["annotation"]["object"]
            assert y["boxes"].tolist() == [list(map(int, own["bndbox"].values())) for own in things]
            assert [names[n] for n in y["labels"]] == [own["name"] for own in things]


def with_box(**members):
    document = coco()
    document["annotations"][1] |= members
    return json.dumps(document)


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(30))
XML = each("{}.xml", voc_xml(objects_of(0)))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": json.dumps(coco(), indent=1)[:-40]}, r"a\.json, line \d+: .*end of the file"),
        ({"a.json": json.dumps(coco()).replace("], ", "] ", 1)}, r"a\.json, line 1: .*column"),
        ({"a.json": with_box(bbox=[1, 2, 3])}, r"a\.json.*annotations\[1\]\.bbox"),
        ({"a.json": with_box(category_id=2)}, r"a\.json.*categories 1, 3.*found 2"),
        ({"a.json": json.dumps(coco([0, 1]))}, r"2\.jpg: expected an entry for it in a\.json"),
        ({"a.json": json.dumps({"images": coco()["images"]})}, r"a\.json.*annotations"),
        ({"a.json": with_box(area="X").replace('"X"', "[" * 10**5)}, r"a\.json: .*levels"),
        (XML | {"1.xml": "<annotation>\n<object></annotation>"}, r"1\.xml, line 2: .*mismatched"),
        (
            XML | {"1.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e12;</a>'},
            r"1\.xml.*entit",
        ),
        (XML | {"1.xml": voc_xml([("cat", (1, 2, "", 4))])}, r"1\.xml.*<xmax> of object 1"),
        (XML | {"1.xml": " " * 16_000_001}, r"1\.xml.*at most 16"),
        (YOLO | {"labels/2.txt": "0 .5 .5 .1 .1\n0 .5 .5\n"}, r"2\.txt, line 2: .*'0 .5 .5'"),
        (YOLO | {"labels/2.txt": "0 10 10 5 5"}, r"2\.txt, line 1: expected fractions"),
        (YOLO | {"d.yaml": "names: [a]"}, r"0\.txt, line 1: expected a class below 1"),
        (YOLO | {"d.yaml": "nc: 2\nnames: [a, b\nx: 1"}, r"d\.yaml, line 3: expected YAML"),
        (
            YOLO | {"d.yaml": f"a0: &a0 {{k: v}}\n{ALIASES}names: [*a30]"},
            r"d\.yaml: expected names",
        ),
        (YOLO | {"d.yaml": "names: " + "[" * 10**5}, r"d\.yaml: .*levels"),
        (YOLO | {"classes.txt": "a\n\nb\n"}, r"classes\.txt, line 2: .*empty line"),
        (YOLO | {"train.txt": "0\n1\n", "val.txt": "1\n2\n"}, r"val\.txt.*1\.jpg.*train\.txt"),
        ({"a.json": with_box(category_id=10**5)}, r"a\.json.*category_id.*99999"),
        (XML | {"1.xml": "<annotation><bndbox/></annotation>"}, r"1\.xml.*<bndbox>.*elsewhere"),
        (YOLO | {"d.yaml": "names: {0: a, 1: b, 0: c}"}, r"d\.yaml: .*one value for '0'"),
        (YOLO | {"d.yaml": 'names: "\\U99999999"'}, r"d\.yaml: expected YAML"),
        (YOLO | {"d.yaml": f"%YAML 1.{'9' * 5000}\n---\nnames: [a]"}, r"d\.yaml: expected YAML"),
        (
            YOLO | {"d.yaml": "names: [a, b]", "val/classes.txt": "b\na"},
            r"'a' in d\.yaml and 'b' in val/classes\.txt.*each split alone",
        ),
        (YOLO | {"train.txt": "0\n1", "train_list.txt": "0"}, r"train\.txt, train_list\.txt"),
        ({"metadata.jsonl": '{"file_name": "0.jpg"}\n{"file_name" 1}'}, r"jsonl, line 2: .*JSON"),
    ],
)
def test_bad_annotations_name_the_file_and_the_cause(files, cause):
    with pytest.raises(DataconvError, match=cause):
        convert(photos() | files)


ROWS = [{"file_name": f"{n}.jpg", "text": f"a cat, {n}", "Age (days)": n * 1.5} for n in NUMBERS]
METADATA = {
    "metadata.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "metadata.csv": "file_name,text,Age (days)\n"
    + "".join('{},"{}",{}\n'.format(*r.values()) for r in ROWS),
}


@pytest.mark.parametrize("name", METADATA)
def test_hugging_faces_metadata(name):
    for split in ("train", "test"):
        write(photos(f"{split}/{{}}.jpg") | {f"{split}/{name}": METADATA[name]})
    assert not convert().left_out
    assert read_all("out/test", "y", "age_days") == [[row["text"] for row in ROWS], [0, 1.5, 3]]


def test_lists_in_json_are_tags_or_vectors_and_objects_are_named():
    rows = [
        {"file": f"{n}.jpg", "tags": ["a b", "c"][n:], "at": [n, 2], "o": {"k": 1}} for n in NUMBERS
    ]
    write({"rows.json": json.dumps(rows)}, ".")
    report = convert(photos(), label_file="rows.json", label="tags", field="at=at")
    assert read_all("out", "y", "at") == [[[1, 1], [0, 1], [0, 0]], [[0, 2], [1, 2], [2, 2]]]
    assert dataconv.open("out").classes == ["a b", "c"] and "rows.json: o" in said(report)


TABLE = """id,label,Age,city,note,tags,rust,scab
0,b,31,Ulm,x y,a c,1,0
1,a,,Rom,,c,1,1
2,b,4.5,Ulm,z,,0,0
"""


def test_further_columns_of_a_label_table_are_fields():
    report = convert(
        photos() | {"t.csv": TABLE}, field=["age=Age", "town:category=city", "note:text=note"]
    )
    assert read_all("out", "y", "town", "note") == [[1, 0, 1], [1, 0, 1], ["x y", "", "z"]]
    assert np.array_equal(field("age"), [31, np.nan, 4.5], equal_nan=True)
    assert [entry.names for entry in report.left_out] == [["tags", "rust", "scab"]]
    convert(field="y:tags=tags")
    assert field("y") == [[1, 1], [0, 1], [0, 0]] and dataconv.open("out").classes == ["a", "c"]


@pytest.mark.parametrize("options", [{"label": "rust,scab"}, {"field": "y=rust,scab"}])
def test_a_column_for_each_label_keeps_its_names(options):
    report = convert(photos() | {"t.csv": TABLE}, **options)
    assert field("y") == [[1, 0], [1, 1], [0, 0]]
    assert report.manifests[""].fields["y"].columns == ["rust", "scab"]


def test_class_folders_come_before_metadata():
    files = photos("cat/{}.jpg") | photos("dog/{}.jpg")
    convert(files | {"metadata.csv": "file_name,by\n" + "".join(f"{p},{p[0]}\n" for p in files)})
    assert read_all("out", "y", "by") == [[0, 0, 0, 1, 1, 1], list("cccddd")]
    assert "fits both" in said(convert({"metadata.csv": "file_name,by\n0.jpg,ann\n"}))
    assert field("y") == [0, 0, 0, 1, 1, 1]


def test_rows_of_several_captions_are_all_kept():
    table = "image,caption\n" + "".join(f"{n}.jpg,A dog {n}{k}\n" for k in "ab" for n in NUMBERS)
    assert "--field y:text=caption" in refusal(photos() | {"captions.txt": table})
    assert not convert(field="y:text=caption").left_out
    assert field("y") == [f"A dog {n}a\nA dog {n}b" for n in NUMBERS]


def test_metadata_adds_no_field_to_a_dataset_that_is_appended_to():
    table = "file_name,label,age\n" + "".join(f"{n}.jpg,{n % 2},9\n" for n in NUMBERS)
    convert(photos("{}.jpg") | {"t.csv": table})
    more = write(photos("a/{}.jpg") | {"a/metadata.csv": table}, "more")
    assert "age" in said(dataconv.convert(more, "out", append=True, workers=1))
    assert field("y") == [0, 1, 0] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[{},{}]", "empty ones"),
        ("[[],[]]", "empty ones"),
        ('{"0.jpg": "a", "1.jpg": "a", "2.jpg": "b", "0.jpg": "b"}', "one value for '0.jpg'"),
    ],
)
def test_bad_labels_in_json(text, cause):
    assert cause in refusal(photos() | {"l.json": text}, label_file="l.json")


PETS = [f"{name}_{n}" for name in ("cat", "dog") for n in range(2)]
BOX = voc_xml(objects_of(1))


def listing(row, names=PETS):
    return "".join(row.format(name, name[0]) + "\n" for name in names)


@pytest.mark.parametrize(
    "beside",
    [
        each("xml/{}.xml", BOX, PETS),
        {"a.json": json.dumps(coco(range(2), "cat_{}.jpg"))},
        {"metadata.jsonl": listing('{{"file_name": "{}.jpg", "width": 32}}')},
    ],
)
def test_labels_in_file_names_come_before_annotations(beside):
    report = convert(each("{}.jpg", photo(), PETS) | beside)
    assert field("y") == [0, 0, 1, 1] and dataconv.open("out").classes == ["cat", "dog"]
    assert ("--field boxes=" in said(report)) != ("metadata.jsonl" in beside)


@pytest.mark.parametrize(
    "kinds", [("2007", "2008"), ("IMG", "DSC"), ("video1", "video2"), ("BloodImage",)]
)
def test_names_that_give_no_classes_leave_the_boxes(kinds):
    names = [f"{kind}_000{n}" for kind in kinds for n in range(2)]
    convert(each("{}.jpg", photo(), names) | each("{}.xml", BOX, names))
    assert field("boxes") == [[[1, 2, 11, 12]]] * len(names)


def test_a_table_with_boxes_gives_its_labels_unless_they_conflict():
    table = "file,label,xmin\n0.jpg,a,1\n1.jpg,b,1\n2.jpg,a,1\n2.jpg,a,5\n"
    told = said(convert(photos() | each("xml/{}.xml", BOX) | {"labels.csv": table}))
    assert field("y") == [0, 1, 0] and "aren't read" in told and "repeated" not in told
    convert({"labels.csv": table + "2.jpg,b,9\n"})
    assert field("boxes") == [[[1, 2, 11, 12]]] * 3


def test_descriptions_that_recur_are_classes():
    table = "file_name,description\n" + listing("{}.jpg,a {} b")
    convert(each("{}.jpg", photo(), PETS) | {"metadata.csv": table})
    assert field("y") == [0, 0, 1, 1] and dataconv.open("out").classes == ["a c b", "a d b"]


def test_label_names_a_column_of_the_label_table_beside_metadata():
    files = {"metadata.csv": "file_name,w\n" + listing("{}.jpg,3", "abcdefghijklmnopqrst")}
    files["labels.csv"] = "file,kind,by\n" + listing("{}.jpg,{},me", "abcdefghijklmnopqrst")
    convert(each("{}.jpg", photo(), "abcdefghijklmnopqrst") | files, label="kind")
    assert field("y") == list(range(20))


@pytest.mark.parametrize(
    ("name", "table", "labels"),
    [
        ("metadata.csv", "file_name,by,at\n" + listing("{}.jpg,me,1", "012"), []),
        ("labels.csv", "file_name,label\n" + listing("{}.jpg,b", "012"), [[1, 1, 1]]),
    ],
)
def test_training_keeps_its_labels_whatever_the_test_table_is(name, table, labels):
    own = "file_name,label\n0.jpg,a\n1.jpg,b\n2.jpg,a\n"
    tables = {"train/metadata.csv": own, f"test/{name}": table}
    convert(photos("train/{}.jpg") | photos("test/{}.jpg") | tables)
    assert field("y", "out/train") == [0, 1, 0] and read_all("out/test")[1:] == labels


def test_a_column_of_mask_files_stops_the_run():
    table = "file_name,mask_file_name\n" + listing("img/p{0}.jpg,gt/q{0}.png", "012")
    files = photos("img/p{}.jpg") | each("gt/q{}.png", mask) | {"metadata.csv": table}
    assert "found file_name, mask_file_name" in refusal(files)


def test_captions_that_are_counted_after_the_name():
    table = "".join(f"{n}.jpg#{k}\tA dog , {n}{k} .\n" for n in NUMBERS for k in range(2))
    assert "--field y:text=1" in refusal(photos() | {"token.txt": table}, reader="images")
    convert(field="y:text=1")
    assert field("y")[2] == "A dog , 20 .\nA dog , 21 ."


@pytest.mark.parametrize("classes", [("blank", "crack", "rust"), ("with_mask", "without")])
def test_a_class_of_flat_pictures_is_no_masks(classes):
    flat, *others = classes
    other = LOW if len(others) == 1 else photo(0, "PNG")
    convert(
        each(f"{flat}/{{}}.png", mask) | {f"{c}/{n}.png": other for c in others for n in NUMBERS}
    )
    assert dataconv.open("out").classes == list(classes)


def test_a_coco_file_keeps_to_its_split_and_to_the_ids_of_the_others():
    document = json.dumps(coco())
    assert "found none" in refusal(photos("val/{}.jpg") | {"json/train.json": document})
    convert(photos("train/{}.jpg") | {"json/valid.json": document})
    assert field("labels", "out/val") == [[3, 1], [3], []]
    renumbered = document.replace('id": 3', 'id": 4')
    assert "category 3 to be 'dog'" in refusal({"json/valid.json": renumbered})


def test_voc_boxes_are_found_wherever_they_stand():
    box = "<bndbox><xmin>3</xmin><ymin>4</ymin><xmax>5</xmax><ymax>6</ymax></bndbox>"
    texts = [
        BOX.replace("<object>", "<outputs><object>").replace("</object>", "</object></outputs>"),
        BOX.replace("object>", "Object>").replace("<size>", "<source/><size>"),
        BOX.replace("</object>", f"{box}</object>"),
    ]
    assert "part, pose, source" in said(convert(photos() | each("xml/{}.xml", texts.__getitem__)))
    assert field("boxes") == [[[1, 2, 11, 12]]] * 2 + [[[1, 2, 11, 12], [3, 4, 5, 6]]]


def test_a_polygon_along_the_border_has_no_keypoints():
    lines = ["0 0.25 0.25 0.5 0.25 0.75 0.5 1 0.75 0.5 1", "0 0.25 0.25 1 0.25 0.5 1"]
    convert(photos() | each("labels/{}.txt", lambda n: lines[n % 2]))
    assert field("boxes") == [[[8, 6, 32, 24]]] * 3


def test_yolo_keeps_names_with_numbers_and_samples_named_like_lists():
    names = ["a1", "a2", "test"]
    for images, labels in (("train", "train"), ("val", "valid")):
        write(each(f"images/{images}/{{}}.jpg", photo(), names))
        write(each(f"labels/{labels}/{{}}.txt", "1 0.5 0.5 0.5 0.5", names))
    report = convert({"classes.txt": "1 euro\n2 euro\n5 euro"})
    assert field("labels", "out/train") == field("labels", "out/val") == [[1]] * 3
    assert report.manifests["val"].fields["labels"].classes == ["1 euro", "2 euro", "5 euro"]


@pytest.mark.parametrize("name", ["{}", "a_jpg.rf.f{}"])
@pytest.mark.parametrize(("ending", "content"), [(".xml", BOX), (".txt", "0 0.5 0.5 0.5 0.5\n")])
def test_a_tar_of_images_and_boxes_is_read_like_its_folder(name, ending, content):
    convert(photos(f"{name}.jpg") | each(name + ending, content))
    expected = read_all("out", "boxes", "labels", "key")
    convert(source=shutil.make_archive("packed", "gztar", "src"))
    assert read_all("out", "boxes", "labels", "key") == expected


def test_roboflows_masks_in_a_tar_have_their_names():
    files = photos("a_jpg.rf.f{}.jpg") | each("a_jpg.rf.f{}_mask.png", mask)
    write(files | {"_classes.csv": "Pixel Value, Class\n0, background\n1, dog\n2, cat"})
    assert not convert(source=shutil.make_archive("packed", "tar", "src")).left_out
    assert field("y") == MASKS and dataconv.open("out").classes == ["background", "dog", "cat"]


def test_a_tar_of_images_and_captions_stays_a_webdataset():
    write(photos("{}.jpg") | each("{}.txt", "2 cats, 0.5 m apart"))
    assert "as webdataset" in said(convert(source=shutil.make_archive("packed", "tar", "src")))
    assert field("txt") == ["2 cats, 0.5 m apart"] * 3


def test_public_masks(corpus):
    data = dataconv.open(convert(source=corpus / "voc-seg"))
    assert [sum(int(own.sum()) for own in column) for column in zip(*data, strict=True)] == [
        137110092,
        5074739,
    ]
    assert {0, 6, 7} <= {n for _, y in data for n in y.unique().tolist()} and data.classes[
        1
    ] == "aeroplane"


@pytest.mark.parametrize(
    ("name", "split", "counts", "first"),
    [
        ("coco8", "train", [8, 2, 2, 1], [45, 1.1, 187.7, 612.7, 473.5]),
        ("coco-json", "", [3, 6, 3], [15, 191, 107, 314, 328]),
    ],
)
def test_public_boxes(corpus, name, split, counts, first):
    boxes, labels = read_all(convert(source=corpus / name).path / split, "boxes", "labels")
    assert list(map(len, boxes)) == counts
    assert [labels[0][0], *boxes[0][0]] == pytest.approx(first, abs=0.06)


def test_public_voc_boxes(corpus):
    report = convert(source=corpus / "bccd-voc")
    names = report.manifests["train"].fields["labels"].classes
    found = (n for path in report.splits.values() for own in field("labels", path) for n in own)
    assert Counter(names[n] for n in found) == {"RBC": 162, "WBC": 10, "Platelets": 9}
