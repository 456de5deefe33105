"""The text reader's dialects, and what it says about bad files."""

import gzip
import math
import zipfile

import numpy as np
import pytest
from helpers import converted, read_all, said, tab_folder, write
from hypothesis import given, settings
from hypothesis import strategies as st

import dataconv
from dataconv import DataconvError

VALUES = [[1.5, -2, 3], [0.25, 5, 6], [7, 8, -9.5]]
PLAIN = "1.5,-2,3\n0.25,5,6\n7,8,-9.5\n"

DIALECTS = {
    "commas": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "commas and spaces": PLAIN.replace(",", " , "),
    "aligned": "  1.5   -2  3 \n 0.25    5  6\n\t7 \t8  -9.5",
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": PLAIN.replace(",", " ").replace(".", ","),
    "row names and decimal commas": "x\t1,5\t-2\t3,0\ny\t0,25\t5\t6,0\nz\t7,0\t8\t-9,5\n",
    "dotted dates": "".join(
        f"10.01.2024;18.0{n}.00;{r}\n" for n, r in enumerate(PLAIN.replace(",", ";").split())
    ),
    "quoted decimal commas": '"1,5",-2,3\n"0,25",5,6\n7,8,"-9,5"\n',
    "quoted": '"1.5","-2","3"\n"0.25","5","6"\n"7","8","-9.5"\n',
    "exponents": "15e-1,-2.,+3\n.25,0.5E+01,0.6D+01\n7,8,\u22129.5\n",
    "trailing": PLAIN.replace("\n", ",\n"),
    "trailing, stripped": PLAIN.replace("\n", ",\n").rstrip(",\n"),
    "many trailing": PLAIN.replace("\n", ",,,\n"),
    "header": "a,b,c\n" + PLAIN,
    "title and header": "Run of 3 May\n\na,b,c\n" + PLAIN,
    "padded title": "Results,,\n,,\n" + PLAIN,
    "pandas": ",0,1,2\n0,1.5,-2,3\n1,0.25,5,6\n2,7,8,-9.5\n",
    "pandas without index": "0,1,2\n" + PLAIN,
    "R": '"a" "b" "c"\n"1" 1.5 -2 3\n"2" 0.25 5 6\n"3" 7 8 -9.5\n',
    "row names": "x,1.5,-2,3\ny,0.25,5,6\nz,7,8,-9.5\n",
    "counter": "1,1.5,-2,3\n2,0.25,5,6\n3,7,8,-9.5\n",
    "timestamps": "1700000000,1.5,-2,3\n1700000007,0.25,5,6\n1700000009,7,8,-9.5\n",
    "dates": "2024-01-01 10:00 1.5 -2 3\n2024-01-01 10:01 0.25 5 6\n2024-01-01 10:02 7 8 -9.5\n",
    "time column": "time,a,b,c\n0.1,1.5,-2,3\n0.3,0.25,5,6\n0.4,7,8,-9.5\n",
    "comments": "# a, b\n1.5,-2,3 # first\n#1,2,3\n0.25,5,6\n\n7,8,-9.5\n\n\n",
    "empty rows": "1.5,-2,3\n,,\n0.25,5,6\n7,8,-9.5\n,,\n",
    "CRLF": PLAIN.replace("\n", "\r\n") + "\x1a",
    "CR": PLAIN.replace("\n", "\r"),
    "doubled CR": PLAIN.replace("\n", "\r\r\n"),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 unmarked": PLAIN.encode("utf-16-be"),
    "code page": ("µ,°C,é\n" + PLAIN).encode("cp1252"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(dialect):
    write({f"{n}.txt": DIALECTS[dialect] for n in range(3)})
    assert converted("src") == [[VALUES] * 3]


@pytest.mark.parametrize("dialect", ["tabs", "decimal commas", "UTF-16", "trailing", "comments"])
def test_one_file_saved_another_way(dialect):
    write({f"{n}.txt": DIALECTS[dialect] if n == 0 else PLAIN for n in range(12)})
    assert converted("src") == [[VALUES] * 12]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(4, 7), st.integers(2, 5)),
    marks=st.sampled_from([("\t", "."), (",", "."), (";", ","), (" ", "."), ("\t", ",")]),
    extras=st.sets(st.sampled_from(["label", "header", "names", "trailing", "comment"])),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_random_dialects(tmp_path_factory, seed, shape, marks, extras, encoding, line_end):
    delimiter, decimal = marks
    xs = np.random.default_rng(seed).normal(size=(4, *shape)).round(5)
    files = {}
    for number, x in enumerate(xs):
        rows = [[f"{v:.5f}".replace(".", decimal) for v in row] for row in x]
        rows = [[f"é{n}" for n in range(shape[1])]] * ("header" in extras) + rows
        rows = [[f"r{n}"] * ("names" in extras) + row for n, row in enumerate(rows)]
        lines = [delimiter.join(row + [""] * ("trailing" in extras)) for row in rows]
        lines = [f"label{delimiter}{number}"] * ("label" in extras) + lines
        lines = ["# made, by; a test"] * ("comment" in extras) + lines
        files[f"{number}.txt"] = line_end.join(lines).encode(encoding)
    expected = [xs.astype(np.float32).tolist()] + [[0, 1, 2, 3]] * ("label" in extras)
    assert converted(write(files, tmp_path_factory.mktemp("src"))) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0110\n1001\n", {}, [[0, 1, 1, 0], [1, 0, 0, 1]]),
        ("12\n34\n", {}, [12, 34]),
        ("12\n34\n", {"delimiter": "none"}, [[1, 2], [3, 4]]),
        ("1 2 3\n", {}, [1, 2, 3]),
        ("0,1,2\n3,4,5\n6,7,8\n9,10,11\n", {"header": False}, np.arange(12).reshape(4, 3).tolist()),
        ("0,5\n1,3\n2,4\n", {"row_names": False}, [[0, 5], [1, 3], [2, 4]]),
        ("9,5,1\n4,3,1\n", {"row_names": True}, [[5, 1], [3, 1]]),
        ("9,5\n4,3\n7,7\n", {"header": True}, [[4, 3], [7, 7]]),
        ("made 2024\n9 5 1\n4 3 1\n", {"skip_rows": 1}, [[9, 5, 1], [4, 3, 1]]),
        ("0,05\n1,5\n", {"decimal": ",", "dtype": "float64"}, [0.05, 1.5]),
        ("1,234.5\t2\n1,000\t3\n", {}, [[1234.5, 2], [1000, 3]]),
        ("1.234,5;2\n1.000;3\n", {}, [[1234.5, 2], [1000, 3]]),
        ("9007199254740993 2.0\n5 1e3\n", {"dtype": "int64"}, [[2**53 + 1, 2], [5, 1000]]),
        ("4 2 3 1\n", {"shape": "2,2"}, [[4, 2], [3, 1]]),
        ("inf,1\n-Infinity,2\n", {}, [[math.inf, 1], [-math.inf, 2]]),
    ],
)
def test_readings(text, options, expected):
    write({f"{n}.txt": text for n in range(3)})
    assert converted("src", **options) == [[expected] * 3]


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("1,234\t5\n2,345\t6\n", "--decimal"),
        ("0,05\n1,50\n", "--decimal"),
        ("12345678\n23456789\n", "--delimiter none"),
        ("2\n1.5 2\n0.5 4\n", "--skip-rows"),
    ],
)
def test_two_readings_stop_the_run(text, flag):
    with pytest.raises(DataconvError, match=flag):
        dataconv.convert(write({f"{n}.txt": text for n in range(3)}))


