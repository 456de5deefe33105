import gzip
import lzma
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cli, converted, read_all, run, said, snapshot, write
from hypothesis import given, settings
from hypothesis import strategies as st

import dataconv
from dataconv import DataconvError
from dataconv.manifest import read_manifest
from dataconv.readers.delimited import blocks
from dataconv.readers.text import TextReader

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


def notices(source, **options):
    report = dataconv.convert(source, "out", overwrite=True, workers=1, **options)
    return "\n".join(report.notices)


def csv_of(head, row, count=30):
    return table("".join(f"{line}\n" for line in filter(None, [head, *map(row, range(count))])))


def parquet(**columns):
    pq.write_table(pa.table(columns), "t.parquet", row_group_size=4)
    return "t.parquet"


CUBES = np.arange(48, dtype=np.float32).reshape(8, 2, 3)
LISTS = CUBES.reshape(8, 6).tolist()
BLOBS = [bytes([200, n, 7]) for n in range(8)]
FLAT = pa.array(LISTS, pa.list_(pa.float32(), 6))
NAMES = ["cat", "dog"] * 4


def tensors(**options):
    kind = pa.fixed_shape_tensor(pa.float32(), (2, 3), **options)
    return pa.ExtensionArray.from_storage(kind, FLAT)


PARQUET_INPUTS = {
    "tensors": (tensors(), CUBES.tolist()),
    "permuted tensors": (tensors(permutation=[1, 0]), CUBES.transpose(0, 2, 1).tolist()),
    "fixed lists": (FLAT, LISTS),
    "nested lists": (pa.array(CUBES.tolist()), CUBES.tolist()),
    "lists of decimals": (
        pa.array([[Decimal("1.25"), Decimal(n)] for n in Y]),
        [[1.25, n] for n in Y],
    ),
    "decimals": (pa.array([Decimal(n) / 4 for n in range(8)]), [[n / 4] for n in range(8)]),
    "a dictionary of numbers": (pa.array([10, 30] * 4).dictionary_encode(), [[10], [30]] * 4),
    "bytes": (pa.array(BLOBS), list(map(list, BLOBS))),
    "bytes of one size": (pa.array(BLOBS, pa.binary(3)), list(map(list, BLOBS))),
    "a view of bytes": (pa.array(BLOBS, pa.binary_view()), list(map(list, BLOBS))),
    "a view of strings": (pa.array(NAMES, pa.string_view()), [[n] for n in Y]),
    "a view of lists": (pa.array(LISTS, pa.list_view(pa.float32())), LISTS),
}


