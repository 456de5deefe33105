"""Each row and column of a random table comes out equal, or is named as left out."""

import csv
import io
import re
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import read_all
from hypothesis import given, settings
from hypothesis import strategies as st

import dataconv
from dataconv.manifest import read_manifest
from dataconv.readers.delimited import blocks

ODD_NAMES = [
    "a",
    "B b",
    "größe",
    "x.1",
    "p (%)",
    "it's",
    "a,b",
    "c;d",
    "$HOME",
    "温度",
    'q"t',
    "n-1",
]
NAMES = st.lists(st.sampled_from(ODD_NAMES), min_size=3, max_size=5, unique=True)
COUNT = 12
LABELS = [n % 3 for n in range(COUNT)]
NUMBERS = [n * 1.25 - 3.125 for n in range(COUNT)]
WHOLE = [n * n for n in range(COUNT)]
COLOURS = [["red", "dark blue", "a/b"][n % 3] for n in range(COUNT)]
DATES = [f"{n + 1:02}.03.2024" for n in range(COUNT)]
NOTES = [f'note {n}, "as said"\nin two lines' for n in range(COUNT)]


def stored_columns(report):
    """Each column of x by its name, with names in place of their numbers."""
    field = read_manifest(Path(report)).fields["x"]
    found = dict(zip(field.columns, np.array(read_all(report)[0]).T.tolist(), strict=True))
    for name, names in (field.categories or {}).items():
        found[name] = [names[int(number)] for number in found[name]]
    return found


def check_columns(report, columns):
    stored = stored_columns(report)
    left_out = "\n".join(re.findall(r"Left out \d+ column.*", "\n".join(report.notices)))
    for name, values in columns.items():
        if name in stored:
            assert stored[name] == values
        else:
            assert re.search(rf"[:,] {re.escape(name)}([,.]|$)", left_out, re.MULTILINE), name
    assert stored.keys() <= columns.keys()


@settings(max_examples=40)
@given(
    names=NAMES,
    kinds=st.lists(
        st.sampled_from([NUMBERS, WHOLE, COLOURS, DATES, NOTES]), min_size=4, max_size=4
    ),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from([None, "Report", "# made by a script"]),
    gaps=st.dictionaries(st.integers(1, COUNT - 1), st.sampled_from("ebc"), max_size=3),
    drop=st.sampled_from([None, 1]),
    block=st.sampled_from([200, 1 << 20]),
)
def test_text_tables(names, kinds, marks, quoting, ending, encoding, title, gaps, drop, block):
    columns = dict(zip(names, [NUMBERS, *kinds], strict=False))
    text, others = io.StringIO(), []
    writer = csv.writer(text, delimiter=marks[0], quoting=quoting, lineterminator=ending)

    def add_other(line):
        text.write(line + ending)
        others.append(text.getvalue().count("\n"))

    if title:
        add_other(title)
    writer.writerow([*names, "label"])
    for n, row in enumerate(zip(*columns.values(), LABELS, strict=True)):
        if n in gaps:
            add_other({"e": marks[0] * len(names), "b": "", "c": "# a pause"}[gaps[n]])
        writer.writerow(str(c).replace(".", marks[1]) if isinstance(c, float) else c for c in row)
    Path("t.csv").write_bytes(text.getvalue().encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK", block)
        report = dataconv.convert("t.csv", "out", overwrite=True, workers=1, drop=drop)
    assert read_all(report)[1] == LABELS
    check_columns(report, columns)
    assert sorted(map(int, re.findall(r"t\.csv line (\d+)", str(report.notices)))) == others


TYPED = [
    (NUMBERS, pa.array(NUMBERS, pa.float32())),
    (NUMBERS, pa.array(map(Decimal, NUMBERS), pa.decimal128(9, 3))),
    (WHOLE, pa.array(WHOLE, pa.uint8())),
    (WHOLE, pa.array(WHOLE).dictionary_encode()),
    ([n % 2 for n in WHOLE], pa.array([n % 2 == 1 for n in WHOLE])),
    (COLOURS, pa.array(COLOURS, pa.large_string())),
    (COLOURS, pa.array(COLOURS).dictionary_encode()),
    (COLOURS, pa.array(map(str.encode, COLOURS)).dictionary_encode()),
    (NOTES, pa.array(NOTES)),
    (WHOLE, pa.array(WHOLE, pa.timestamp("s"))),
    (["\\xffa"] * COUNT, pa.array([b"\xffa"] * COUNT, pa.binary(2))),
]


@settings(max_examples=25)
@given(
    names=NAMES,
    kinds=st.lists(st.sampled_from(TYPED), min_size=4, max_size=4),
    folders=st.sets(st.sampled_from(["label", "site", "size"])),
    group=st.integers(1, COUNT),
)
def test_parquet_tables(tmp_path_factory, names, kinds, folders, group):
    typed = dict(zip(names, [TYPED[0], *kinds], strict=False))
    # Rising, so that the order of the folders is that of the rows.
    labels = [n // 4 for n in range(COUNT)]
    more = {
        "label": labels,
        "site": [f"s {n}/=" for n in labels],
        "size": [n + 0.5 for n in labels],
    }
    whole = pa.table({name: column for name, (_, column) in typed.items()} | more)
    source = tmp_path_factory.mktemp("src")
    for start in range(0, COUNT, 4) if folders else [0]:
        folder = source.joinpath(
            *(f"{n}={quote(str(more[n][start]), '')}" for n in sorted(folders))
        )
        folder.mkdir(parents=True, exist_ok=True)
        rows = whole.slice(start, 4 if folders else COUNT).drop_columns(list(folders))
        pq.write_table(rows, folder / "part-0.parquet", row_group_size=group)
    report = dataconv.convert(source, "out", overwrite=True, workers=1)
    assert read_all(report)[1] == more.pop("label")
    check_columns(report, {name: values for name, (values, _) in typed.items()} | more)