def test_missing_numbers_are_nan_and_counted():
    write({f"{n}.txt": "9,,3\n?,5,\n7,NA,9\n" for n in range(3)})
    report = dataconv.convert("src")
    assert "12 missing values" in said(report)
    nan = math.nan
    np.testing.assert_equal(read_all(report)[0][0], [[9, nan, 3], [nan, 5, nan], [7, nan, 9]])


def test_numbers_that_float32_rounds_get_a_notice():
    write({f"{n}.txt": "1,1700000001\n0,5\n" for n in range(3)})
    assert "float32 rounds: 3" in said(dataconv.convert("src"))


def test_numeric_row_names_are_a_printed_guess():
    write({f"{n}.txt": DIALECTS["counter"] for n in range(3)})
    assert "--no-row-names" in said(dataconv.convert("src"))


def test_a_row_of_totals_is_pointed_out():
    write({f"{n}.txt": DIALECTS["row names"] + "Total,8.75,11,-0.5\n" for n in range(3)})
    assert "'Total' is kept" in said(dataconv.convert("src"))


ROWS = "r0\t1\t2\t3\t\nr1\t1\t2\t3\t\nr2\t1\t2\t3\t\n"


@pytest.mark.parametrize("victim", [0, 17])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"label\t1\n{ROWS}r3\t1\t2\t\n", "line 5: expected 3 values after the row name, found 2"),
        (f"label\t1\nr3\t1\t2\n{ROWS}", "line 2: expected 3 values after the row name, found 2"),
        (f"label\t1\n{ROWS}r3\t1\t2\t3\t4\n", "line 5: expected 3 values .* found 4"),
        (
            f"label\t1\n{ROWS}r3\t1\toops\t3\t\n",
            "line 5: expected a number in column 3, found 'oops'",
        ),
        (f"label\t1\nr\ta\tb\tc\t\n{ROWS}", "line 2: expected a number in column 2, found 'a'"),
        (f"label\t1\n{ROWS}r3\t1\t1_0\t3\t\n", "line 5: expected a number"),
        (f"label\t1\n{ROWS}r3\t1\t1e39\t3\t\n", "line 5: expected a number that fits float32"),
        (f"label\t1\n{ROWS}r3\t1\t1e999\t3\t\n", "line 5: expected a number that fits float32"),
        (f"label\t1\n{ROWS}", "line 4: expected 4 rows of 3 values .* found 3 rows"),
        (f"label\tx\n{ROWS}r3\t1\t2\t3\t\n", "line 1: expected a number as the label"),
        (f"label\t\n{ROWS}r3\t1\t2\t3\t\n", "line 1: expected a label, found none"),
        (f"{ROWS}r3\t1\t2\t3\t\n", "line 1: expected a line such as 'label 1'"),
        ("label\t1\n", "line 2: expected rows of numbers"),
        ("", "line 1: expected a sample, found an empty file"),
        ("\x89PNG\0\0\1", "line 1: expected text, found binary data"),
    ],
)
def test_a_bad_file_is_explained_and_can_be_skipped(victim, text, message):
    xs, ys = tab_folder()
    write({f"{victim}.txt": text})
    with pytest.raises(DataconvError, match=rf"src.{victim}\.txt, {message}"):
        dataconv.convert("src", "out")
    del xs[victim], ys[victim]
    assert converted("src", skip_bad=True) == [[x.tolist() for x in xs], ys]


