"""Every file of a source is stored or named, and no name steers a terminal or a shell."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import cli, read_all, run, said, write
from hypothesis import given, settings
from hypothesis import strategies as st

import dataconv
from dataconv import DataconvError
from dataconv.messages import shell_word

posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no such names, links or limits")

CLASSES = ["cat", "license", "readme", ".NET", ".net", "a b", "é", "[1]", "$x", "7", "data"]
STRAYS = ["README.md", "LICENSE", ".env", "notes.docx", "run.py", "old/model.onnx", ".cache/a.txt"]
LITTER = [".DS_Store", "._0.txt", "Thumbs.db", ".git/HEAD", "__MACOSX/a.txt"]


@st.composite
def sources(draw):
    """Samples, which each hold their own number, and other files among them."""
    splits = draw(st.sampled_from([[""], ["train/", "test/"]]))
    classes = ["dog", "eel", *draw(st.lists(st.sampled_from(CLASSES), unique=True, max_size=4))]
    folders = [f"{split}{name}/" for split in splits for name in classes]
    paths = [f"{f}{n}{f[-2]}.txt" for f in folders for n in range(draw(st.integers(1, 4)))]
    places = st.sampled_from(["", *splits, *folders])
    strays, litter = (
        {draw(places) + name for name in draw(st.lists(st.sampled_from(names), max_size=4))}
        for names in (STRAYS, LITTER)
    )
    return {path: number for number, path in enumerate(paths)}, strays, litter


@settings(max_examples=40)
@given(sources(), st.sampled_from([None, "zip", "tar"]))
def test_every_file_is_stored_with_its_label_or_is_named(source, archive):
    samples, strays, litter = source
    with tempfile.TemporaryDirectory(dir=".") as folder:
        files = {path: f"{number} 1\n2 3\n" for path, number in samples.items()}
        path = write(files | dict.fromkeys(strays | litter, b"\0?"), f"{folder}/src")
        if archive:
            path = shutil.make_archive(str(path), archive, path)
        report = dataconv.convert(path, f"{folder}/out", workers=1)
        stored = {}
        for own in report.splits.values() or [report.path]:
            classes = dataconv.open(own).classes
            rows = zip(*read_all(own, "key", "x", "y"), strict=True)
            stored |= {key: (x[0][0], classes[y]) for key, x, y in rows}
    names = [name for entry in report.left_out for name in entry.names]

    def is_named(path):
        return any(path == name or (name[-1] == "/" and path.startswith(name)) for name in names)

    for path, number in samples.items():
        assert stored.get(path) == (number, path.split("/")[-2]) or is_named(path)
    assert all(map(is_named, strays)) and not any(map(is_named, stored))
    assert stored.keys() <= samples.keys() and not litter.intersection(names)
    assert all(entry.names[0] in said(report) for entry in report.left_out)


def classes(*names, count=3):
    return write(
        {f"{c}/{k}{n}.txt": "1 2\n3 4\n" for k, c in enumerate(names) for n in range(count)}
    )


def test_classes_may_be_named_like_clutter():
    report = dataconv.convert(classes("invoice", "license", "readme", ".NET"), "out")
    assert report.count == 12 and not report.notices


def test_a_class_named_like_clutter_survives_in_a_zip_and_thumbnails_are_no_class():
    classes("license", "passport", ".Thumbnails")
    report = dataconv.convert(shutil.make_archive("src", "zip", "src"), "out")
    assert dataconv.open(report).classes == ["license", "passport"] and ".Thumbnails/" in said(
        report
    )


def test_a_folder_of_documents_or_of_a_tool_is_named_and_can_be_asked_for():
    write({"license/terms.txt": "Share alike.", ".snapshot/a/1.txt": "1 2\n3 4\n"})
    Path("src/void").mkdir()
    report = dataconv.convert(classes("a", "b"), "out")
    assert report.count == 6
    assert [entry.names for entry in report.left_out] == [["license/"], [".snapshot/"], ["void/"]]
    assert dataconv.convert("src", "all", include=["*", ".snapshot"]).count == 7


def test_the_summary_says_what_was_stored_and_then_what_was_left_out():
    write({f"scripts/step{n}.py": "pass" for n in range(20)})
    classes("a", "b")
    out = cli("convert", "src", "--exclude", "b/10.txt").stdout
    assert re.search(
        r"classes .*\n\nLeft out:\n  1 file by .*: b/10.txt\n  20 files unlike .*\n  \(--dry-run",
        out,
    )
    assert "step19.py" in cli("convert", "src", "--dry-run").stdout


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ({"train": "a.csv", "test": "b.bak"}, {}),
        (["a.csv", "b.bak"], {}),
        ({"train": "a.csv", "test": "more"}, {}),
        ({"train": "a.csv", "test": "c.tsv"}, {"include": "*.csv"}),
    ],
)
def test_what_the_user_named_is_read_or_stops_the_run(source, flags):
    text = "town,size,kind,n,label\nBern,big,old,1,a\nOslo,small,new,2,b\n"
    write({"a.csv": text, "b.bak": text, "c.tsv": text, "more/d.pdf": "?"}, ".")
    with pytest.raises(DataconvError, match=r"(b\.bak|more|c\.tsv): expected samples like a\.csv"):
        dataconv.convert(source, "out", **flags)
    if "b.bak" in str(source):
        assert dataconv.convert(source, "out", reader="table").count == 4


@posix
def test_a_folder_that_is_linked_twice_is_read_twice_with_a_notice():
    classes("a", "b")
    os.symlink("b", "src/c")
    os.symlink("..", "src/a/up")
    report = dataconv.convert("src", "out")
    assert report.count == 9 and "c/ is b/" in said(report) and "a/up/" in said(report)


def cross_linked():
    classes(*"abcdefghi", count=1)
    for one in "abcdefghi":
        for other in "abcdefghi".replace(one, ""):
            os.symlink(f"../{other}", f"src/{one}/see-{other}")


def doubling():
    classes(*map(str, range(40)), count=1)
    for level in range(39):
        for name in "lr":
            os.symlink(f"../{level + 1}", f"src/{level}/{name}")


def deep():
    path = "src"
    for _ in range(1100):
        os.mkdir(path)
        path += "/d"


def huge_image():
    with open(write({"a.png": b"\x89PNG\r\n\x1a\n"}) / "a.png", "ab") as file:
        file.truncate(2_100_000_000)


def huge_label_file():
    with open(classes("a") / "labels.csv", "wb") as file:
        file.write(b"file,label\n")
        file.truncate(2_100_000_000)


def large_once_unpacked():
    write({"1.txt.gz": gzip.compress(b"1 2\n" * 17_000_000, 1)})
    return "--from", "text"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (cross_linked, "again and again"),
        (doubling, "again and again"),
        (deep, "at most 1,000 levels"),
        (huge_image, "at most 2.0 GB"),
        (huge_label_file, "at most 2.0 GB"),
        (large_once_unpacked, "at most 64.0 MB"),
    ],
)
def test_input_past_a_limit_is_refused_in_little_memory(make, message):
    import resource

    flags = make() or ()
    try:
        result = run(
            *("convert", "src", "--workers", 1, *flags),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1_500_000_000,) * 2),
        )
    finally:
        subprocess.run(["rm", "-rf", "src"], check=True)  # shutil recurses too.
    assert result.returncode == 1 and message in result.stderr


ODD = ["\x1b[2J\x07red", "new\nline", "caf\udce9", "\u202eback", "$5_and_$6", "\x9b1m"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_no_name_reaches_the_terminal_raw_or_crashes_a_preview():
    classes(*ODD)
    name = "".join(ODD)
    write({f"{name}.py": "pass", f"{ODD[0]}/{name}.txt": "no\x1b[0m numbers\n"})
    results = [
        cli("convert", "src", "-o", name),
        cli("convert", "src", "-o", name, "--skip-bad", "--dry-run"),
        cli("convert", "src", "-o", name, "--skip-bad"),
        cli("convert", "src", "-o", name, "--dtype", "float64"),
        *(cli(command, name) for command in ("info", "verify", "preview")),
        cli("info", f"{name}?"),
    ]
    assert [result.exit_code for result in results] == [1, 0, 0, 1, 0, 0, 0, 1]
    for result in results:
        assert not re.search("[\x07\x1b\x9b\u202e]|new\nline", result.output)


@posix
@settings(max_examples=5)
@given(st.lists(st.text(st.sampled_from("a é$`'\"\\!*~#;\n\x1b\udce9"), max_size=6), min_size=40))
def test_a_shell_takes_a_quoted_word_as_it_is(words):
    line = " ".join(["printf '%s\\0' first", *map(shell_word, words)])
    printed = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert line.isprintable() and printed.split(b"\0")[1:-1] == list(map(os.fsencode, words))


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("D:\\data", "D:\\data"),
        ("my data", '"my data"'),
        ("a,b", '"a,b"'),
        ("it's $HOME", "'it''s $HOME'"),
        ("%TEMP%", "'%TEMP%'"),
    ],
)
def test_words_are_quoted_for_windows(word, quoted):
    assert shell_word(word, windows=True) == quoted
