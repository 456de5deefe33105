"""JSON lines and JSON records."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from helpers import converted, read_all, said, write

import dataconv
from dataconv import DataconvError
from dataconv.readers.delimited import blocks

RECORDS = [
    {"id": n, "text": f" Café number {n}\u2028is good.\n", "label": "ab"[n % 2]} for n in range(12)
]
EXPECTED = [[own["text"] for own in RECORDS], [n % 2 for n in range(12)]]


def lines(records, **options):
    return "".join(json.dumps(own, **options) + "\n" for own in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", lines(RECORDS)),
        ("t.JSONL", lines(RECORDS, ensure_ascii=False).rstrip()),
        ("t.ndjson", "\ufeff" + lines(RECORDS).replace("\n", "\r\n\r\n")),
        ("t.jsonl", lines(RECORDS, ensure_ascii=False).encode("utf-16")),
        ("t.jsonl.gz", gzip.compress(lines(RECORDS).encode())),
        ("t.json", lines(RECORDS)),
        ("t.jsonl", lines(RECORDS, indent=1)),
        ("t.json", json.dumps(RECORDS)),
        ("t.json", json.dumps(RECORDS, indent=2).encode("utf-16")),
        ("t.json", json.dumps({"version": 2, "data": RECORDS})),
        ("t.json", json.dumps(pd.DataFrame(RECORDS).to_dict("list"))),
        *(
            ("t.json", pd.DataFrame(RECORDS).to_json(orient=way))
            for way in ("columns", "index", "split")
        ),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_saved_in_any_way(name, content):
    assert converted(write({name: content})) == EXPECTED


def test_a_large_file_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 200)
    write({"t.jsonl": lines(RECORDS[:5]) + "\n" + lines(RECORDS[5:])})
    report = dataconv.convert("src", "out", workers=2)
    assert read_all("out") == EXPECTED and "t.jsonl line 6" in said(report)
    assert read_all("out", "key")[0][4:6] == ["t.jsonl:5", "t.jsonl:7"]


def test_flat_records_are_a_table_like_any_other():
    frame = pd.DataFrame(
        {
            "a": [1, None, 3.5] * 4,
            "city": ["x", "y", None] * 4,
            "ok": [1, 0] * 6,
            "label": [0, 1] * 6,
        }
    )
    frame.to_csv("t.csv", index=False)
    frame.astype({"ok": bool}).to_json("t.jsonl", orient="records", lines=True)
    expected, schema = converted("t.csv"), dataconv.open("out").schema
    np.testing.assert_equal(converted("t.jsonl"), expected)
    assert dataconv.open("out").schema == schema


@pytest.mark.parametrize(
    ("rows", "dtype"), [([[1, 2], [], [3]], "int64"), ([[0, 1], [0.5, 1], [2, 2]], "float32")]
)
def test_lists_of_numbers(rows, dtype):
    assert (
        converted(write({"t.jsonl": lines({"input_ids": row, "label": 1} for row in rows)}))[0]
        == rows
    )
    assert dataconv.open("out").schema["x"].dtype == dtype


def test_pairs_of_texts_keep_their_spaces():
    pairs = [
        {"prompt": f"What is {n} and one?", "completion": f" It is {n + 1} now."} for n in range(9)
    ]
    assert converted(write({"t.jsonl": lines(pairs)})) == [
        [own[name] for own in pairs] for name in pairs[0]
    ]


@pytest.mark.parametrize("record", [{"text": "one two three"}, {"a": 1, "b": 2.5}])
def test_a_test_split_may_lack_the_label(record):
    write(
        {
            "train.jsonl": lines(record | {"label": n % 2} for n in range(9)),
            "test.jsonl": lines([record] * 2),
        }
    )
    dataconv.convert("src", "out")
    assert read_all("out/test") == [read_all("out/train")[0][:2]]


def test_a_file_for_each_sample():
    write({f"{'ab'[n // 2]}/{n}.json": json.dumps({"points": [[n, 0.5]]}) for n in range(4)})
    assert converted("src") == [[[[n, 0.5]] for n in range(4)], [0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": 3, "text": "cut', "line 4: expected JSON.*column"),
        (b"{'id': 3}", "line 4: expected JSON"),
        (b'{"id": 3} {"id": 4}', "line 4: expected one record"),
        (
            b'{"text": "a", "text": "b", "label": "a", "id": 1}',
            "line 4: expected one value for 'text'",
        ),
        (b'{"text": "\xe9"}', "line 4: expected utf-8"),
        (b"[" * 5000, "line 4: expected JSON of a few levels"),
        (b"null", "line 4: expected a record"),
        (b'{"id": 3, "label": "a"}', "t.jsonl:4: expected text in it"),
    ],
    ids=range(8),
)
def test_a_broken_line_is_named_and_costs_no_other(line, cause):
    write({"t.jsonl": lines(RECORDS[:3]).encode() + line + b"\n" + lines(RECORDS[3:]).encode()})
    with pytest.raises(DataconvError, match=cause):
        converted("src")
    assert converted("src", skip_bad=True) == EXPECTED


def test_a_word_among_numbers_and_a_late_member_are_named(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 300)
    rows = [{"a": n, "b": 0.5, "label": n % 2} for n in range(40)]
    write({"t.jsonl": lines([*rows, rows[0] | {"a": "many"}, rows[0] | {"c": 1}])})
    report = dataconv.convert("src", "out", skip_bad=True, workers=1)
    assert "t.jsonl:41: expected a number as a" in said(report) and "lack: c" in said(report)


def test_settings_beside_a_table_are_left_out():
    write(
        {
            "t.csv": "a,b,label\n" + "1.5,2,0\n2.5,3,1\n" * 4,
            "meta.json": "{}",
            "book.xlsx": "",
            "m.h5": "",
        }
    )
    assert dataconv.convert("src", "out").count == 8


def test_whole_numbers_codes_and_late_labels_are_kept():
    rows = [{"t": 2**60 + n, "b": n, "label": ["007", "7"][n % 2]} for n in range(20)]
    x, y = converted(write({"t.jsonl": lines(rows)}), dtype="int64")
    assert x[1] == [2**60 + 1, 1] and y[0] != y[1]
    write({"train.jsonl": lines(rows), "test.jsonl": lines([{"t": 1, "b": 2}] * 20 + rows)}, "both")
    with pytest.raises(DataconvError, match=r"test.jsonl:21: expected no label"):
        dataconv.convert("both")


def test_the_text_is_the_input_and_two_are_a_question():
    rows = [{"review": f"it was film {n}", "stars": n, "label": n % 2} for n in range(9)]
    assert converted(write({"t.jsonl": lines(rows)}))[0][1] == "it was film 1"
    with pytest.raises(DataconvError, match="--features title"):
        converted(write({"t.jsonl": lines(own | {"title": own["review"]} for own in rows)}))


def test_messages_and_words_are_stored_as_json():
    chats = [[{"role": "user", "content": f"é{n}"}] for n in range(3)]
    (x,) = converted(write({"t.jsonl": lines({"messages": chat} for chat in chats)}))
    assert list(map(json.loads, x)) == chats
    write({"t.jsonl": lines([{"tokens": ["a", "b"], "ner_tags": [0, 3]}] * 3)})
    assert converted("src", label="ner_tags") == [['["a", "b"]'] * 3, [[0, 3]] * 3]


def test_folders_label_their_files_and_an_index_is_named():
    write({f"{name}/all.jsonl": lines([{"p": 1.5, "q": 2}] * 2) for name in ("cat", "dog")})
    assert converted("src")[1] == [0, 0, 1, 1]
    pd.DataFrame(RECORDS, index=range(100, 112)).to_json("t.json")
    assert "12 row names of the index" in said(dataconv.convert("t.json"))


def test_a_list_of_numbers_is_the_input_before_a_text():
    write(
        {
            "t.jsonl": lines(
                {"text": f"it was film {n}", "emb": [n, 0.5], "label": 0} for n in range(9)
            )
        }
    )
    assert converted("src")[0][1] == converted("src", drop=0)[0][1] == [1, 0.5]


def test_a_zero_byte_does_not_join_two_numbers():
    cells = ["1\u00002" if n == 7 else str(n) for n in range(40)]
    write({"t.jsonl": "".join(json.dumps({"a": a, "label": 1}) + "\n" for a in cells)})
    assert dataconv.convert("src", skip_bad=True).count == 39
