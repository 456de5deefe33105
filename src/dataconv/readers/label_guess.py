"""Which of a table's columns is the label, where the user named none."""

from __future__ import annotations

from dataconv.errors import BadSample
from dataconv.messages import Notes, some
from dataconv.readers.sampled_column import ColumnType, SampledColumn, as_argument, example, listed
from dataconv.readers.selection import LABEL_NAMES, LABEL_WORDS, plain, words_in

ID_WORDS = frozenset({"id", "index", "idx", "uid"})
_TIME_WORDS = frozenset("year yr quarter month week day date hour time step frame".split())
# Numbered, these say whose row it is.
_OWNERS = frozenset(
    "subject user patient participant customer unit store shop session run trial".split()
)
_CLASS_WORDS = LABEL_WORDS | frozenset(
    "category species cluster type kind digit activity gesture genre".split()
)
_TARGET_WORDS = frozenset(
    "price prices sales revenue profit cost charges salary income demand yield rating score "
    "outcome result response output strength quality mpg medv".split()
)
_FILLERS = frozenset("id name code value variable var true is".split())
_VALUES = (ColumnType.NUMBER, ColumnType.CATEGORY)


def is_named_as_classes(name: str) -> bool:
    """Whether the name alone makes it likely. A type or a kind is as often a feature."""
    return bool(_CLASS_WORDS.intersection(words_in(name)) - {"type", "kind", "cluster"})


def is_named_as_id(name: str) -> bool:
    """As PassengerId is, but not heat_index."""
    words = words_in(name)
    return words == ["index"] or (bool(words) and words[-1] in ID_WORDS - {"index"})


def guess_label(
    seen: list[SampledColumn],
    names: tuple[str, ...],
    free: list[int],
    label_first: bool,
    features_given: bool,
    notes: Notes,
) -> list[int]:
    """Choose among the `free` columns. Raises BadSample where the evidence is weak."""
    override = "--label, --label-from none"
    axes = {"y"} if ",x,y,z," in f",{','.join(map(plain, names))}," and len(names) > 3 else set()
    for wanted in (LABEL_NAMES[:3], {*LABEL_NAMES, "labels", "targets"} - axes):
        named = [n for n in free if plain(seen[n].name or "") in wanted]
        if len(named) > 1:
            raise _unclear(
                seen, names, named, f"the label could be any of {show_columns(names, named)}"
            )
        if named:
            notes.guess(f"the label is the column {names[named[0]]}", override)
            return named
    usable = [n for n in free if seen[n].type in _VALUES]
    if features_given and not usable:
        notes.guess("the samples have no labels", "--label")
        return []
    headed = any(column.name for column in seen)
    if label_first and not headed and not (usable and _shows_label_last(seen, usable)):
        found = usable[:1]
    elif features_given and len(usable) == 1 and plain(names[usable[0]]) not in ID_WORDS:
        found = usable
    else:
        found = _by_names_and_values(seen, names, usable, headed)
    if len(found) != 1 or (len(usable) == 1 and not features_given and len(free) == 1):
        problem = f"the label could be any of the columns {show_columns(names, found)}"
        problem = problem if len(found) > 1 else "no column looks like the label"
        choices = found or [n for n in usable if seen[n].could_be_classes][:3] + usable[:1]
        raise _unclear(seen, names, choices + usable[-1:], problem)
    examples = some(map(example, dict.fromkeys(seen[found[0]].values)), 4)
    notes.guess(f"the label is column {names[found[0]]}: {examples}", override)
    return found


def _by_names_and_values(
    seen: list[SampledColumn], names: tuple[str, ...], usable: list[int], headed: bool
) -> list[int]:
    """The columns that could be the label. One alone is a guess."""
    if not usable:
        return []
    candidates = [n for n in usable if seen[n].could_be_classes]
    filled = [n for n, column in enumerate(seen) if column.type in _VALUES]
    ends, last = (filled[0], filled[-1]), usable[-1]
    words = {n: set(words_in(names[n])) for n in usable}
    rival = [last] if words[last] & _TARGET_WORDS else []
    if found := [n for n in usable if words[n] & set(LABEL_NAMES[:3])]:
        if words[found[0]] & ID_WORDS and not seen[found[0]].could_be_classes:
            return list(dict.fromkeys([last, *found]))
        # class_label says what it is, but MSSubClass may be any feature.
        if len(found) > 1 or found == [last] or words[found[0]] <= LABEL_WORDS | _FILLERS:
            return found
        # Competitions put an id first, and then a column such as TARGET_FLAG.
        follows_id = (
            found[0] == 1 and words[1] & {"label", "target"} and plain(names[0]) in ID_WORDS
        )
        is_weak = found[0] not in ends and not follows_id and set(candidates) - set(found)
        return list(dict.fromkeys(rival + found + (candidates if is_weak else [])))
    found = [n for n in candidates if n in ends]
    found = found or [n for n in candidates if n in (usable[0], last)]
    # With a header, a label may as well stand in the middle.
    if headed and len(candidates) > 1:
        return list(dict.fromkeys(rival + candidates))
    if found:
        targets = [n for n in usable if words[n] & _TARGET_WORDS and n != found[0]]
        what = _what_key(seen[found[0]], words[found[0]], headed and found[0] != last)
        if targets and words[found[0]] & ID_WORDS and not words[found[0]] & _CLASS_WORDS:
            what = "an id"
        if what and (headed or len(found) == 1):
            others = [*targets, last, usable[0]]
            problem = f"no column looks like the label, as {names[found[0]]} looks like {what}"
            raise _unclear(seen, names, [n for n in others if n != found[0]] + found, problem)
        if not words[found[0]] & (_CLASS_WORDS | _TARGET_WORDS):
            return list(dict.fromkeys(rival + found))
    return found


def _what_key(column: SampledColumn, words: set[str], is_first: bool) -> str | None:
    """Whether a column that could be classes rather says whose row it is, or of when."""
    if words & _CLASS_WORDS:
        return None
    numbers = [float(value) for value in column.values] if column.is_whole else []
    if words & {"year", "yr"} or (numbers and min(numbers) >= 1800 and max(numbers) <= 2100):
        return "a year"
    keys = ID_WORDS | {f"{owner}id" for owner in _OWNERS} | (_OWNERS if numbers else set())
    if words and (words & _TIME_WORDS if is_first else words <= _TIME_WORDS):
        return "a time"
    if is_first:
        return "an id" if words & keys or (numbers and min(numbers) >= 1000) else None
    return "an id" if words & keys and words <= keys | _OWNERS else None


def _shows_label_last(seen: list[SampledColumn], usable: list[int]) -> bool:
    """Whether only the last column has classes: names, or numbers where the first has fractions."""
    first, last = seen[usable[0]], seen[usable[-1]]
    is_doubtful = not first.is_whole or last.type is ColumnType.CATEGORY
    return last.could_be_classes and not first.could_be_classes and is_doubtful


def show_columns(names: tuple[str, ...], places: list[int]) -> str:
    return some((names[place] for place in places), 8)


def _unclear(
    seen: list[SampledColumn], names: tuple[str, ...], choices: list[int], problem: str
) -> BadSample:
    choices = list(dict.fromkeys(choices))
    shown = choices[:5] + choices[5:][-1:]
    flags = "".join(f"\n  --label {as_argument(names, place)}" for place in shown)
    return BadSample(
        f"{problem}. The columns are:{listed(seen, names)}\n  "
        "Name the label with --label (a name, or a number: 0 the first, -1 the last), as in one of:"
        f"{flags}\n  --label-from none"
    )
