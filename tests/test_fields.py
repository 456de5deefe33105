"""Fields behave by their kinds, whatever their names."""

import json
import shutil
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, noise, picture, read_all, tab_folder, write
from torch.utils.data import DataLoader

import dataconv
from dataconv import Loader, columns
from dataconv.manifest import read_manifest
from dataconv.messages import Notes
from dataconv.options import Options
from dataconv.readers.base import FieldPlan, Part, Plan, Reader
from dataconv.readers.registry import Origin

RELEASED = Path(__file__).parent / "released" / "v1"
FIELDS = ("photo", "species", "depth", "site", "note")


def photo(n):
    return noise(12, 16, seed=n)


def depth(n):
    return noise(6 + n % 2, 8, channels=1, seed=n)


class SightingReader(Reader):
    """A file is a sample's number. It has two encoded images, two categories, and no x or y."""

    suffixes = (".sighting",)

    def inspect(self, source):
        fields = {
            "photo": FieldPlan(store="original"),
            "depth": FieldPlan(store="original"),
            "site": FieldPlan(is_label=True),
        }
        return Plan(None, [Part(source.files)], fields, input="photo", label="species")

    def read(self, plan, part):
        numbers = [int(part.files.tree.read(path, 9)) for path in part.files.paths]
        yield {
            "photo": columns.from_files([picture(photo(n), "PNG") for n in numbers]),
            "depth": columns.from_files([picture(depth(n), "PNG") for n in numbers]),
            "species": columns.from_strings([("owl", "fox", "elk")[n // 2] for n in numbers]),
            "site": columns.from_strings([("north", "east")[n % 2] for n in numbers]),
            "note": columns.from_strings([f"seen {n} times" for n in numbers]),
            "key": columns.from_strings(part.files.paths),
        }


@pytest.fixture
def sightings(monkeypatch):
    entry = f"[dataconv.readers]\nsightings = {__name__}:SightingReader\n"
    metadata = "Metadata-Version: 2.1\nName: sightings\nVersion: 1\n"
    write({"entry_points.txt": entry, "METADATA": metadata}, "site/sightings-1.dist-info")
    monkeypatch.syspath_prepend(Path("site").absolute())
    return write({f"{n}.sighting": str(n) for n in range(4)})


def channels_first(pixels):
    return pixels.transpose(2, 0, 1).tolist()


def test_any_field_can_be_an_encoded_image_or_a_category(sightings, to):
    dataconv.convert(sightings, "out", to=to)
    fields = read_manifest(Path("out")).fields
    assert {name: (field.kind, field.encoding) for name, field in fields.items()} == {
        "photo": ("image", "image"),
        "species": ("category", "raw"),
        "depth": ("image", "image"),
        "site": ("category", "raw"),
        "note": ("text", "utf-8"),
        "key": ("text", "utf-8"),
    }
    assert read_all("out", *FIELDS) == [
        [channels_first(photo(n)) for n in range(4)],
        [1, 1, 0, 0],
        [channels_first(depth(n)) for n in range(4)],
        [1, 0, 1, 0],
        [f"seen {n} times" for n in range(4)],
    ]
    assert fields["site"].classes == ["east", "north"]
    pixels = np.concatenate([depth(n).ravel() for n in range(4)])
    assert fields["depth"].statistics["channels"][0]["mean"] == pytest.approx(pixels.mean())


def test_arguments_apply_to_the_input_and_label_of_any_name(sightings):
    dataconv.convert(sightings, "out", crop=10, classes=write({"c": "owl\nfox"}, "lists") / "c")
    data = dataconv.open("out", crop=8, dtype=torch.float32, target_transform=lambda y: y + 10)
    assert (data.fields, data.classes) == (("photo", "species"), ["owl", "fox"])
    x, y = next(iter(Loader(data, 4, batch_transform=lambda x: -x)))
    assert (-x[3]).tolist() == channels_first(photo(3)[2:10, 4:12])
    assert y.tolist() == [10, 10, 11, 11]


@pytest.mark.parametrize("loader", [Loader, DataLoader])
def test_a_second_image_field_is_decoded_and_padded_in_batches(sightings, loader):
    data = dataconv.open(dataconv.convert(sightings, "out"), fields=FIELDS, pad_value=7)
    depths = next(iter(loader(data, 2)))[2]
    assert depths.shape == (2, 1, 7, 8) and (depths[0, 0, 6] == 7).all()
    assert depths[1].tolist() == channels_first(depth(1))


def test_such_fields_survive_appending_shuffling_and_another_format(sightings):
    dataconv.convert(sightings, "out")
    dataconv.convert(
        write({f"{n}.sighting": str(n) for n in (3, 4, 5)}, "more"), "out", append=True
    )
    assert dataconv.open("out").classes == ["fox", "owl", "elk"]
    dataconv.convert("out", "mixed", to="webdataset", shuffle=True)
    before, after = (list(zip(*read_all(p, "key", *FIELDS), strict=True)) for p in ("out", "mixed"))
    assert len(before) == 6 and before != after and before == sorted(after)
    old, new = (read_manifest(Path(path)).fields for path in ("out", "mixed"))
    for name in FIELDS:
        assert (old[name].kind, old[name].classes) == (new[name].kind, new[name].classes)


def test_the_commands_show_such_fields(sightings):
    assert "cross_entropy" in cli("convert", sightings, "-o", "out").stdout
    assert "0 = fox (2), 1 = owl (2)" in cli("info", "out").stdout
    assert cli("preview", "out").exit_code == 0 and Path("out.png").stat().st_size


def test_an_image_is_one_by_its_kind_and_not_by_its_statistics():
    dataconv.convert([(np.zeros((3, 4, 4), np.uint8), 0)], "out")
    manifest = read_manifest(Path("out"))
    del manifest.fields["x"].statistics["channels"]
    Path("out/manifest.json").write_bytes(manifest.to_bytes())
    assert dataconv.open("out", crop=2)[0][0].shape == (3, 2, 2)


@pytest.mark.parametrize(
    ("name", "kind"), [("dense", "array"), ("ragged", "array"), ("images", "image")]
)
def test_a_released_manifest_gets_its_kinds_on_opening(name, kind, to):
    shutil.copytree(RELEASED / f"{name}.{to}", "old")
    written = json.loads(Path("old/manifest.json").read_text())
    assert "kind" not in written["fields"]["x"]
    fields = json.loads(cli("info", "old", "--json").stdout)["fields"]
    label = "category" if written["classes"] else "array"
    assert [fields[name]["kind"] for name in ("x", "y", "key")] == [kind, label, "text"]


def test_a_plan_is_frozen_and_its_reader_keeps_nothing():
    xs, _ = tab_folder(5)
    reader, source = Origin.of("src").open(Options().for_reading(), Notes(), Path(), False)
    plan = reader.inspect(source)
    with pytest.raises(FrozenInstanceError):
        plan.layout.dtype = None
    (batch,) = [
        f for part in plan.parts for f in type(reader)().read(plan, part) if type(f) is dict
    ]
    assert vars(reader) == {} and batch["x"].tolist() == [x.tolist() for x in xs]
