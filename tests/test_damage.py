"""Flipped bytes, files that lie, and a handful of the fault run's kills."""

import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import tab_folder
from safetensors.numpy import load_file, save_file

import dataconv
from dataconv import DataconvError
from dataconv.formats.open_dataset import find_damage
from dataconv.manifest import file_checksum, read_manifest

OUT = Path("out")


def test_verify_finds_every_flipped_byte(to):
    tab_folder(2, ragged=True)
    dataconv.convert("src", OUT, to=to)
    chance = random.Random(0)
    for path in OUT.iterdir():
        intact = path.read_bytes()
        for place in range(0, len(intact), 1 + len(intact) // 3000):
            changed = bytearray(intact)
            changed[place] ^= 1 << chance.randrange(8)
            path.write_bytes(changed)
            try:
                damage = find_damage(OUT, read_manifest(OUT), lambda size: None)
            except DataconvError as error:
                damage = [str(error)]
            assert path.name in "".join(damage), (path, place)
        path.write_bytes(intact)


def with_first_file(manifest, **changes):
    return replace(manifest, files=[replace(manifest.files[0], **changes), *manifest.files[1:]])


def with_field(manifest, name, **changes):
    changed = replace(manifest.fields[name], **changes)
    return replace(manifest, fields=manifest.fields | {name: changed})


LIES = {
    "path above": lambda m: with_first_file(m, path="../secret"),
    "absolute path": lambda m: with_first_file(m, path="/etc/hostname"),
    "windows path": lambda m: with_first_file(m, path="C:\\secret"),
    "absurd count": lambda m: replace(with_first_file(m, count=10**15), count=10**15),
    "larger count": lambda m: replace(with_first_file(m, count=31), count=31),
    "a list as a count": lambda m: with_field(m, "y", class_counts={"0": []}),
    "a negative length": lambda m: with_field(m, "x", shape=(-4, -3)),
    "numbers as an image": lambda m: with_field(m, "x", kind="image"),
    "unknown kind": lambda m: with_field(m, "x", kind="hologram"),
    "text as a figure": lambda m: with_field(
        m, "x", statistics=m.fields["x"].statistics | {"min": "a"}
    ),
    "no files": lambda m: replace(m, files=[]),
    "a file twice": lambda m: replace(m, files=m.files * 2),
    "absurd shape": lambda m: with_field(m, "x", shape=(2**60, 2**60)),
    "wider dtype": lambda m: with_field(m, "x", dtype="float64"),
    "text as numbers": lambda m: with_field(m, "x", dtype="str"),
    "unknown encoding": lambda m: with_field(m, "x", encoding="pickle"),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_manifest_that_lies_is_refused_though_its_checksum_is_right(to, lie):
    tab_folder()
    dataconv.convert("src", OUT, to=to)
    (OUT / "manifest.json").write_bytes(LIES[lie](read_manifest(OUT)).to_bytes())
    with pytest.raises(DataconvError, match="damaged"):
        dataconv.open(OUT)


@pytest.mark.parametrize("value", [-1, 10**9, 2**63 - 1])
@pytest.mark.parametrize(
    ("to", "name"), [("shards", "x.offsets"), ("shards", "x.shapes"), ("webdataset", "x.spans")]
)
def test_an_index_that_lies_is_refused(to, name, value):
    tab_folder(ragged=True)
    manifest = dataconv.convert("src", OUT, to=to).manifests[""]
    path = OUT / manifest.files[-1].path
    arrays = {key: array.copy() for key, array in load_file(path).items()}
    arrays[name].flat[3] = value
    save_file(arrays, path)
    honest = replace(manifest.files[-1], size=path.stat().st_size, checksum=file_checksum(path))
    (OUT / "manifest.json").write_bytes(
        replace(manifest, files=[*manifest.files[:-1], honest]).to_bytes()
    )
    with pytest.raises(DataconvError, match="offsets"):
        dataconv.open(OUT)


def test_a_handful_of_kills():
    script = Path(__file__).parents[1] / "benchmarks" / "faults.py"
    command = [sys.executable, script, "work", "--kills", "5", "--count", "300"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["kills"] >= 5
