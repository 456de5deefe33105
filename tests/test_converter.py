"""Resuming, overwriting, and what happens when things die."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, converted, read_all, run, said, snapshot, tab_folder, tab_text, write

import dataconv
from dataconv import DataconvError
from dataconv.converter import prefetch
from dataconv.converter.stage import StageTask
from dataconv.converter.workspace import LocalWorkspace
from dataconv.messages import Notes
from dataconv.options import Options
from dataconv.readers.base import Part
from dataconv.readers.discover import list_files, parse_roots
from dataconv.storage import system

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A source of several parts, and the bytes of an undisturbed conversion."""
    folder = tmp_path_factory.mktemp("large")
    text = tab_text([[0.5, 1.25, n] for n in range(60, 0, -1)], "{}")
    write({f"{n}.txt": text.format(n % 7) for n in range(16_000)}, folder / "src")
    dataconv.convert(folder / "src", folder / "out", workers=1, shard_size="2MB")
    return folder / "src", snapshot(folder / "out")


def test_bytes_depend_on_neither_workers_nor_times_nor_place(to):
    tab_folder(5000, rows=1)
    shutil.copytree("src", "copy", copy_function=shutil.copy)
    dataconv.convert("src", "one", to=to, workers=1, shard_size="50kB" if to == "shards" else "2MB")
    dataconv.convert(
        "copy", "two", to=to, workers=2, shard_size="50kB" if to == "shards" else "2MB"
    )
    assert snapshot("one") == snapshot("two")


def test_resuming_reuses_clean_parts_and_redoes_changed_ones():
    tab_folder(7000, rows=2)
    write({"6500.txt": "label\t1\nr0\toops\n"})
    with pytest.raises(DataconvError, match=r"6500\.txt"):
        dataconv.convert("src", "out", workers=1)
    with pytest.raises(DataconvError, match="unfinished"):
        dataconv.open("out")
    write(dict.fromkeys(["5.txt", "6500.txt"], tab_text([[1, 2, 3], [4, 5, 6]], 2)))
    report = dataconv.convert("src", "out", workers=1)
    assert "2 of 4 parts were reused" in said(report) and "Redone: 2 parts" in said(report)
    assert snapshot("out") == snapshot(dataconv.convert("src", "fresh", workers=1).path)
    assert sorted(os.listdir()) == ["fresh", "out", "src"]


def test_skip_bad_invalidates_nothing_but_other_options_do():
    tab_folder()
    write({"7.txt": ""})
    for options, reuse in (({}, True), ({"dtype": "float64"}, False)):
        with pytest.raises(DataconvError):
            dataconv.convert("src", "out", overwrite=True)
        report = dataconv.convert("src", "out", skip_bad=True, overwrite=True, workers=3, **options)
        assert ("Resumed" in said(report), "Redone" in said(report)) == (reuse, not reuse)
    entry = json.loads(Path("out/skipped.jsonl").read_text())
    assert (entry["file"], entry["line"], report.skipped, report.count) == ("7.txt", 1, 1, 29)


def test_a_damaged_scratch_file_is_redone():
    xs, _ = tab_folder()
    write({"29.txt": ""})
    with pytest.raises(DataconvError):
        dataconv.convert("src", "out")
    (scratch,) = Path("out.partial").rglob("*.npz")
    scratch.write_bytes(scratch.read_bytes().replace(xs[3].tobytes(), bytes(xs[3].nbytes)))
    assert converted("src", skip_bad=True)[0][3] == xs[3].tolist()


def test_repeating_a_finished_command():
    tab_folder()
    before = snapshot(dataconv.convert("src", "out").path)
    again = dataconv.convert("src", "out", workers=1)
    assert not again.written and not again.notices
    os.utime("src/3.txt", (1, 1))
    assert not dataconv.convert("src", "out").written
    with pytest.raises(DataconvError, match="--overwrite"):
        dataconv.convert("src", "out", to="memmap")
    write({"3.txt": Path("src/3.txt").read_text().replace("label\t0", "label\t1")})
    with pytest.raises(DataconvError, match="--overwrite"):
        dataconv.convert("src", "out")
    assert snapshot("out") == before and not Path("out.partial").exists()
    assert converted("src")[1][3] == 1


def test_a_failed_overwrite_leaves_the_old_dataset():
    tab_folder()
    before = snapshot(dataconv.convert("src", "out").path)
    write({"3.txt": "oops"})
    with pytest.raises(DataconvError):
        dataconv.convert("src", "out", overwrite=True)
    assert snapshot("out") == before


@pytest.mark.parametrize("name", ["out/notes.md", "out/x.npy", "out/runs/a.pt", "out.partial/a"])
def test_other_peoples_files_are_never_removed(name):
    tab_folder()
    dataconv.convert("src", "out")
    write({name: "mine"}, ".")
    with pytest.raises(DataconvError, match="Move"):
        dataconv.convert("src", "out", overwrite=True)
    assert Path(name).read_text() == "mine"


def test_an_old_dataset_that_was_moved_aside_comes_back():
    tab_folder()
    dataconv.convert("src", "out")
    write({"dataconv.lock": ""}, "out.partial")
    os.rename("out", "out.partial/old")
    assert not dataconv.convert("src", "out").written


def test_the_source_is_never_written_to(monkeypatch):
    tab_folder()
    before = snapshot("src")
    with pytest.raises(DataconvError, match="never written to"):
        dataconv.convert("src", "src/out")
    monkeypatch.chdir("src")
    assert dataconv.convert(".").path == Path.cwd().parent / "src.shards"
    assert snapshot(".") == before


def test_a_second_conversion_into_one_output_is_refused():
    tab_folder()
    with LocalWorkspace(Path("out")).claimed(resume=True):
        result = run("convert", "src", "-o", "out")
    assert result.returncode == 1 and "Another conversion" in result.stderr


