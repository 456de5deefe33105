"""Cells of a table that hold a date, or many numbers."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from helpers import converted, said, write

import dataconv
from dataconv import DataconvError

DAYS = [datetime(2020, 12, 30), datetime(2020, 12, 31), datetime(2021, 1, 2), datetime(2021, 2, 1)]


def table(cells, name="c"):
    rows = "".join(f'"{cell}",{n}.5,{n % 2}\n' for n, cell in enumerate(cells))
    return write({"t.csv": f"{name},v,label\n{rows}"}) / "t.csv"


def seconds(moments):
    return [own.replace(tzinfo=UTC).timestamp() for own in moments]


def first_column(source, **options):
    return [row[0] for row in converted(source, features="c,v", **options)[0]]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y"),
        *("%d %b %Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H.%M.%S"),
    ],
)
def test_a_kept_date_is_a_time(spelling):
    moments = [own.replace(hour=13, minute=7) if "%M" in spelling else own for own in DAYS]
    path = table([own.strftime(spelling) for own in moments])
    assert first_column(path) == seconds(moments)
    assert dataconv.open("out").schema["x"].dtype == ("float64" if "%M" in spelling else "float32")
    assert converted(path, "t", field="t=c") == [seconds(moments)]


def test_zones_months_and_missing_dates():
    found = first_column(
        table(["2021-03-28 01:00+01:00", "", "2021-03-28T03:00:00+0200", "2021-04"])
    )
    assert found[2] - found[0] == 3600 and np.isnan(found[1])
    assert found[3:] == seconds([datetime(2021, 4, 1)])


def test_day_and_month_are_asked_for():
    path = table(["01/02/2021", "02/02/2021", "03/02/2021", "04/02/2021"])
    with pytest.raises(DataconvError, match=r"'01/02/2021'.*--date-order dmy or --date-order mdy"):
        first_column(path)
    assert np.diff(first_column(path, date_order="dmy")).tolist() == [86400] * 3
    assert first_column(path, date_order="mdy")[1] == seconds([datetime(2021, 2, 2)])[0]


@pytest.mark.parametrize("odd", ["31/02/2021", "12/31/2020", "soon"])
def test_a_bad_date_names_its_line(odd):
    path = table(["30/12/2020", "29/12/2020", odd, "28/12/2020", "27/12/2020"])
    with pytest.raises(DataconvError, match=f"line 4: in column c: expected a date.*'{odd}'"):
        first_column(path)


def test_a_dtype_never_rounds_times():
    with pytest.raises(DataconvError, match="--dtype float64"):
        first_column(table([f"2021-01-01 00:00:0{n}" for n in range(4)]), dtype="float32")


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_typed_dates(zone):
    moments = pd.date_range("2021-03-27", periods=50, freq="61min", tz=zone)
    frame = pd.DataFrame({"c": moments, "v": np.float32(1), "label": np.arange(50) % 2})
    frame.to_parquet("t.parquet")
    expected = [own.timestamp() for own in moments]
    assert first_column(frame) == first_column("t.parquet") == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("{} 12 255", lambda n: [n, 12, 255]),
        ("[0.5, {}]", lambda n: [0.5, n]),
        ("[0.5 {}. ]", lambda n: [0.5, n]),
        ("({}, 2)", lambda n: [n, 2]),
        ("{};2;3", lambda n: [n, 2, 3]),
        ("{},20,3", lambda n: [n, 20, 3]),
        ("[[1, 2], [3, {}]]", lambda n: [[1, 2], [3, n]]),
        ("[[1. 2.]\n [3. {}.]]", lambda n: [[1, 2], [3, n]]),
    ],
)
@pytest.mark.parametrize("count", [4, 30])
def test_numbers_in_one_cell(cell, expected, count):
    path, rows = table(map(cell.format, range(count))), list(map(expected, range(count)))
    assert converted(path, features="c")[0] == rows
    assert converted(path, "more", field="more=c")[0] == rows
    assert converted(pd.read_csv(path), features="c")[0] == rows
    assert converted(path, field="x:text=c")[0][1] == cell.format(1)


def test_a_column_of_pixels_needs_no_flag():
    rows = "".join(f"{n % 2},{n} 2 3 4,Training\n" for n in range(30))
    write({"t.csv": "label,pixels,Usage\n" + rows})
    report = dataconv.convert("src", "out", shape="1,2,2", dtype="uint8")
    assert "beside pixels: Usage" in said(report)
    assert dataconv.open("out")[9][0].tolist() == [[[9, 2], [3, 4]]]


@pytest.mark.parametrize("odd", ["[1, 2, ..., 9]", "[1, two]", "[1,, 2]", "", "[[1, 2], [3]]"])
def test_a_bad_list_names_its_line(odd):
    cells = [f"[{n}, 2]" for n in range(20)]
    with pytest.raises(DataconvError, match="line 22: in column c: expected a list"):
        converted(table([*cells, odd]), features="c")


def test_sentences_beside_an_id_are_the_input():
    rows = "".join(f"{n},it was a film number {n},{n % 2}\n" for n in range(30))
    assert converted(write({"t.csv": "id,text,label\n" + rows}))[0][2] == "it was a film number 2"


@pytest.mark.parametrize("spelling", ["%b %Y", "%b-%y", "%m/%Y", "%YQ{}", "Q{} %Y"])
def test_months_and_quarters(spelling):
    months = [datetime(2020, 4, 1), datetime(2020, 7, 1), datetime(2021, 1, 1)]
    cells = [own.strftime(spelling).format(own.month // 3 + 1) for own in months]
    assert first_column(table(cells * 2))[:3] == seconds(months)


def test_a_short_year_that_may_stand_first_is_asked_for():
    path = table([f"21-03-{day}" for day in range(10, 30)])
    with pytest.raises(DataconvError, match="--date-order ymd or --date-order dmy"):
        first_column(path)
    assert first_column(path, date_order="ymd")[:1] == seconds([datetime(2021, 3, 10)])


def test_appending_asks_too_and_a_few_dates_stay_classes():
    dataconv.convert(table([f"{day}/01/2020" for day in range(10, 30)]), "out", features="c,v")
    with pytest.raises(DataconvError, match="--date-order"):
        dataconv.convert(table([f"0{day}/02/2020" for day in range(1, 9)]), "out", append=True)
    assert converted(table(["2020-01-01", "2020-01-02"] * 3), label="c")[1] == [0, 1] * 3


def test_large_numbers_in_a_list_are_not_rounded():
    assert converted(table(["[1600000001.0, 2.5]"] * 3), features="c")[0][0] == [1600000001, 2.5]


@pytest.mark.parametrize("cells", [["10 20", "30 40"] * 9, [f"020 7946 00{n}" for n in range(9)]])
def test_names_that_look_like_numbers_are_no_lists(cells):
    dataconv.convert(table(cells), "out", field="more=c")
    assert dataconv.open("out").schema["more"].kind in ("category", "text")


@pytest.mark.parametrize(
    "head", ["label;pixels", "label\tpixels", "label,pixels,", "Faces\n\nlabel,pixels"]
)
def test_a_header_shows_the_delimiter_beside_lists(head):
    mark, end = head[head.index("pixels") - 1], head.partition("pixels")[2]
    rows = "".join(f"{n % 2}{mark}{n} 12 255 4{end}\n" for n in range(12))
    assert [own[3] for own in converted(write({"t.csv": f"{head}\n{rows}"}))] == [
        [3, 12, 255, 4],
        1,
    ]


def test_numbers_named_like_an_index_stay_the_features():
    rows = "".join(f"it was the day {n},{n}.5,{n % 2}\n" for n in range(30))
    assert converted(write({"t.csv": "name,heat_index,label\n" + rows}))[0][2] == [2.5]


def test_days_are_not_taken_for_years():
    dataconv.convert(
        table([f"{m} {day}" for m in ("Jan", "Feb") for day in (10, 11)] * 3), "out", field="t=c"
    )
    assert dataconv.open("out").schema["t"].kind == "category"
    with pytest.raises(DataconvError, match="year first"):
        first_column(
            table([f"{year}-{month:02}-01" for year in (13, 14) for month in range(1, 13)])
        )


def test_a_comma_in_a_title_is_no_delimiter():
    rows = "".join(f"{n};2;3;4;0,5;{n % 2}\n" for n in range(20))
    assert converted(write({"t.csv": "Run A, hall\na;b;c;d;e;label\n" + rows}))[0][1] == [
        1,
        2,
        3,
        4,
        0.5,
    ]
