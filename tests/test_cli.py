import inspect
import json
import math
import os
import re
import subprocess
import sys

import pytest
from helpers import cli, tab_folder, write

import dataconv


@pytest.mark.parametrize(
    "arguments", [["--help"], ["convert", "src"], ["convert", "src", "--to", "memmap"]]
)
def test_torch_is_not_imported(arguments):
    tab_folder(2100, rows=2)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = [sys.executable, "-m", "dataconv", *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in modules and not modules & {"torch", "pandas"}


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("0 1 2", []),
        ("-1 1", ["--dtype", "float64"]),
        ("a b", ["--dtype", "uint8", "--to", "webdataset"]),
        ("0.5 1.5", ["--to", "memmap"]),
        ("100 250 999 4000", ["--label-dtype", "int32"]),
    ],
)
@pytest.mark.parametrize("ragged", [False, True])
def test_the_summary_ends_with_python_that_trains(labels, options, ragged):
    rows = [
        f"label {label}\n" + f"{n} 2 3\n1 0 200\n" * (1 + n % 2 * ragged)
        for n, label in enumerate(labels.split() * 3)
    ]
    write({f"{n}.txt": text for n, text in enumerate(rows)})
    result = cli("convert", "src", *options)
    assert result.exit_code == 0 and "Guess" in result.stderr and "Guess" not in result.stdout
    exec(result.stdout[result.stdout.index("# Paste") :], names := {})
    assert math.isfinite(names["loss"].item()) and names["model"].weight.grad.any()


def test_info():
    tab_folder()
    cli("convert", "src")
    assert "30 samples" in cli("info", "src.shards").stdout
    facts = json.loads(cli("info", "src.shards", "--json").stdout)
    assert (facts["count"], facts["fields"]["x"]["shape"]) == (30, [4, 3])
    assert facts["statistics"]["y"]["max"] == 2


def test_dry_run_shows_the_first_samples():
    xs, _ = tab_folder()
    output = cli("convert", "src", "--dry-run").stdout
    assert "30 samples" in output and "0.txt" in output and str(xs[0][1, 0]) in output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["convert", "nowhere"], 2, "does not exist"),
        (["convert", "src", "--to", "hdf5"], 2, "shards memmap webdataset"),
        (["convert", "src", "--from", "magic"], 2, "text"),
        (["convert", "src", "--shard-size", "big"], 2, "256MB"),
        (["convert", "src", "--shape", "5,5"], 1, "found 12 values"),
        (["convert", "src", "--include", "*.csv"], 1, "leave none"),
        (["info", "src"], 1, "convert it first"),
        (["verify", "nowhere"], 1, "does not exist"),
    ],
)
def test_errors_have_a_status_and_no_traceback(arguments, status, message):
    tab_folder()
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr and isinstance(result.exception, SystemExit)


def test_debug_lets_the_error_out():
    assert "does not exist" in str(cli("convert", "nowhere", "--debug").exception)


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("book.xls", b"\xd0\xcf", "Save it as .xlsx"),
        ("song.ogg", b"OggS\0", "--from audio"),
        ("scan.dcm", b"\0DICM", "write a small Dataset"),
        ("data.mat", b"MATLAB 5.0", "scipy.io.loadmat"),
        ("brain.nii.gz", b"\x1f\x8b", "NIfTI"),
        ("clip.MP4", b"\0\0\0 ftyp", "a video"),
        ("iris.arff", "@relation iris\n@data\n" + "1,2,3\n" * 30, "loadarff"),
        ("iris.txt", "% flowers\n@RELATION iris\n@data\n" + "1,2,3\n" * 30, "loadarff"),
        ("a9a.txt", "-1 3:1 11:0.5\n+1 5:1 7:1\n" * 9, "load_svmlight_file"),
        ("a9a", "-1 3:1 11:0.5\n+1 5:1 7:1\n" * 9, "load_svmlight_file"),
    ],
)
def test_an_unknown_kind_of_file_gets_a_way_forward(name, content, advice):
    result = cli("convert", write({name: content}))
    assert result.exit_code == 1 and advice in result.output


def test_help_lists_each_option_once_by_topic_with_the_common_ones_first():
    topics = cli("convert", "--help").stdout.partition("Common:")[2]
    listed = re.findall(r"^  (?:-\w, )?(--[a-z-]+)", topics, re.MULTILINE)
    keywords = set(inspect.signature(dataconv.convert).parameters) - {
        "source",
        "progress",
        "transform",
        "unknown",
    }
    flags = {"--from" if name == "reader" else "--" + name.replace("_", "-") for name in keywords}
    assert sorted(listed) == sorted(flags | {"--debug", "--help"})
    assert listed[:2] == ["--to", "--out"] and "\nText files:\n  --delimiter" in topics