def test_columns_in_another_order_are_refused():
    write({f"{n}.txt": ("a,c,b\n" if n == 3 else "a,b,c\n") + PLAIN for n in range(5)})
    with pytest.raises(DataconvError, match=r"3\.txt, line 1: expected the header"):
        dataconv.convert("src")


@pytest.mark.parametrize("value", ["256", "-1", "1.5", "?"])
def test_a_cast_never_clips(value):
    write({"0.txt": "5,2\n3,4\n", "1.txt": f"5,2\n3,{value}\n"})
    with pytest.raises(DataconvError, match="line 2: expected a number that fits uint8"):
        dataconv.convert("src", dtype="uint8")


def test_clutter_is_no_sample():
    clutter = [".hidden.txt", "__MACOSX/0.txt", "Thumbs.db", "README.txt", ".git/1.txt"]
    write({"0.txt": PLAIN, "1.txt": PLAIN, "2.txt": PLAIN} | dict.fromkeys(clutter, "words"))
    assert converted("src", "key") == [["0.txt", "1.txt", "2.txt"]]


def test_mlia_digits(corpus):
    zipfile.ZipFile(corpus / "mlia-digits/ch02_digits.zip").extractall("digits")
    report = dataconv.convert("digits")
    x, y = map(np.array, read_all(report.splits["train"]))
    assert (x.shape, x.sum()) == ((1934, 32, 32), 610639)
    assert np.bincount(y).tolist() == [189, 198, 195, 199, 186, 187, 195, 201, 180, 204]
    x = np.array(read_all(report.splits["test"])[0])
    assert (len(x), x.sum()) == (946, 295918)


