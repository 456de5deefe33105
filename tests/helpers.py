import io
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

import dataconv
from dataconv.cli import commands

COMMAND = [sys.executable, "-m", "dataconv"]


class Records:
    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def __getitem__(self, n):
        return self.records[n]


def write(files, folder="src"):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def tab_text(values, label):
    rows = [f"r{n}\t" + "".join(f"{v:.3f}\t" for v in row) for n, row in enumerate(values)]
    return "\n".join([f"label\t{label}", *rows]) + "\n"


def tab_folder(count=30, rows=4, ragged=False, folder="src"):
    """Writes the first user's kind of folder, and returns its samples and labels."""
    random = np.random.default_rng(0)
    lengths = random.integers(2, 9, count) if ragged else [rows] * count
    xs = [(random.integers(-800, 800, (n, 3)) / 8).astype(np.float32) for n in lengths]
    ys = [n * 3 // count for n in range(count)]
    write({f"{n}.txt": tab_text(xs[n], ys[n]) for n in range(count)}, folder)
    return xs, ys


def noise(height, width, channels=3, seed=0):
    """Random pixels, in small patches."""
    coarse = np.random.default_rng(seed).integers(
        0, 256, (height // 4 + 2, width // 4 + 2, 3), "u1"
    )
    patches = Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST)
    return np.asarray(patches)[..., :channels]


def picture(pixels, kind, **options):
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sound(values, rate=8000, subtype="PCM_16", format="WAV"):
    """A file of values of shape (T,) or (channels, T)."""
    import soundfile

    soundfile.write(file := io.BytesIO(), np.transpose(values), rate, subtype, format=format)
    return file.getvalue()


def opened(source, out="out", converting=None, **arguments):
    report = dataconv.convert(source, out, overwrite=True, **(converting or {}))
    return dataconv.open(report, **arguments)


def read_all(path, *fields):
    """Each field's samples, as lists of plain values."""
    data = dataconv.open(path, fields=fields or None)
    samples = [data[n] for n in range(len(data))]
    return [
        [v if isinstance(v, str) else v.tolist() for v in c] for c in zip(*samples, strict=True)
    ]


def converted(source, *fields, **options):
    return read_all(dataconv.convert(source, "out", overwrite=True, **options), *fields)


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def cli(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)))


def run(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def said(report):
    return "\n".join(report.guesses + report.notices)
