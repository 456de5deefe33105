"""Shards are written while the source is read, and end as if all had been known from the start."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy
from helpers import COMMAND, read_all, run, said, snapshot, write

import dataconv
from dataconv import DataconvError
from dataconv.manifest import read_manifest

linux = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux what was written")
FILES, ROWS, SHARD = 24, 48, "300kB"


def samples_of(number):
    random = np.random.default_rng(number)
    return [(random.random((40, 30), "f4"), "mnop"[row % 4]) for row in range(ROWS)]


# What becomes of the samples of a late file.
SURPRISES = {
    "none": lambda samples: samples,
    "a class that sorts last": lambda samples: [(x, "z") for x, _ in samples],
    "a class that sorts first": lambda samples: [(x, "a") for x, _ in samples],
    "another dtype": lambda samples: [(x.astype("f8"), y) for x, y in samples],
    "a ragged sample": lambda samples: [(samples[0][0][:3], "m"), *samples[1:]],
}


def source(surprise="none", at=FILES - 3, folder="src"):
    """A pickle of samples for each part. It returns all the samples."""
    parts = [samples_of(number) for number in range(FILES)]
    parts[at] = SURPRISES[surprise](parts[at])
    write({f"{n:02}.pkl": pickle.dumps(part) for n, part in enumerate(parts)}, folder)
    return [sample for part in parts for sample in part]


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def written_by(*arguments, **options):
    """The bytes that a conversion in this process writes, for each of its output's."""
    before = psutil.Process().io_counters().write_chars
    report = dataconv.convert(*arguments, workers=1, **options)
    return (psutil.Process().io_counters().write_chars - before) / size_of(report.path)


def require_the_bytes_of_two_passes(*arguments, **options):
    """A command whose source has new times is compared with its output, without any drafts."""
    for path in Path(arguments[0]).rglob("*.*"):
        os.utime(path, (1, 1))
    report = dataconv.convert(*arguments, workers=1, **options)
    assert not report.written and "has changed" in said(report)


def require_samples(folder, samples):
    data = dataconv.open(folder)
    assert len(data) == len(samples) and data.classes == sorted({y for _, y in samples})
    for place in [*range(0, len(samples), 61), len(samples) - 1]:
        x, y = data[place]
        assert (x.tolist(), data.classes[y]) == (samples[place][0].tolist(), samples[place][1])


@linux
@pytest.mark.parametrize("surprise", SURPRISES)
def test_a_late_surprise_rewrites_what_it_touches(to, surprise):
    samples, options = source(surprise), {"to": to, "shard_size": SHARD, "ragged": True}
    written = written_by("src", "out", **options)
    # A tar has its labels all through it.
    touches_all = "class" not in surprise or (to == "webdataset" and "first" in surprise)
    assert written < (2.2 if touches_all and surprise != "none" else 1.1)
    require_samples("out", samples)
    require_the_bytes_of_two_passes("src", "out", **options)
    assert sorted(os.listdir()) == ["out", "src"]
    values = np.concatenate([x.ravel() for x, _ in samples])
    statistics = read_manifest(Path("out")).fields["x"].statistics
    assert (statistics["count"], statistics["mean"]) == (len(values), pytest.approx(values.mean()))


@linux
def test_a_late_fraction_rewrites_only_a_memmaps_labels():
    for number in range(FILES):
        x = np.random.default_rng(number).random((ROWS, 1000), "f4")
        write({f"{number:02}.pkl": pickle.dumps([(own, 1 + (number == 22) / 2) for own in x])})
    assert written_by("src", "out", to="memmap", shard_size=SHARD) < 1.25
    assert np.load("out/y.npy")[::ROWS].tolist() == [1] * 22 + [1.5, 1]
    require_the_bytes_of_two_passes("src", "out", to="memmap", shard_size=SHARD)