@pytest.mark.parametrize("named", [True, False])
def test_indoor_movement(corpus, named):
    folder = corpus / "indoor-movement"
    xs, ys = converted(folder, label_file=folder / "MovementAAL_target.csv" if named else None)
    assert (len(xs), np.shape(xs[0]), ys[0], ys.count(-1), ys.count(1)) == (
        314,
        (27, 4),
        1,
        156,
        158,
    )
    assert np.concatenate(xs).shape == (13197, 4)
    assert np.concatenate(xs).sum() == pytest.approx(-6137.864, abs=0.001)


@pytest.mark.parametrize("ending", ["txt.gz", "TXT.GZ"])
def test_compressed_samples_in_either_case(ending):
    write({f"{n}.{ending}": gzip.compress(f"{n} 1\n2 3\n".encode()) for n in range(40)})
    assert converted("src")[0] == [[[n, 1], [2, 3]] for n in range(40)]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252", "marked-be"]
)
@pytest.mark.parametrize("reader", ["text", "table"])
def test_names_keep_their_letters_in_any_usual_encoding(encoding, reader):
    names = ["größe €", "café"]
    data = [f"label,{name}\r\n1.5,2\r\n3,4\r\n" for name in names]
    if reader == "table":
        data = ["a,label\r\n" + "".join(f"{n}.5,{names[n % 2]}\r\n" for n in range(6))]
    if encoding == "marked-be":
        data, encoding = ["\ufeff" + text for text in data], "utf-16-be"
    write({f"{n}.csv": text.encode(encoding) for n, text in enumerate(data)})
    report = dataconv.convert("src", reader=reader)
    assert dataconv.open(report).classes == sorted(names)
    assert ("cp1252" in said(report)) == (encoding == "cp1252")


def test_bytes_that_the_code_page_lacks_stay_distinct():
    write({f"{n}.txt": b"label a%c\n1 2 3\n" % byte for n, byte in enumerate(b"\x81\x8d")})
    assert converted("src") == [[[1, 2, 3]] * 2, [1, 0]]
    assert dataconv.open("out").classes == ["a\\x8d", "a\\x81"]


def test_damage_in_a_file_with_a_byte_order_mark_is_no_reason_to_guess():
    marked = PLAIN.encode("utf-8-sig")
    write({"0.txt": marked, "1.txt": marked, "2.txt": marked + b"# caf\xe9\n"})
    with pytest.raises(DataconvError, match=r"2\.txt, line 4: expected utf-8 text"):
        dataconv.convert("src")


def test_lines_that_give_no_values_are_named():
    odd = "1.5,-2,3\n\n0.25,5,6\n# pause\n7,8,-9.5\n\n"
    write({f"{n}.txt": f"Run {n}\n{odd if n == 1 else PLAIN}" for n in range(3)})
    assert dataconv.convert("src").notices == [
        "Left out 3 lines above the rows: 0.txt line 1, 1.txt line 1, 2.txt line 1",
        "Left out 1 line with a comment: 1.txt line 5",
        "Left out 1 line with no value: 1.txt line 3",
    ]


def test_a_comment_that_names_the_columns_is_a_header():
    assert not dataconv.convert(write({f"{n}.txt": "# a,b,c\n" + PLAIN for n in range(3)})).notices


@pytest.mark.parametrize(("odd", "is_merged"), [("01", True), ("1.0", False)])
def test_label_spellings_that_merge_get_a_notice(odd, is_merged):
    write({f"{n}.txt": f"label,{odd if n == 20 else n % 2}\n{PLAIN}" for n in range(40)})
    assert ("--label-dtype str" in said(dataconv.convert("src"))) == is_merged


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n "a": [1, 2, 3],\n "b": [4, 5, 6]\n}', "JSON"),
        ("[[1, 2, 3], [4, 5, 6]]", "JSON"),
    ],
)
def test_text_without_rows_is_refused_for_what_it_is(text, cause):
    write({f"{name}/{n}.txt": text for name in ("pos", "neg") for n in range(3)})
    with pytest.raises(DataconvError, match=f"found {cause}"):
        dataconv.convert("src")


def test_a_lone_return_and_a_blank_line_move_no_row_into_another_file():
    write({f"{n}.txt": f"{n},0.5\n{n},1\n{n},2\n" for n in range(40)})
    write({"11.txt": "11,0\r11,1\n11,2\n11,3\n", "13.txt": "13,0\n\n13,2\n"})
    (x,) = converted("src", "x", skip_bad=True)
    assert [{row[0] for row in own} for own in x] == [{n} for n in range(40) if n not in (11, 13)]
