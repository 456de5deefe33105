"""A column's dates and times as seconds: since 1970 in UTC, or since midnight for a time alone."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from dataconv.errors import BadSample
from dataconv.messages import Notes, quoted
from dataconv.readers.delimited.cells import is_missing

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, None)
}
_TIME = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_PART, _GAP = r"(\d{1,4}|[a-z]{3,9})", r"(?:st|nd|rd|th)?[-/., ]+"
_CLOCK = re.compile(_TIME)
_DATE = re.compile(rf"{_PART}{_GAP}{_PART}(?:{_GAP}{_PART})?\.?(?:[t, ]+{_TIME})?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[-+:.\dZ]+)?")
_QUARTER = re.compile(r"(?P<y>\d{4})[- ]?q(?P<q>[1-4])|q(?P<q2>[1-4])[- /]?(?P<y2>\d{4})")
_MONTH = re.compile(r"([a-z]{3,9})\.?[-/ ]+(\d{4}|\d\d)|(\d\d?[-/.]\d{4}|\d{4}/\d\d?)")
# As strptime has it, 69 is 1969 and 68 is 2068.
_FIRST_SHORT_YEAR = 69
# Stands in for the order, in a column that has no dates.
_TIME_ALONE = "time"
_EXPECTED = {
    "dmy": "a date with the day first, as in 31/12/2020",
    "mdy": "a date with the month first, as in 12/31/2020",
    "ymd": "a date such as 2020-12-31 18:00",
    _TIME_ALONE: "a time such as 18:00:00",
}


@dataclass(frozen=True)
class Dates:
    """`order` is that of day, month and year, where the spelling doesn't show it."""

    order: str

    def read(self, cell: str) -> float:
        """NaN for a missing one. Raises BadSample."""
        if is_missing(cell := cell.strip()):
            return math.nan
        with suppress(ValueError, KeyError):
            if self.order == _TIME_ALONE:
                if cell.endswith(" s"):  # A duration.
                    return float(cell[:-2])
                if clock := _CLOCK.fullmatch(cell.lower()):
                    return _seconds_of_day(clock)
            elif _ISO.fullmatch(cell):
                moment = datetime.fromisoformat(cell)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            elif own := _QUARTER.fullmatch(cell.lower()):
                month = 3 * int(own["q"] or own["q2"]) - 2
                return datetime(int(own["y"] or own["y2"]), month, 1, tzinfo=UTC).timestamp()
            elif found := _DATE.fullmatch(cell.lower()):
                day = _day(list(filter(None, found.groups()[:3])), self.order)
                return day.timestamp() + (_seconds_of_day(found) if found["hour"] else 0)
        raise BadSample(f"expected {_EXPECTED[self.order]}, found {quoted(cell)}")


def are_periods(cells: Sequence[object]) -> bool:
    """Whether cells are months or quarters, such as Jan 2020 and 2020Q1, which pass for names."""
    different = list(dict.fromkeys(map(str, cells)))
    found = (_QUARTER.fullmatch(own) or _MONTH.fullmatch(own) for own in map(str.lower, different))
    if not (different and all(found)):
        return False
    if len(times := times_in(Dates("ymd"), different)) < len(different):
        return False
    # Jan-20 may as well be a day.
    has_months = len({cell[:3] for cell in different}) > 1
    return (has_months and _are_in_order(times)) or all(
        re.search(r"\d{4}", cell) for cell in different
    )


def _are_in_order(times: dict[str, float]) -> bool:
    present = [seconds for seconds in times.values() if not math.isnan(seconds)]
    return sorted(present) in (present, present[::-1])


def _day(parts: list[str], order: str) -> datetime:
    if len(parts) == 2:  # A month stands for its first day.
        if not parts[0].isalpha() and 4 not in (len(own) for own in parts if own.isdigit()):
            raise ValueError
        parts, order = (
            [*sorted(parts, key=lambda own: -len(own) * own.isdigit()), "1"],
            "ymd",
        )
    if parts[0].isalpha():
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1].isalpha() and order == "mdy":
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4):
        raise ValueError
    century = 0 if len(year) == 4 else 1900 if int(year) >= _FIRST_SHORT_YEAR else 2000
    number = int(month) if month.isdigit() else _MONTH_NUMBERS[month]
    return datetime(century + int(year), number, int(day), tzinfo=UTC)


def _seconds_of_day(found: re.Match[str]) -> float:
    hour, minute = int(found["hour"]), int(found["minute"])
    second = float((found["second"] or "0").replace(",", "."))
    if hour > (12 if found["half"] else 24) or minute > 59 or second >= 61:
        raise ValueError
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "pm")
    zone = 60 * int(found["hours"] or 0) + int(found["minutes"] or 0)
    return 3600 * hour + 60 * (minute + (zone if found["sign"] == "-" else -zone)) + second


def times_in(dates: Dates, cells: Iterable[str]) -> dict[str, float]:
    """The seconds of those cells that can be read."""
    found = {}
    for cell in cells:
        with suppress(BadSample):
            found[cell] = dates.read(cell)
    return found


def _is_likelier(one: dict[str, float], other: dict[str, float]) -> bool:
    """Whether one reading of some dates alone puts them in order, or else closer together."""

    def rank(times: dict[str, float]) -> tuple[bool, float]:
        present = [seconds for seconds in times.values() if not math.isnan(seconds)]
        return not _are_in_order(times), max(present, default=0) - min(present, default=0)

    return rank(one) < rank(other)


def choose_dates(column: str, cells: Iterable[str], order: str | None, notes: Notes) -> Dates:
    """The order that reads most of a column's cells. Raises BadSample where two read as many."""
    cells = list(dict.fromkeys(cells))
    read = {own: times_in(Dates(own), cells) for own in ([order] if order else ["dmy", "mdy"])}
    if not (order or any(read.values())):
        read["ymd"] = times_in(Dates("ymd"), cells)
    best, *others = sorted(read, key=lambda own: -len(read[own]))
    if len(times_in(Dates(_TIME_ALONE), cells)) > len(read[best]):
        notes.guess(f"the times in column {column} are seconds", "--drop")
        return Dates(_TIME_ALONE)
    if not read[best]:
        raise BadSample(
            f"expected {_EXPECTED[order or 'ymd']} in column {column}, found "
            f"{quoted(cells[0])}. Write the dates so, or leave the column out with --drop"
        )
    rival = read[others[0]] if others else read[best]
    if rival != read[best] and len(rival) == len(read[best]):
        cell = next(own for own in cells if rival.get(own) != read[best].get(own))
        raise BadSample(
            f"the dates in column {column}, such as {quoted(cell)}, could have the day or the "
            "month first. Give --date-order dmy or --date-order mdy"
        )
    if not order and (year_first := times_in(Dates("ymd"), cells)) == read[best]:
        best = "ymd"
    elif (
        not order
        and len(year_first) >= len(read[best])
        and _is_likelier(year_first, read[best])
        and not re.search("[a-zA-Z]{3}", cells[0])
    ):
        raise BadSample(
            f"the dates in column {column}, such as {quoted(cells[0])}, could have the year first "
            f"or last. Give --date-order ymd or --date-order {best}"
        )
    first = {"dmy": " with the day first", "mdy": " with the month first"}.get(best, "")
    notes.guess(f"the dates in column {column}{first} are seconds since 1970", "--date-order")
    return Dates(best)
