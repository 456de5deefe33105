"""WAV and FLAC, in folders, Parquet files and tars."""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, converted, noise, opened, picture, read_all, said, sound, write
from torch.utils.data import ConcatDataset

import dataconv
from dataconv import DataconvError


def clip(n, length=None):
    return np.int16([np.arange(length or 100 + n) * 50 - n])


def test_class_folders(to):
    files = {f"{'no' if n < 3 else 'yes'}/{n}.wav": sound(clip(n)) for n in range(5)}
    write(files | {"yes/5.FLAC": sound(clip(5), format="FLAC")})
    assert converted("src", to=to) == [[clip(n).tolist() for n in range(6)], [0, 0, 0, 1, 1, 1]]
    dataconv.convert("out", "again")
    about = dataconv.open("again").schema["x"]
    assert (about.kind, about.dtype, about.shape, about.sample_rate) == (
        "audio",
        "int16",
        (1, None),
        8000,
    )


def test_a_few_shorter_clips_are_no_damage_and_the_printed_python_trains():
    write({f"{n % 2}/{n}.wav": sound(clip(n, 100 if n else 60)) for n in range(30)})
    printed = cli("convert", "src").stdout
    exec(printed[printed.index("# Paste") :], names := {})
    assert (
        "8000 Hz" in printed and math.isfinite(names["loss"].item()) and names["x"].abs().max() <= 1
    )
    assert cli("preview", "src.shards").exit_code == 0


def test_labels_from_a_table_or_the_names():
    write({f"audio/c{n}.wav": sound(clip(n)) for n in range(4)})
    write(
        {"meta.csv": "filename,category\n" + "".join(f"c{n}.wav,{'ba'[n % 2]}\n" for n in range(4))}
    )
    assert converted("src")[1] == [1, 0, 1, 0]
    write({f"{n // 2}_{'ab'[n % 2]}_0.wav": sound(clip(n)) for n in range(6)}, "digits")
    assert converted("digits")[1] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("wrapped", [True, False])
def test_parquet(wrapped):
    cells = [
        {"bytes": sound(clip(n)), "path": "a"} if wrapped else sound(clip(n)) for n in range(4)
    ]
    texts = [f"say the number {n}" for n in range(4)]
    pd.DataFrame({"id": range(4), "audio": cells, "text": texts}).to_parquet("t.parquet")
    assert converted("t.parquet") == [[clip(n).tolist() for n in range(4)], texts]
    assert bytes(converted("t.parquet", field="x:array=audio")[0][0]) == sound(clip(0))


def test_depths_and_channels_are_made_alike():
    half = np.full((1, 4), 0.5)
    files = {"a/1.wav": sound(half), "a/2.wav": sound(half, subtype="PCM_24")}
    write(
        files
        | {
            "b/3.wav": sound([half[0], -half[0]], subtype="FLOAT"),
            "b/4.wav": sound(half, subtype="PCM_U8"),
        }
    )
    report = dataconv.convert("src", "out")
    assert "from -1 to 1" in said(report) and "3 mono clips" in said(report)
    assert [[own[0] for own in x] for x in read_all("out")[0]] == [[0.5, 0.5]] * 2 + [
        [0.5, -0.5],
        [0.5, 0.5],
    ]
    assert converted("src/a", dtype="float32")[0] == [half.tolist()] * 2


def test_two_rates_are_never_mixed():
    write({"a/1.wav": sound(clip(1)), "b/2.wav": sound(clip(2), 16000)})
    with pytest.raises(DataconvError, match=r"8000 Hz in a/1.wav, 16000 Hz in b/2.wav"):
        converted("src", skip_bad=True)
    slow, fast = opened("src/a", "slow"), opened("src/b", "fast")
    with pytest.raises(DataconvError, match="one sample rate"):
        dataconv.Loader(ConcatDataset([slow, fast]))
    with pytest.raises(DataconvError, match="8000 Hz in the dataset"):
        dataconv.convert("src/b", "slow", append=True)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
@pytest.mark.parametrize("kept", [0.999, 0.5, 0.001])
def test_a_cut_file_is_named(format, kept):
    whole = sound(np.random.default_rng(0).integers(-999, 999, 20_000, "i2"), format=format)
    write({f"0.{format}": whole, f"1.{format}": whole[: int(kept * len(whole))]})
    with pytest.raises(DataconvError, match=f"1.{format}: .*cut off"):
        converted("src")
    assert dataconv.convert("src", "out", skip_bad=True).count == 1


def test_a_dataset_of_this_format_version_opens(to):
    data = dataconv.open(Path(__file__).parent / "released" / "v2" / f"audio.{to}")
    assert [(x.tolist(), int(y)) for x, y in data] == [([[1, -2, 3]], 0), ([[4, -5]], 1)]
    assert (data.schema["x"].sample_rate, data.classes) == (8000, ["no", "yes"])


def test_a_wav_from_a_pipe_has_no_size():
    data = sound(clip(0))
    write({"a.wav": data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:]})
    assert converted("src") == [[clip(0).tolist()]]


@pytest.mark.parametrize(
    ("module", "name", "content", "command"),
    [
        ("soundfile", "a.wav", b"RIFF\0\0\0\0WAVE", "pip install soundfile"),
        ("h5py", "a.h5", b"\x89HDF\r\n\x1a\n", "pip install h5py"),
        ("python_calamine", "a.xlsx", b"PK", "pip install python-calamine"),
    ],
)
def test_a_missing_library_gives_its_command(monkeypatch, module, name, content, command):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataconvError, match=command):
        converted(write({name: content}), skip_bad=True)


@pytest.mark.parametrize("stray", ["cover.png", "testing_list.txt", "speakers.csv"])
def test_a_stray_file_is_not_the_dataset(stray):
    content = picture(noise(8, 8), "PNG") if "png" in stray else "a,label\n1.5,0\n2.5,1\n"
    write({f"{n % 2}/{n}.wav": sound(clip(n)) for n in range(20)} | {stray: content})
    assert dataconv.convert("src").count == 20


def test_a_table_beside_its_recordings_or_notes_is_still_read():
    rows = "".join(f"c{n}.wav,{n}.5,{n % 2}\n" for n in range(10))
    write({"t.csv": "clip,a,label\n" + rows} | {f"raw/c{n}.wav": sound(clip(n)) for n in range(10)})
    assert converted("src", features="a")[0][1] == [1.5]
    write({"t.csv": "clip,a,b,label\n" + rows.replace(".5,", ".5,0.25,")})
    assert converted("src")[0][1] == [1.5, 0.25]
    notes = {f"docs/{n}.md": "These are some notes." for n in range(10)}
    write({"t.csv": "clip,a,label\n" + rows, "talk.mp4": "x"} | notes, "noted")
    assert converted("noted")[0][1] == [1.5]