@pytest.mark.parametrize("kind", PARQUET_INPUTS)
def test_parquet_types(kind):
    column, expected = PARQUET_INPUTS[kind]
    try:
        pq.write_table(pa.table({"v": column, "label": Y}), "t.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("this Arrow can't write the type")
    assert converted("t.parquet") == [expected, Y]


@pytest.mark.parametrize(
    "kind", [pa.binary(), pa.binary(3), pa.dictionary(pa.int32(), pa.binary())]
)
def test_names_saved_as_bytes_are_names(kind):
    labels = pa.array([name.encode() for name in NAMES], kind)
    source = parquet(a=np.arange(8) / 2, b=np.ones(8), label=labels)
    assert dataconv.open(dataconv.convert(source)).classes == ["cat", "dog"]


def test_tensors_whose_type_arrow_does_not_know_keep_their_shape():
    about = {"ARROW:extension:name": "ray.data.arrow_tensor", "ARROW:extension:metadata": "[2, 3]"}
    schema = pa.schema([pa.field("v", pa.list_(pa.float32()), metadata=about), ("label", "int64")])
    pq.write_table(pa.table([LISTS, Y], schema=schema), "t.parquet")
    assert converted("t.parquet") == [CUBES.tolist(), Y]


BIG = [2**60 + 2 * n + 1 for n in range(8)]


@pytest.mark.parametrize(
    ("columns", "options", "count"),
    [
        ({"big": [None, *BIG[1:]]}, {}, 7),
        ({"big": [*BIG[:4], None, 1, 2, 3]}, {}, 4),
        ({"big": BIG, "v": np.ones(8)}, {}, 8),
        ({"big": [[n, None] for n in BIG]}, {}, 8),
        ({"big": BIG, "v": np.ones(8), "w": LISTS}, {"features": "big,v"}, 8),
    ],
)
def test_large_whole_numbers_that_become_floats_get_a_notice(columns, options, count):
    text = notices(parquet(**columns, label=Y), **options)
    assert f"float64 rounds: {count}. To leave the column out, give --drop big" in text


def test_a_null_in_the_first_row_hides_no_column():
    assert "None in the first samples: more" in notices(
        parquet(v=LISTS, more=[None, *Y[1:]], label=Y)
    )
    with pytest.raises(DataconvError, match=r"t\.parquet:0"):
        converted(parquet(v=LISTS, label=[None, *Y[1:]]))


@pytest.mark.parametrize("way", ["parquet", "lists", "csv", "headless"])
def test_hive_folders_are_columns(way):
    for split, size, folder in [("train", 2, "a%2Fb"), ("train", 7, "c"), ("test", 2, "c")]:
        path = Path(f"src/split={split}/label={folder}/size={size}/part-0")
        path.parent.mkdir(parents=True)
        frame = pd.DataFrame(
            {"v": [[0.5, 1], [1.5, 1]] if way == "lists" else [0.5, 1.5], "w": [0, 1]}
        )
        if way in ("parquet", "lists"):
            frame.to_parquet(f"{path}.parquet")
        else:
            frame.to_csv(f"{path}.csv", index=False, header=way == "csv")
    dataconv.convert("src", "out", workers=1)
    assert dataconv.open("out/test").classes == ["a/b", "c"]
    if way == "lists":
        assert read_all("out/train", "size", "y") == [[2, 2, 7, 7], [0, 0, 1, 1]]
    else:
        x = [[0.5, 0, 2], [1.5, 1, 2], [0.5, 0, 7], [1.5, 1, 7]]
        assert read_all("out/train") == [x, [0, 0, 1, 1]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_null_partition_is_a_missing_value(suffix):
    for value in ("3", "__HIVE_DEFAULT_PARTITION__"):
        Path(f"src/k={value}").mkdir(parents=True)
        frame = pd.DataFrame({"v": [0.5, 1.5], "w": [2.5, 3.5]})
        getattr(frame, f"to_{suffix}")(f"src/k={value}/part-0.{suffix}", index=False)
    x = np.array(converted("src", label_from="none", workers=1)[0])
    np.testing.assert_equal(x[:, 2], [3, 3, np.nan, np.nan])
    with pytest.raises(DataconvError, match="expected a label, found none"):
        converted("src", label="k", workers=1)


def test_lines_that_become_no_row_are_named():
    text = f"Report\na,b,label\n,,\n{BODY}\n# pause\na,b,label\n{BODY},,\nTotal,1,\n\n\n"
    assert notices(table(text)).splitlines() == [
        "Left out 1 line above the rows: t.csv line 1",
        "Left out 3 lines with no value: t.csv line 3, t.csv line 12, t.csv line 23",
        "Left out 1 line with a total, 'Total,1': t.csv line 24",
        "Left out 1 line with the header again: t.csv line 14",
        "Left out 1 line with a comment: t.csv line 13",
    ]
    assert not notices(table(CLEAN + "\n \n\n"))


def test_columns_that_flags_leave_out_are_named():
    assert notices(table(CLEAN), drop="a") == "Left out 1 column that --drop names: a"
    assert notices(table(CLEAN), features="a") == "Left out 1 column outside --features: b"


@pytest.mark.parametrize("labels", [("0", "1"), ("neg", "pos")])
def test_rows_between_stray_quotes_are_pointed_out(labels):
    texts = [f"some plain words of {n}" for n in range(30)]
    texts[4], texts[9] = f'"{texts[4]}', f'{texts[9]}"'
    path = csv_of("text\tlabel", lambda n: f"{texts[n]}\t{labels[n % 2]}")
    assert "quotes join lines 6 to 11" in notices(path)
    path = csv_of("text,label", lambda n: f'"Dear {n}, hello\nand all the best",{labels[n % 2]}')
    assert not notices(path)


@pytest.mark.parametrize(
    ("head", "first", "flag"),
    [
        ("year,v,z", 2010, "--label z"),
        ("built,v,z", 1990, "--label z"),
        ("store_id,v,z", 0, "--label z"),
        ("code,v,z", 8800, "--label z"),
        ("rooms,v,Sale Price", 1, "--label 'Sale Price'"),
        ("SubClass,v,price", 1, "--label price"),
    ],
)
def test_an_id_or_a_year_is_not_guessed_to_be_the_label(head, first, flag):
    with pytest.raises(DataconvError, match=f"\n  {flag}\n"):
        converted(csv_of(head, lambda n: f"{first + n % 3},{n}.5,{n}.25"))


@pytest.mark.parametrize("head", ["digit,v,z", "Wine,v,z", "class_id,v,price", "SubClass,v,z"])
def test_classes_in_the_first_column_are_still_guessed(head):
    assert converted(csv_of(head, lambda n: f"{n % 3},{n}.5,{n}.25"))[1] == [0, 1, 2] * 10


def test_a_word_in_a_name_is_weak_evidence_among_other_candidates():
    path = csv_of("v,SubClass,kind", lambda n: f"{n}.5,{n % 3},{n % 2}")
    with pytest.raises(DataconvError, match="--label SubClass\n  --label kind"):
        converted(path)


def test_lists_of_labels_are_not_decimals():
    cells = ["0", "3", '"0,3"', "1", '"2,3"', "2"]
    path = csv_of("v,label", lambda n: f"{n},{cells[n % 6]}")
    with pytest.raises(DataconvError, match="list of labels"):
        converted(path)
    assert len(set(converted(path, decimal=".", label_dtype="str")[1])) == 6
    assert converted(path, field="y:tags=label")[1][2] == [1, 0, 0, 1]
    assert converted(csv_of("v,label", lambda n: f"{n}.5,{cells[n % 6]}"))[1][2] == [1, 0, 0, 1]
    sizes = ["23", '"23,4"', "45", '"45,1"']
    assert converted(csv_of("v,label", lambda n: f"{n},{sizes[n % 4]}"))[1][1] == np.float32(23.4)
    stars = ["3", '"3,5"', "4", '"4,5"', "5"]
    assert converted(csv_of("v,label", lambda n: f"{n},{stars[n % 5]}"))[1][:2] == [3, 3.5]


def test_one_large_file_makes_no_table_of_samples(monkeypatch):
    monkeypatch.setattr(TextReader, "largest_file", 6400)
    rows = "1.5 2.5 0\n3.5 0.5 1\n"
    write({f"{c}/{n}.txt": rows for c in "ab" for n in range(3)} | {"b/big.txt": rows * 400})
    with pytest.raises(DataconvError, match=r"big\.txt: expected a sample of at most"):
        converted("src", workers=1)
    write({"2020.txt": rows * 400, "2021.txt": rows * 100}, "years")
    assert len(converted("years", workers=1)[1]) == 1000


def test_dotted_dates_and_times_are_left_out_or_kept_as_seconds():
    path = csv_of("day;time;v;label", lambda n: f"{n + 1:02}.01.2024;{n % 24}.00.00;{n},5;{n % 2}")
    assert "with dates such as '01.01.2024': day, time" in notices(path)
    assert converted(path, features="day,time")[0][1] == [1704153600, 3600]


@pytest.mark.parametrize(
    ("usual", "odd", "is_merged"),
    [("1", "01", True), ("250.1", "250.10", True), ("1", "1.0", False), ("07", "08", False)],
)
@pytest.mark.parametrize("place", [3, 1500])
def test_label_spellings_that_merge_get_a_notice(monkeypatch, usual, odd, is_merged, place):
    monkeypatch.setattr(blocks, "_BLOCK", 8000)
    path = csv_of("v,label", lambda n: f"{n}.5,{odd if n == place else [usual, 2][n % 2]}", 3000)
    assert (f"{odd!r} are read as one number" in notices(path)) == is_merged
    assert read_all("out")[1][place] == np.float32(odd)


@pytest.mark.parametrize("source", ["src", {"train": "src/t.data", "test": "src/t.test"}])
def test_a_suffix_may_be_a_split(source):
    rows = "".join(f"{n}.5, red, round, {NAMES[n % 2]}\n" for n in range(8))
    write({"t.data": rows, "t.test": "|1x3 Cross validator\n" + rows})
    dataconv.convert(source, "out", workers=1)
    assert read_all("out/train")[1] == read_all("out/test")[1] == Y


def test_what_a_competition_puts_beside_its_tables_is_left_out():
    write({"train.csv": CLEAN, "test.csv": "a,b\n5,6\n7,8\n", "data_description.txt": "a is long"})
    write({"sample_submission.csv": "id,label\n1,cat\n2,cat\n"})
    assert "submission: data_description.txt, sample_submission.csv" in notices("src")
    assert read_all("out/test") == [[[5, 6], [7, 8]]]


@pytest.mark.parametrize("head", ["z,v,kind\n", ""])
def test_a_test_table_without_the_label_leads_to_the_flag(head):
    write({"train.csv": head + BODY, "test.csv": head[2:] + "0.5,dog\n1.5,dog\n" * 3})
    with pytest.raises(DataconvError, match=r"the label, .* --label"):
        converted("src", workers=1)
    dataconv.convert("src", "out", label=0, workers=1)
    assert read_all("out/test") == [[[0.5, 1], [1.5, 1]] * 3]


@pytest.mark.parametrize(
    ("head", "row", "cause"),
    [
        ("", '{{"a": {n}.5, "label": {k}}}', "found JSON"),
        ("", "[{n}.5, 2, {k}]", "found JSON"),
        ("a,b,label", '{n}.5,"2,20{k}",{k}', "separates thousands, give --decimal ."),
        ("a,b,label", "{n}.5,{n}.25,{k},7", "3 names and the rows have 4 cells"),
    ],
)
def test_a_message_names_the_cause(head, row, cause):
    with pytest.raises(DataconvError, match=cause):
        converted(csv_of(head, lambda n: row.format(n=n, k=n % 2)))


def test_a_thousands_separator_that_splits_a_cell_is_named():
    with pytest.raises(DataconvError, match=r"line 10: .* If 2,201 is one number"):
        converted(table(CLEAN + "1.5,2,201,cat\n" + BODY))


def test_a_header_that_is_much_too_short_is_pointed_out():
    path = csv_of("a,label", lambda n: f"{n}.5,1.5,2.5,{n % 2}")
    assert "it has 2 names and the rows have 4 cells" in notices(path)


def test_commas_that_pad_the_lines_of_a_table_with_semicolons():
    path = csv_of("a;b;label,,", lambda n: f"{n},5;2{',5' * (n % 2)};{n % 2};;{',' * (1 - n % 2)}")
    assert converted(path) == [[[n + 0.5, 2 + n % 2 / 2] for n in range(30)], [0, 1] * 15]


def test_names_in_a_feature_that_differ_in_case_are_pointed_out():
    path = csv_of("town,label", lambda n: f"{['Bern', 'Oslo', 'BERN'][n % 3]},{n % 2}")
    assert "'Bern' and 'BERN' in column town" in notices(path)


def test_a_target_after_an_id_is_guessed_among_other_candidates():
    path = csv_of("INDEX,TARGET_FLAG,kids", lambda n: f"{n},{n % 2},{n % 3}")
    assert converted(path)[1] == [0, 1] * 15


def test_a_test_table_on_its_own_is_warned_that_its_names_get_other_numbers():
    assert "numbered for it alone" in notices(table(CLEAN, "test.csv"), label_from="none")


def partitioned(*values, root="src"):
    rows = "".join(f"{n}.5,{n % 2}\n" for n in range(8))
    return write({f"site={value}/part-0.csv": f"v,kind\n{rows}" for value in values}, root)


@pytest.mark.parametrize("options", [{}, {"label": -1}])
def test_a_partition_neither_becomes_the_label_nor_changes_the_columns_numbers(options):
    report = dataconv.convert(partitioned(3, 4), "out", workers=1, **options)
    x, y = read_all("out")
    assert y == [0, 1] * 8 and x[-1] == [7.5, 4] and "add the column site to x" in said(report)


def test_a_partition_with_one_value_is_named_and_can_be_asked_for():
    assert "of folders, with one value: site" in notices(partitioned(3))
    assert converted("src", features="v,site")[0][0] == [0.5, 3]


def test_an_append_has_the_partitions_that_the_dataset_has():
    dataconv.convert(partitioned(3, 4), "both", workers=1)
    dataconv.convert(partitioned(5, root="more") / "site=5", "both", append=True)
    assert read_all("both", "x")[0][-1] == [7.5, 5]
    dataconv.convert("more", "one")
    report = dataconv.convert("src", "one", append=True, workers=1)
    assert report.count == 24 and "that the dataset lacks: site" in said(report)


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("region,area,price", lambda n: f"{'nsw'[n % 3]},{n * 7 % 31}.5,{n * n}.25"),
        ("class_id,area,price", lambda n: f"{n * 13},{n * 7 % 31}.5,{n * n}.25"),
        ("size,price,year", lambda n: f"{n * 7 % 31}.5,{n * n}.25,{2020 + n % 3}"),
    ],
)
def test_a_column_named_like_a_target_is_offered_where_the_guess_is_another(head, row):
    with pytest.raises(DataconvError, match="--label price"):
        converted(csv_of(head, row))