@pytest.mark.parametrize("at", [0, 11])
def test_a_misfit_is_left_out_wherever_it_comes(to, at):
    samples, options = source("a ragged sample", at), {"to": to, "shard_size": SHARD}
    with pytest.raises(DataconvError, match="--ragged"):
        dataconv.convert("src", "out", workers=1, **options)
    report = dataconv.convert("src", "out", workers=1, skip_bad=True, **options)
    assert f"{FILES} of {FILES} parts were reused" in said(report)
    del samples[at * ROWS]
    require_samples("out", samples)
    require_the_bytes_of_two_passes("src", "out", skip_bad=True, **options)


def test_the_usual_shape_may_change_late(to):
    """The samples of the first shards turn out to be the odd ones."""
    parts = [samples_of(0)[:8]] + [[(x[:2], y) for x, y in samples_of(n)] for n in (1, 2)]
    write({f"{n}.pkl": pickle.dumps(part) for n, part in enumerate(parts)})
    dataconv.convert("src", "out", to=to, shard_size="9kB", skip_bad=True, workers=1)
    require_samples("out", parts[1] + parts[2])


def test_a_late_name_renumbers_a_tables_column(to):
    towns = [["Oslo", "", "Rome"]] * 5 + [["Bern", "Oslo", "Rome"]]
    for number, names in enumerate(towns):
        rows = [f"{row}.5,{names[row % 3]},{row % 2}\n" for row in range(300)]
        write({f"{number}.csv": "size,town,label\n" + "".join(rows)})
    options = {"to": to, "shard_size": "7kB" if to != "webdataset" else "500kB"}
    (x,) = read_all(dataconv.convert("src", "out", workers=1, **options), "x")
    assert np.array_equal([row[1] for row in x[:3] + x[-3:]], [1, np.nan, 2, 0, 1, 2], True)
    require_the_bytes_of_two_passes("src", "out", **options)


def test_splits_share_the_classes_of_a_later_one(to):
    train, test = source(folder="src/train"), source("a class that sorts first", 0, "src/test")
    dataconv.convert("src", "out", to=to, shard_size=SHARD, workers=1)
    require_samples("out/test", test)
    assert read_all("out/train", "y") == [["amnop".index(y) for _, y in train]]
    require_the_bytes_of_two_passes("src", "out", to=to, shard_size=SHARD)


@linux
@pytest.mark.parametrize("harm", ["none", "a changed byte", "a lost file", "another shard size"])
def test_a_run_resumes_from_its_shards(to, harm):
    source()
    dataconv.convert("src", "right", to=to, shard_size=SHARD, workers=1)
    intact = Path("src/20.pkl").read_bytes()
    write({"20.pkl": intact[:-9].replace(b"numpy", b"mumpy")})
    with pytest.raises(DataconvError, match=r"20\.pkl"):
        size = "200kB" if harm == "another shard size" else SHARD
        dataconv.convert("src", "out", to=to, shard_size=size, workers=1)
    assert size_of("out.partial") < size_of("right")
    largest = max(Path("out.partial/staged/dataset").iterdir(), key=lambda p: p.stat().st_size)
    if harm == "a changed byte":
        data = bytearray(largest.read_bytes())
        data[-30_000:-27_000] = bytes(3000)
        largest.write_bytes(data)
    elif harm == "a lost file":
        largest.unlink()
    write({"20.pkl": intact})
    written = written_by("src", "out", to=to, shard_size=SHARD)
    assert snapshot("out") == snapshot("right")
    assert harm != "none" or written < 0.35


def test_a_generator_may_fill_one_array_again():
    def batches():
        x = np.empty((2, 3), "f4")
        for number in range(5000):
            x[:] = number
            yield x, 0

    (x,) = read_all(dataconv.convert(batches(), "out", shard_size="20kB"), "x")
    assert [own[0][0] for own in x] == list(range(5000))


