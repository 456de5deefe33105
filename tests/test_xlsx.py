"""Workbooks."""

from datetime import datetime

import openpyxl
import pytest
from helpers import converted, said

import dataconv
from dataconv import DataconvError

ROWS = [[n + 0.5, n * 2, "ab"[n % 2]] for n in range(20)]
EXPECTED = [[row[:2] for row in ROWS], [n % 2 for n in range(20)]]


def saved(rows=ROWS, change=lambda sheet: None, head=("a", "b", "label")):
    book = openpyxl.Workbook()
    for row in (head, *rows):
        book.active.append(row)
    change(book.active)
    book.save("t.xlsx")
    return "t.xlsx"


def with_title(sheet):
    sheet.move_range("A1:C21", rows=3, cols=2)
    sheet["C1"] = "Results of 2024"
    sheet.merge_cells("C1:E1")


@pytest.mark.parametrize(
    "change",
    [
        lambda sheet: None,
        with_title,
        lambda sheet: sheet.insert_rows(5),
        lambda sheet: sheet.append(["Total", 380]),
        lambda sheet: sheet.cell(3, 1, "1.5"),
        lambda sheet: sheet.parent.create_sheet("Notes", 0).append(["made by hand"]),
    ],
    ids=["plain", "title", "empty row", "total", "number as text", "notes"],
)
def test_as_people_lay_it_out(change):
    assert converted(saved(change=change)) == EXPECTED


def test_dates_truth_values_and_texts():
    rows = [[datetime(2021, 1, n + 1), n % 2 == 0, f'a "b"\tc\nd {n}', n % 2] for n in range(9)]
    saved(rows, head=("day", "ok", "note", "label"))
    x, notes = converted("t.xlsx", "x", "note", features="day,ok", field="note:text=note")
    assert (x[1], notes[1]) == ([1609545600, 0], rows[1][2])


@pytest.mark.parametrize(
    ("change", "cause", "kept"),
    [
        (
            lambda sheet: sheet.cell(5, 2, "#DIV/0!"),
            "cell B5 of Sheet, found the error #DIV/0!",
            19,
        ),
        (lambda sheet: sheet.cell(5, 3, "#N/A"), "cell C5 of Sheet, found the error #N/A", 19),
        (lambda sheet: sheet.merge_cells("C4:C6"), "C4:C6 of Sheet are merged", 17),
    ],
)
def test_a_cell_without_a_value_is_named(change, cause, kept):
    with pytest.raises(DataconvError, match=f"t.xlsx.*{cause}"):
        converted(saved(change=change))
    report = dataconv.convert("t.xlsx", "out", skip_bad=True)
    assert (report.count, report.skipped) == (kept, 20 - kept)


def test_a_merged_header_stops_and_a_dropped_error_does_not():
    with pytest.raises(DataconvError, match="A1:B1 of Sheet are merged"):
        converted(saved(change=lambda sheet: sheet.merge_cells("A1:B1")))
    assert len(converted(saved(change=lambda sheet: sheet.cell(5, 2, "#REF!")), drop="b")[0]) == 20


def test_two_tables_are_a_question():
    saved(change=lambda sheet: sheet.parent.copy_worksheet(sheet).delete_rows(2, 4))
    with pytest.raises(DataconvError, match="--sheet 'Sheet Copy'"):
        converted("t.xlsx")
    report = dataconv.convert("t.xlsx", "out", sheet="sheet copy")
    assert report.count == 16 and "1 sheet beside Sheet Copy: Sheet" in said(report)


def test_errors_in_the_header_or_all_over_the_first_row():
    with pytest.raises(DataconvError, match="in the header, expected a value in cell B1"):
        converted(saved(head=("a", "#REF!", "label")))
    with pytest.raises(DataconvError, match="cell A2"):
        converted(saved([["#REF!"] * 3, *ROWS]))