def test_the_y_of_coordinates_is_no_label():
    x, y = converted(csv_of("x,y,z,kind", lambda n: f"{n}.5,{n}.25,{n}.75,{n % 2}"))
    assert x[1] == [1.5, 1.25, 1.75] and y == [0, 1] * 15


def test_a_large_label_beside_a_null_is_exact():
    labels = [2**53 + 1, None, 2**53 + 3]
    source = parquet(v=[0.5, 1.5, 2.5], label=labels)
    assert converted(source, skip_bad=True)[1] == labels[::2]


def test_decimal_commas_between_tabs_are_no_lists_before_the_last_column():
    rows = "".join(f"{cell}\t{n % 2}\n" for n, cell in enumerate(["0", "3", "0,3", "2", "2,3"] * 2))
    x = converted(table(f"v\tlabel\n{rows}", "t.tsv"))[0]
    assert np.ravel(x)[:5] == pytest.approx([0, 3, 0.3, 2, 2.3])


def test_partitions_that_are_appended_as_splits_keep_their_own_values():
    source = partitioned(3, 4)
    dataconv.convert({"train": source, "test": source}, "out", workers=1)
    more = partitioned(5, 6, root="more")
    dataconv.convert({"train": more / "site=5", "test": more / "site=6"}, "out", append=True)
    assert [read_all(f"out/{split}")[0][-1][1] for split in ("train", "test")] == [5, 6]


@pytest.mark.parametrize(("types", "width"), [("a", 1), ("ab", 2)])
def test_a_partition_named_type_is_no_label(types, width):
    rows = "".join(f"{n}.5,{n % 2}\n" for n in range(8))
    x, y = converted(write({f"type={t}/part-0.csv": f"v,alive\n{rows}" for t in types}), workers=1)
    assert len(x[0]) == width and y == [0, 1] * 4 * len(types)


def test_a_y_after_x_and_z_is_the_label():
    assert converted(csv_of("x,z,y", lambda n: f"{n % 2},{n}.25,{n}.5"))[1][:2] == [0.5, 1.5]


def test_lists_under_the_name_labels_are_not_decimals_in_any_column():
    rows = "".join(f"{cell}\t{n}\n" for n, cell in enumerate(["0", "3", "0,3", "2", "2,3"] * 2))
    with pytest.raises(DataconvError, match="list of labels"):
        converted(table(f"labels\tv\n{rows}", "t.tsv"))
