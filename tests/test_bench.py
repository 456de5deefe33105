import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from helpers import COMMAND, cli, noise, picture, snapshot, tab_folder, write
from PIL import Image

import dataconv


def bench(*arguments):
    result = cli("bench", *arguments, "--json", "--seconds", 1)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_plain_folder_is_measured_and_left_as_it_was():
    os.mkdir(folder := "leer ü 空")
    (result,) = bench(folder)
    assert result["kind"] in ("hdd", "ssd", "memory") and isinstance(result["cold"], bool)
    assert min(result[name] for name in ("sequential_mb_s", "random_iops", "small_files_s")) > 0
    assert len(result["iops_by_readers"]) == 4 and not result["epochs"] and not os.listdir(folder)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a folder in memory")
def test_reads_from_memory_are_not_called_cold():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        write({"data.bin": bytes(1 << 20)}, folder)
        (result,) = bench(folder)
    assert not result["cold"] and result["kind"] != "hdd"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no read-only folders")
def test_a_read_only_folder_is_measured_from_its_files():
    folder = write({"a.bin": os.urandom(1 << 21)})
    folder.chmod(0o555)
    changed = folder.stat().st_mtime_ns
    (result,) = bench(folder)
    assert "its own files" in " ".join(result["notes"]) and result["random_iops"] > 0
    assert folder.stat().st_mtime_ns == changed


@pytest.mark.parametrize("kind", ["text", "photos", "table"])
def test_a_source_ends_with_the_command_that_converts_it(kind):
    if kind == "text":
        tab_folder()
    elif kind == "photos":
        write({f"{n % 2}/{n}.jpg": picture(noise(300, 300 + n), "JPEG") for n in range(30)})
    else:
        write({"t.csv": "a,label\n" + "0.5,1\n1.5,0\n" * 15})
    before = snapshot("src")
    (result,) = bench("src")
    ways = [epoch["way"] for epoch in result["epochs"]]
    assert ways == ["as it stands", "as shards", "as memmap", "as webdataset"]
    assert result["samples"] == 30 and snapshot("src") == before
    assert ("--resize" in result["command"]) == (kind == "photos")
    assert cli(*result["command"].split()[1:]).exit_code == 0


def test_a_dataset_beside_its_source_as_text_and_as_a_chart(to):
    tab_folder()
    dataconv.convert("src", "out", to=to)
    result = cli("bench", "src", "out", "--seconds", 1, "--plot", "chart.png")
    assert result.stdout.split("\n")[0].split() == ["src", "out"]
    assert all(
        f"{way}, {state}" in result.stdout
        for way in ("DataLoader", "Loader")
        for state in ("cold", "cached")
    )
    assert Image.open("chart.png").width > 800
    assert cli("verify", "out").exit_code == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_removes_its_scratch_files(sent):
    os.mkdir("empty")
    with subprocess.Popen([*COMMAND, "bench", "empty"], stderr=subprocess.PIPE) as process:
        while not list(Path("empty").glob(".dataconv-bench-*/large")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(sent)
        assert process.wait(30) == 130
    assert not os.listdir("empty")


def test_a_source_takes_its_flags():
    write(
        {"t.csv": "unit,a,price\n" + "".join(f"{n // 9},{n * 7 % 13}.5,{n}.5\n" for n in range(90))}
    )
    result = cli("bench", "src", "--seconds", 1, "--label", "price", "--group-by", "unit", "--json")
    (found,) = json.loads(result.stdout)
    assert found["samples"] == 10 and found["command"].endswith("--label price --group-by unit")