@pytest.mark.parametrize("flags", [[], ["--shuffle"], ["--ragged"]])
def test_the_disk_holds_little_more_than_the_output(flags):
    if flags == ["--shuffle"]:  # Its chunks take 8 MB each.
        write({f"{n}.pkl": pickle.dumps(samples_of(n) * 30) for n in range(10)})
    else:
        source("a ragged sample" if flags else "none")
    command = [*COMMAND, "convert", "src", "-o", "out", "--shard-size", SHARD, "--workers", "2"]
    peak = 0
    with subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            # It stands still, so that no file is counted under two names.
            (own := psutil.Process(process.pid)).suspend()
            with suppress(FileNotFoundError):  # A worker may rename one.
                peak = max(peak, size_of("out.partial"))
            own.resume()
            time.sleep(0.01)
    assert process.returncode == 0 and 0.3 < peak / size_of("out") < 1.25


def test_a_slow_source_is_saved_before_its_shard_is_full():
    write({f"{n % 2}/{n}.slow": b"1" * 5_000_000 for n in range(8)})
    reader = """
import os, time, dataconv
class Slow(dataconv.FileReader):
    suffixes = (".slow",)
    def samples(self, file):
        if "DIES" in os.environ and os.path.exists("out.partial/staged/0.json"):
            os._exit(9)
        time.sleep(0.5 * ("DIES" in os.environ))
        yield [1.5, 2.5]
"""
    Path("slow.py").write_text(reader)
    arguments = "convert", "src", "-o", "out", "--from", "slow:Slow", "--workers", "1"
    assert run(*arguments, env=os.environ | {"DIES": "1"}).returncode == 9
    assert "Resumed" in run(*arguments).stderr


def test_a_shard_has_the_bytes_that_the_safetensors_library_writes():
    dtypes = "bool u1 i1 u2 i2 f2 u4 i4 f4 u8 i8 f8".split()
    arrays = {f"a{number}": np.ones((3, 5), dtype) for number, dtype in enumerate(dtypes)}
    dataconv.convert(
        arrays, "out", field=["x=a8", *(f"{name}={name}" for name in arrays if name != "a8")]
    )
    data = Path("out/shard-00000.safetensors").read_bytes()
    assert len(tensors := safetensors.numpy.load(data)) == len(dtypes) + 2
    assert safetensors.numpy.save(tensors) == data


def test_a_draft_that_was_cut_is_read_again():
    for number in range(6):
        rows = [f"{row}.5,{'ab'[row % 2]},{row % 2}\n" for row in range(300)]
        write({f"{number}.csv": "size,town,label\n" + "".join(rows)})
    intact = Path("src/5.csv").read_text()
    write({"5.csv": intact + "1,2,3,4,5\n"})
    with pytest.raises(DataconvError, match=r"5\.csv"):
        dataconv.convert("src", "out", shard_size="15kB", workers=1)
    Path("out.partial/staged/dataset/shard-00001.safetensors").write_bytes(b"")
    write({"5.csv": intact})
    dataconv.convert("src", "out", shard_size="15kB", workers=1)
    assert snapshot("out") == snapshot(dataconv.convert("src", shard_size="15kB", workers=1).path)


def test_an_older_receipt_stays_true_though_other_fields_are_copied(to):
    """A run is killed before it writes its receipts, which leaves those of the run before."""
    for number in range(8):
        pairs = [(np.full(500, number, "f4"), 5 + row % 2) for row in range(20)]
        write({f"{number}.pkl": pickle.dumps(pairs)})
    write({"7.pkl": Path("src/7.pkl").read_bytes().replace(b"numpy", b"mumpy")})
    options = {"to": to, "shard_size": "60kB", "workers": 1}
    with pytest.raises(DataconvError):
        dataconv.convert("src", "out", reindex_labels=True, **options)
    receipts = {path: path.read_bytes() for path in Path("out.partial/staged").glob("*.json")}
    with pytest.raises(DataconvError):
        dataconv.convert("src", "out", **options)
    for path, content in receipts.items():
        path.write_bytes(content)
    Path("src/7.pkl").unlink()
    assert read_all(dataconv.convert("src", "out", **options), "y") == [[5, 6] * 70]
