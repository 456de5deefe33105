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
    return [shlex.split(line) for line in lines if line.startswith("--field ")]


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
    assert message.startswith(f"src/{left}") and f"src/{lost}" in message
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


@pytest.mark.parametrize(
    ("files", "count"),
    [
        (photos("HR/{}.png") | each("LR/{}.png", LOW), 1),
        (each("images/{}.npy", VOLUME) | each("labels/{}.npy", VOLUME), 2),
        (photos() | each("roads/{}.png", mask) | each("roofs/{}.png", mask), 2),
        (photos() | each("masks/{}.png", mask) | each("xml/{}.xml", voc_xml(objects_of(0))), 2),
        (photos("{}.jpg") | each("{}_a.png", mask) | each("{}_b.png", mask), 2),
        (photos("{}.jpg") | each("{}.txt", "cat\n"), 2),
    ],
)
def test_what_is_not_plain_stops_with_commands_that_work(files, count):
    commands = flags_in(refusal(files))
    assert len(commands) == count
    for number, command in enumerate(commands):
        result = cli("convert", "src", *command, "-o", number, "--workers", 1)
        assert result.exit_code == 0, result.output
        assert [len(sample) for sample in dataconv.open(str(number))] == [2] * 3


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
