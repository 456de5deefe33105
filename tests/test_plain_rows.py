"""The fast parser of rows without quotes gives what Python's float() gives, or declines."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataconv.readers.delimited import plain_rows
from dataconv.readers.delimited.cells import Syntax
from dataconv.readers.delimited.rows import RowParser

NUMBERS = st.one_of(
    st.from_regex(r"-?([0-9]{1,9}|[0-9]{0,5}\.[0-9]{1,8}|[0-9]{1,7}\.)", fullmatch=True),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.just(""),
)


def parsed(text, width, places=None, decimal=".", delimiter=";"):
    places = np.arange(width) if places is None else np.array(places)
    pieces = [
        cells and cells.numbers(places, decimal)
        for cells in plain_rows.split_rows(text.encode(), width, delimiter)
    ]
    return None if any(own is None for own in pieces) else np.concatenate(pieces)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.lists(NUMBERS, min_size=3, max_size=3), min_size=1, max_size=6),
    places=st.permutations(range(3)),
    count=st.integers(1, 3),
    line_end=st.sampled_from(["\n", "\r\n"]),
    is_ended=st.booleans(),
)
def test_every_bit_is_that_of_float(rows, places, count, line_end, is_ended):
    text = line_end.join(map(";".join, rows)) + line_end * is_ended
    expected = np.array([[float(row[n] or "nan") for n in places[:count]] for row in rows])
    assert parsed(text, 3, places[:count]).tobytes() == expected.tobytes()


@pytest.mark.parametrize("form", ["%.6f", "%.2f", "%d", "%g", "%.18e"])
def test_many_pieces(form):
    cells = np.char.mod(form, np.random.default_rng(0).normal(0, 3, (40_000, 6)))
    found = parsed("\n".join(map(";".join, cells)), 6)
    assert found.tobytes() == cells.astype(np.float64).tobytes()


@pytest.mark.parametrize(
    "cell",
    ["-", ".", "-.", "1.2.3", "1..", "--1", "1-", "1 2", "a", "1/2", "1:", "é", "1\r2", "1;2"],
)
@pytest.mark.parametrize("other", ["1.5", "7", None])
def test_what_is_no_number_is_declined(cell, other):
    assert parsed(f"{other or cell};{cell}\n", 2) is None


def test_rows_whose_widths_make_up_for_each_other_are_declined():
    assert parsed("1;2;3\n4\n", 2) is None


def test_a_missing_value_has_one_pattern_of_bits():
    assert parsed("-nan;nan;\n", 3).tobytes() == np.full(3, np.nan).tobytes()


def test_decimal_commas():
    assert parsed("1,5;-0,25\n", 2, decimal=",").tolist() == [[1.5, -0.25]]
    assert parsed("1,5;1.500\n", 2, decimal=",") is None


def test_texts_and_the_spellings_of_labels():
    parser = RowParser(Syntax(), 3, (2,), np.dtype("f4"), (0,), (1,), keeps_spellings=True)
    rows = parser.parse_fast("01,é a,2\n1,,3\n1.000000000,b,4\n".encode(), 3)
    assert (rows.numbers.tolist(), rows.labels.tolist()) == ([[2], [3], [4]], [[1]] * 3)
    assert rows.texts == {1: ["é a", "", "b"]}
    assert sorted(rows.spellings) == ["01", "1", "1.000000000"]
