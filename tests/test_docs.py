"""The docs' `console` and `python` examples run. `sh` ones need a cluster or an install."""

import os
import pickle
import re
import shlex
import shutil
import struct
import subprocess
import sys
import wave
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import webdataset
from helpers import cli, noise, picture, read_all, run, sound, tab_folder, write

import dataconv
from dataconv.cli import convert

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def make_sources():
    x, y = np.random.default_rng(0).random((12, 3), np.float32), np.arange(12) % 2
    tab_folder(folder="txt-folder"), tab_folder(40, folder="more-files")
    shutil.make_archive("packed", "zip", "txt-folder")
    write({f"s{n}.csv": "1,2\n3,4\n" for n in range(3)}, "sequences")
    write({"targets.csv": "id,target\n0,1\n1,0\n2,1\n"}, ".")
    write({f"{n % 2}/{n}.jpg": picture(noise(60, 70 + n), "JPEG") for n in range(4)}, "photos")
    frame = pd.DataFrame(x, columns=["a", "b", "price"])
    frame.assign(label=y).to_csv("flowers.csv"), frame.assign(label=y).to_pickle("frame.pkl")
    frame.assign(id=range(12)).to_parquet("houses.parquet")
    pd.DataFrame(np.eye(12, 784, dtype=int)).assign(label=y).to_csv("pixels.csv", index=False)
    write({"pairs.pkl": pickle.dumps([*zip(x, y, strict=True)])}, ".")
    write({"odd.pkl": pickle.dumps({"signal": x, "kind": y})}, ".")
    np.save("X.npy", x), np.save("y.npy", y), np.savez("arrays.npz", x=x, y=y)
    write({"t10k-images-idx3-ubyte": struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8)}, "mnist")
    with webdataset.TarWriter("other.tar") as tar:
        for n in range(4):
            tar.write({"__key__": str(n), "npy": x[n], "cls": n % 2})
            os.makedirs(f"tensors/{n % 2}", exist_ok=True)
            torch.save(torch.tensor(x[n]), f"tensors/{n % 2}/{n}.pth")
    with h5py.File("scans.h5", "w") as file:
        file["x"], file["y"] = x, y
    frame.to_excel("book.xlsx", index=False)
    frame.assign(label=y).to_json("answers.jsonl", orient="records", lines=True)
    frame.assign(unit=np.arange(12) // 5, state=y).to_csv("runs.csv", index=False)
    houses = frame.assign(Id=range(12), city=["Bern", "Oslo"] * 6)
    tables = {"train.csv": houses, "test.csv": houses.drop(columns="price")}
    write({name: own.to_csv(index=False) for name, own in tables.items()}, "houses")
    write({f"{n % 2}/{n}.txt": f"It was film number {n}." for n in range(4)}, "reviews")
    write({f"{n % 2}/{n}.wav": sound(np.zeros(900 + n)) for n in range(4)}, "sounds")
    write({"a.vectors": x.tobytes()}, "vectors")
    write({"my_module.py": "def make_dataset(): return [([1.5, 2], 0), ([3.5, 4], 1)]"}, ".")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.stem
)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    make_sources()
    if page.stem not in ("README", "sources", "commands"):
        for to in ("shards", "memmap", "webdataset"):
            dataconv.convert("txt-folder", to=to)
        dataconv.convert("photos", resize=256)
        street = picture(noise(20, 30), "JPEG"), np.zeros((20, 30), "u1")
        dataconv.convert([street] * 16, "streets.shards")
    if page.stem == "sequences":
        dataconv.convert("sounds")
        pd.DataFrame({"a": np.arange(700) / 7, "b": 0.5}).to_csv("weather.csv", index=False)
    names = {}
    for kind, code in EXAMPLE.findall(page.read_text()):
        if kind == "python":
            exec(compile(code, page, "exec"), names)
        for line in code.splitlines() if kind == "console" else ():
            program, *arguments = shlex.split(line, comments=True)
            result = cli(*arguments)
            assert (program, result.exit_code) == ("dataconv", 0), f"{line}\n{result.output}"


def test_every_flag_is_in_the_manual_and_every_link_leads_somewhere():
    manual = (ROOT / "docs/commands.md").read_text()
    flags = {flag for option in convert.params for flag in option.opts if flag.startswith("--")}
    assert flags <= set(re.findall(r"--[a-z-]+", manual))
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in titles}
            assert anchor in {*anchors, ""}, (page, target, anchor)


def test_the_plugin_installs_and_reads():
    plugin = ROOT / "examples/wav_plugin"
    for name, code in re.findall(
        r'```\w+ title="(.+)"\n([^`]*)```', (ROOT / "docs/plugins.md").read_text()
    ):
        assert code in (plugin / name).read_text()
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", "site", plugin]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    for n, name in enumerate(["no/1.wav", "yes/1.wav", "yes/2.wav"]):
        with wave.open(str(write({name: ""}, "sounds") / name), "wb") as sound:
            sound.setparams((1, 1 if n == 2 else 2, 8000, 0, "NONE", ""))
            sound.writeframes(np.int16([n, -7]).tobytes())
    environment = os.environ | {"PYTHONPATH": os.path.abspath("site")}
    result = run("convert", "sounds", "--skip-bad", env=environment)
    assert "2.wav: expected 16 bits, found 8" in result.stderr
    assert read_all("sounds.shards") == [[[[0], [-7]], [[1], [-7]]], [0, 1]]