def test_few_odd_shapes_are_damage_and_many_are_raggedness():
    tab_folder(20)
    write({"4.txt": tab_text([[1, 2, 3]] * 9, 0)})
    with pytest.raises(DataconvError, match="--ragged"):
        dataconv.convert("src")
    assert converted("src", "x_length", ragged=True)[0][3:5] == [4, 9]
    write({f"{n}.txt": tab_text([[1, 2, 3]] * 9, 0) for n in (5, 6)})
    assert "stored ragged" in said(dataconv.convert("src"))


def test_include_exclude_and_several_sources():
    write(dict.fromkeys(["a/1.txt", "a/2.TXT", "a/old/3.txt", "b/1.txt", "b/x.dat"], "5 2\n3 4\n"))
    assert converted("src", "key", include="*.txt", exclude="old") == [
        ["a/1.txt", "a/2.TXT", "b/1.txt"]
    ]
    assert converted(["src/b", "src/a/old"], "key") == [["a/old/3.txt", "b/1.txt", "b/x.dat"]]


@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux what is in its cache")
def test_prefetching_caches_each_part_before_its_turn_and_keeps_the_order():
    tab_folder()
    files, _ = list_files(parse_roots("src"), Options().for_reading(), Path(), Notes())
    if not all([system.evict(files.tree.local(path)) for path in files.paths]):  # noqa: C419
        pytest.skip("this file system keeps its files in the cache")

    def is_cached(path):
        with open(files.tree.local(path), "rb") as file:
            return system.cached_share(file) == 1

    parts = [Part(files.pick(range(start, start + 3))) for start in range(0, 30, 3)]
    tasks = [StageTask(None, None, {}, part, n, Path("staged"), "") for n, part in enumerate(parts)]
    numbers = []
    for task in prefetch.prefetched(tasks, 6):
        if not numbers:
            assert not any(map(is_cached, files.paths[12:])), "it read more than one group ahead"
        deadline = time.monotonic() + 10  # The system reads in the background.
        while not all(map(is_cached, task.part.files.paths)):
            assert time.monotonic() < deadline, f"part {task.number} was never read"
            time.sleep(0.001)
        numbers.append(task.number)
    assert numbers == list(range(10))


def test_a_script_needs_no_main_guard(large):
    Path("script.py").write_text(f"import dataconv\ndataconv.convert({str(large[0])!r}, workers=2)")
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, timeout=100)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@posix
@pytest.mark.parametrize("fault", ["ctrl-c", "kill parent", "kill worker"])
def test_the_same_command_finishes_after_a_fault(large, fault):
    arguments = ["convert", str(large[0]), "-o", "out", "--workers", "2", "--shard-size", "2MB"]
    parent = subprocess.Popen(
        [*COMMAND, *arguments], stderr=subprocess.PIPE, start_new_session=True
    )
    while not any(Path("out.partial").glob("staged/*.json")):
        assert parent.poll() is None
        time.sleep(0.002)
    workers = psutil.Process(parent.pid).children()
    if fault == "ctrl-c":
        os.killpg(parent.pid, signal.SIGINT)
    else:
        os.kill(parent.pid if fault == "kill parent" else workers[0].pid, signal.SIGKILL)
    # The workers share this pipe, so it closes only once none of them is left.
    errors = parent.communicate(timeout=30)[1].decode()
    assert "Traceback" not in errors
    assert parent.returncode == {"ctrl-c": 130, "kill parent": -9, "kill worker": 0}[fault]
    assert Path("out").exists() == (fault == "kill worker")
    assert run(*arguments).returncode == 0
    assert snapshot("out") == large[1]


@posix
def test_ctrl_c_while_the_workers_start_prints_no_traceback(large):
    command = [*COMMAND, "convert", str(large[0]), "-o", "out", "--workers", "2"]
    parent = subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True)
    while not psutil.Process(parent.pid).children():
        assert parent.poll() is None
        time.sleep(0.002)
    time.sleep(0.05)
    os.killpg(parent.pid, signal.SIGINT)
    errors = parent.communicate(timeout=30)[1].decode()
    assert parent.returncode == 130 and "Traceback" not in errors, errors


@posix
@pytest.mark.parametrize("limit", [100_000, 1_800_000], ids=["staging", "packing"])
def test_a_write_that_fails_loses_nothing(large, limit):
    import resource

    arguments = ["convert", large[0], "-o", "out", "--shard-size", "2MB"]
    limits = resource.RLIMIT_FSIZE, (limit, limit)
    result = run(*arguments, preexec_fn=lambda: resource.setrlimit(*limits))
    assert result.returncode == 1 and "resume" in result.stderr and not Path("out").exists()
    assert run(*arguments).returncode == 0
    assert snapshot("out") == large[1]


def test_a_dry_run_writes_nothing(large):
    report = dataconv.convert(large[0], "out", dry_run=True)
    assert report.trial.count == 16_000 and os.listdir() == []
    assert report.trial.size == pytest.approx(sum(map(len, large[1].values())), rel=0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems insist on Unicode names")
def test_a_file_name_that_is_not_unicode_survives(to):
    name = os.fsdecode(b"caf\xe9.txt")
    write(dict.fromkeys(["a.txt", name], "5 2\n3 4\n"))
    assert read_all(dataconv.convert("src", to=to), "key") == [["a.txt", name]]


def test_ctrl_c_inside_an_exec_gives_the_usual_exit_status():
    write({"stops.py": "def make():\n    exec('raise KeyboardInterrupt')\n"}, ".")
    result = run("convert", "stops:make")
    assert result.returncode == 130 and "Interrupted" in result.stderr
