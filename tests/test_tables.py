import gzip
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, converted, read_all, run, said, snapshot, write
from hypothesis import given, settings
from hypothesis import strategies as st

import dataconv
from dataconv import DataconvError
from dataconv.manifest import read_manifest
from dataconv.readers.delimited import blocks

ROWS = [(1.5, -2.0, "cat"), (2.25, 30.0, "dog"), (3.0, 0.125, "cat"), (4.5, 7.0, "dog")] * 2
X, Y = [list(row[:2]) for row in ROWS], [0, 1] * 4
BODY = "".join(f"{a},{b},{name}\n" for a, b, name in ROWS)
CLEAN = "a,b,label\n" + BODY


def table(content, name="t.csv"):
    return write({name: content}) / name


def lines(change, text=CLEAN):
    return "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


SAVED_ANOTHER_WAY = {
    "clean": CLEAN,
    "no header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": lines(lambda n, line: "".join(f"{cell:>9}" for cell in line.split(","))),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "code page": CLEAN.replace("a,b", "größe,b").encode("cp1252"),
    "capitals and spaces": " A , B , Label \n" + BODY.replace(",", " , "),
    "quoted": lines(lambda n, line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "title": "Measurements of May\n\n" + CLEAN,
    "padded title": "Report,,\nMade on,2024-05-01,\n,,\n" + CLEAN,
    "title without header": "Measurements of May\n" + BODY,
    "comments": "# made by a script\n" + CLEAN.replace("3.0,", "# pause\n3.0,", 1),
    "commented header": "# " + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("dog\n", "dog\n\n,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "leading empty column": lines(lambda n, line: "," + line),
    "pandas index": lines(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "r row names": lines(lambda n, line: f'"s{n}x",{line}' if n else line),
    "repeated header": CLEAN.replace("3.0,", "a,b,label\n3.0,", 1),
    "total row": CLEAN + "Total,70.25,\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED_ANOTHER_WAY)
def test_a_table_saved_another_way_gives_the_same(way):
    assert converted(table(SAVED_ANOTHER_WAY[way])) == [X, Y]


@settings(max_examples=40)
@given(
    values=st.lists(
        st.lists(st.floats(-1e6, 1e6, width=32), min_size=3, max_size=3), min_size=2, max_size=20
    ),
    delimiter=st.sampled_from([",", ";", "\t", "   "]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    commas=st.booleans(),
    to=st.sampled_from(["shards", "memmap", "webdataset"]),
)
def test_random_dialects_round_trip(values, delimiter, newline, encoding, commas, to):
    mark = "," if commas and delimiter != "," else "."
    rows = [[f"{v:.9e}".replace(".", mark) for v in row] + [str(n)] for n, row in enumerate(values)]
    text = newline.join(map(delimiter.join, [["a", "b", "c", "target"], *rows]))
    assert converted(table(text.encode(encoding)), to=to) == [values, list(range(len(values)))]


@pytest.mark.parametrize("packed", [False, True])
def test_rows_and_quoted_line_ends_survive_block_boundaries(monkeypatch, packed):
    monkeypatch.setattr(blocks, "_BLOCK", 64)
    text = "v,kind,label\n" + "".join(f'{n},"a\nb, ""{n % 2}""",{n % 3}\n' for n in range(60))
    path = table(gzip.compress(text.encode()) if packed else text)
    x, y, keys = converted(path, "x", "y", "key", workers=2)
    assert x == [[n, n % 2] for n in range(60)] and y == [n % 3 for n in range(60)]
    assert keys[:2] == ["t.csv:2", "t.csv:4"]
    assert read_manifest(Path("out")).fields["x"].categories == {"kind": ['a\nb, "0"', 'a\nb, "1"']}


def test_kinds_of_columns():
    rows = [
        f"{n},2024-01-{n + 1:02},{'red' if n % 3 else 'blue'},a long note about {n},"
        f"{1700000001 + n},{'?' if n == 2 else n / 2},{n % 2}"
        for n in range(20)
    ]
    path = table("\n".join(["id,day,colour,note,time,v,class", *rows]))
    report = dataconv.convert(path, "out")
    x = np.array(read_all("out")[0])
    assert x.shape == (20, 4) and x[:3, 1].tolist() == [0, 1, 1] and np.isnan(x[2, 3])
    for text in (
        "with dates such as '2024-01-01': day",
        "': note",
        "--drop id",
        "float32 rounds",
        "1 missing",
    ):
        assert text in said(report)
    assert converted(path, features="time", dtype="int64")[0][1] == [1700000002]
    assert converted(path, features="note")[0][1] == "a long note about 1"


def test_several_targets_and_pixel_rows():
    path = table("p,q,r,s,a,b\n0,255,3,4,0.5,1\n5,6,7,8,1.5,2\n")
    x, y = converted(path, label="a,b", shape="1,2,2", dtype="uint8")
    assert x == [[[[0, 255], [3, 4]]], [[[5, 6], [7, 8]]]] and y == [[0.5, 1], [1.5, 2]]


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("".join(f"{n % 2},{n}.5,{n % 3}\n" for n in range(12)), "--label"),
        ("a,b\n0.5,1.5\n2.5,3.5\n", "--label"),
        ("1.5,oops,2.5,0\n" + "1.5,2.5,3.5,1\n" * 5, "--header"),
        ("a\tlabel\n1,234\t0\n2,345\t1\n", "--decimal"),
    ],
)
def test_two_readings_stop_and_name_the_flag(text, flag):
    with pytest.raises(DataconvError, match=flag):
        dataconv.convert(table(text), "out")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.5,cat", "expected 3 cells, found 2"),
        ("1.5,2,cat,9", "expected 3 cells, found 4"),
        ("1.5,x7,cat", "expected a number in column b, found 'x7'"),
        ("1.5,2,", "expected a label, found none"),
        ("1e99,2,cat", "fits float32"),
        ("1,\0,cat", "zero byte"),
    ],
)
def test_a_bad_row_is_named_and_can_be_skipped(row, message):
    path = table(CLEAN + row + "\n" + BODY)
    result = cli("convert", path, "-o", "out")
    assert (
        result.exit_code == 1 and "t.csv, line 10: " in result.stderr and message in result.stderr
    )
    assert converted(path, skip_bad=True) == [X * 2, Y * 2]


def test_decorated_numbers_and_spreadsheet_errors_stop_the_run():
    rows = "".join(f"{n}.5,{f'({n}.25)' if n % 2 else n},{n % 2}\n" for n in range(20))
    with pytest.raises(DataconvError, match=r"line 3: expected a number in column b"):
        converted(table("a,b,label\n" + rows))
    with pytest.raises(DataconvError, match="#DIV/0!"):
        converted(table("#DIV/0!,1,cat\n" + BODY), header=False)


def test_a_cut_off_gzip_is_an_error():
    text = "a,label\n" + "".join(f"{n * 0.37},{n % 2}\n" for n in range(200_000))
    data = gzip.compress(text.encode(), 1)
    with pytest.raises(DataconvError, match="cut off"):
        dataconv.convert(table(data[: len(data) * 9 // 10], "t.csv.gz"), "out")


def test_files_are_matched_by_column_names_and_a_split_may_lack_labels():
    write({"train.csv": CLEAN, "test.csv": "B,a\n5,6\n7,8\n"})
    dataconv.convert("src", "out")
    assert read_all("out/train") == [X, Y] and read_all("out/test") == [[[6, 5], [8, 7]]]
    write({"test.csv": "a,c\n5,6\n"})
    with pytest.raises(DataconvError, match="no b"):
        dataconv.convert("src", "other")


def test_labels_in_a_file_of_their_own():
    write({f"X_{s}.txt": "1.5 2\n3 4\n" for s in ("train", "test")})
    write({"y_train.txt": "0\n1\n", "y_test.txt": "1\n1\n"})
    dataconv.convert("src", "splits")
    assert read_all("splits/test") == [[[1.5, 2], [3, 4]], [1, 1]]
    assert dataconv.convert("src", "splits").count == 4
    assert converted("src/X_train.txt", label_file="src/y_train.txt")[1] == [0, 1]
    with pytest.raises(DataconvError, match="a label for each row"):
        converted("src/X_train.txt", label_file=table("0\n1\n0\n", "three.txt"))


def test_parquet_and_dataframes(to):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "label"])
    frame["when"] = pd.Timestamp("2024-01-01")
    frame.to_parquet("t.parquet", row_group_size=3)
    assert converted("t.parquet", to=to) == converted(frame, to=to) == [X, Y]
    frame.loc[1, "label"] = None
    with pytest.raises(DataconvError, match="1: expected a label"):
        converted(frame)


def test_parquet_with_lists():
    vectors = [np.arange(n, n + 3, dtype=np.float32) for n in range(4)]
    pd.DataFrame({"embedding": vectors, "label": [0, 1, 0, 1]}).to_parquet("t.parquet")
    assert converted("t.parquet") == [[v.tolist() for v in vectors], [0, 1, 0, 1]]
    assert read_manifest(Path("out")).fields["x"].dtype == "float32"


@pytest.mark.parametrize("reader", ["text", "table"])
def test_a_line_of_rare_white_space_is_blank(reader):
    text = "1.5 2\n\x0b\n3.5 4\n\x0c\n"
    (x,) = converted(table(text), reader=reader, label_from="none")
    assert np.ravel(x).tolist() == [1.5, 2, 3.5, 4]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_prose_with_commas_is_one_column_of_strings(delimiter):
    texts = [f"this film was number {n}, truly; good" for n in range(20)]
    pd.DataFrame({"text": texts, "label": ["a", "b"] * 10}).to_csv(
        "t.csv", sep=delimiter, index=False
    )
    assert converted("t.csv") == [texts, [0, 1] * 10]


def test_limits_are_stated():
    with pytest.raises(DataconvError, match="row of at most 32"):
        dataconv.convert(table(gzip.compress(b"1," * 20_000_000, 1), "t.csv.gz"), "out")
    with pytest.raises(DataconvError, match="at most 1,000,000 columns"):
        dataconv.convert(table("1," * 1_000_001 + "\n"), "out")


def test_the_bytes_do_not_depend_on_workers(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 100)
    path = table(CLEAN + BODY * 20)
    one, two = (snapshot(dataconv.convert(path, f"out{n}", workers=n)) for n in (1, 2))
    assert one == two


@pytest.mark.parametrize(
    "row", ["{label},0.25,{n}.5", "{n}.5,0.25,{label}"], ids=["first, as in UCR", "last"]
)
def test_a_name_like_ucrs_does_not_override_where_the_classes_are(row):
    labels = [1, 2] * 4
    text = "".join(row.format(n=n, label=label) + "\n" for n, label in enumerate(labels))
    assert converted(table(text, "walks_TRAIN.csv"))[1] == labels


def test_names_above_the_index_of_pandas_are_a_header():
    text = ",colour,kind\n" + "".join(f"{n},{'rgb'[n % 3]},{'ab'[n % 2]}\n" for n in range(12))
    assert converted(table(text), label="kind") == [[[2], [1], [0]] * 4, [0, 1] * 6]


def test_the_numbers_of_pandas_above_a_column_of_names_are_a_header():
    text = ",0,1\n" + "".join(f"{n},{n}.5,{'ab'[n % 2]}\n" for n in range(12))
    assert converted(table(text)) == [[[n + 0.5] for n in range(12)], [0, 1] * 6]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_may_begin_in_any_script(encoding):
    assert converted(table(CLEAN.replace("a,b", "文件,类别").encode(encoding))) == [X, Y]


def test_a_byte_that_the_code_page_lacks_changes_no_other_letter():
    names = [b"kos\x9d\x85", b"kos\x9d", b"\x8akoda"]
    path = table(b"a,label\n" + b"".join(b"%d.5,%b\n" % (n, names[n % 3]) for n in range(9)))
    assert dataconv.open(dataconv.convert(path)).classes == ["kos\\x9d", "kos\\x9d…", "Škoda"]


def test_a_file_of_only_a_byte_order_mark_gives_one_message():
    result = run("convert", table(b"\xef\xbb\xbf"), "--dry-run")
    assert "expected rows, found none" in result.stderr and "REPLACEMENT" not in result.stderr


def test_a_name_like_ucrs_settles_it_where_both_ends_could_be_classes():
    labels = [*range(1, 31), 1, 2]
    text = "".join(f"{label},0.25,{n % 3}\n" for n, label in enumerate(labels))
    assert converted(table(text, "walks_TRAIN.csv"))[1] == labels
