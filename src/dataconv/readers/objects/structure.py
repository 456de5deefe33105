"""Finding the splits and the samples in an object, or in several that were appended to a file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from dataconv.dtypes import BFLOAT16
from dataconv.errors import BadSample
from dataconv.fields import BOXES, INPUT, LABEL
from dataconv.messages import LeftOut, Notes, some
from dataconv.options import Selection
from dataconv.readers.objects.records import FEATURE_WORDS, WHOLE, is_single, members_of, named_like
from dataconv.readers.objects.values import (
    as_text,
    describe,
    is_array,
    is_instance,
    is_picture,
    outline,
)
from dataconv.readers.selection import LABEL_WORDS, asked_fields, select, with_x_and_y, words_in
from dataconv.readers.splits import split_in, without_split

_SPLITS_OF_A_TUPLE = {2: ("train", "test"), 3: ("train", "val", "test")}
_MOST_COLUMNS = 12

_MOST_FIELDS = 12
_BYTES_SEEN = 64 << 20


@dataclass
class Samples:
    """Either `rows`, a record for each sample, or `columns` of one length, or a `frame`."""

    whole: Any
    rows: Any = None
    columns: dict[str, Any] = field(default_factory=dict)
    frame: Any = None
    names: dict[str, list[str]] = field(default_factory=dict)


def is_frame(thing: object) -> bool:
    kinds = (("pandas", "DataFrame"), ("pyarrow", "Table"), ("polars", "DataFrame"))
    return any(is_instance(thing, *kind) for kind in kinds)


def is_dataset(thing: object) -> bool:
    """Whether a thing is a user's Dataset or iterable, rather than plain data."""
    plain = isinstance(thing, Mapping | list | tuple | range | str | bytes | set | frozenset)
    if plain or is_array(thing) or is_frame(thing) or hasattr(thing, "__array__"):
        return False
    return hasattr(thing, "__getitem__") or hasattr(thing, "__iter__")


def is_sequence(thing: Any) -> bool:
    if is_array(thing):
        return bool(thing.shape)
    return isinstance(thing, list | tuple | range) or is_instance(thing, "pandas", "Series")


def unwrapped(thing: Any) -> Any:
    """Take a dict out of the array that np.save wraps it in, and make an array of a Series."""
    if isinstance(thing, np.ndarray) and thing.dtype.hasobject and not thing.shape:
        return thing.item()
    return thing.to_numpy() if is_instance(thing, "pandas", "Series") else thing


def signature(thing: Any, depth: int = 0) -> object:
    """A value that is equal for things of one kind, however many samples or steps each has."""
    if is_array(thing) and thing.shape:
        return tuple(thing.shape[1:]), str(thing.dtype)[:3]
    if is_single(thing) or depth > 2:
        return isinstance(thing, str | bytes)
    if isinstance(thing, Mapping):
        return frozenset(thing)
    if isinstance(thing, list | tuple) and thing and WHOLE in members_of(thing):
        return ("many", signature(thing[0], depth + 1))
    return len(thing) if isinstance(thing, list | tuple) else type(thing)


def holds_many(thing: Any, options: Selection) -> bool | None:
    """Whether a thing is several samples rather than one; None if it could be either."""
    thing, options = unwrapped(thing), with_x_and_y(options)
    members = members_of(thing)
    if WHOLE in members and len(members) == 1:
        is_list = isinstance(thing, list) and bool(thing)
        return True if is_list and WHOLE not in members_of(thing[0]) else None
    names = list(members)
    labels = named_like(names, LABEL_WORDS) or (names[1:2] if names[:1] == ["0"] else [])
    if options.label is not None and (options.label in names or options.label.isdigit()):
        labels = [options.label] if options.label in names else names[int(options.label) :][:1]
    lists = [members[name] for name in labels if is_sequence(members[name])]
    others = [v for n, v in members.items() if n not in labels and is_sequence(v)]
    if not labels:
        return None
    # An image may have a label for each of its boxes.
    if any(is_picture(members[name]) for name in named_like(names, FEATURE_WORDS)):
        return False
    if getattr(members.get(BOXES), "shape", ())[1:] == (4,):
        images = [v for n, v in members.items() if getattr(v, "ndim", 0) > 2 and n != "masks"]
        others = images or others
    for label in lists:
        for other in others:
            if len(other) == len(label) > 1:
                is_mask = (
                    tuple(getattr(label, "shape", ()))[:2]
                    == tuple(getattr(other, "shape", "-"))[:2]
                )
                return None if is_mask or is_single(other[0]) else True
    return False


def find_samples(
    thing: Any, options: Selection, notes: Notes, depth: int = 0
) -> dict[str, Samples]:
    """The samples by split. Raises BadSample."""
    thing, options = unwrapped(thing), with_x_and_y(options)
    if is_frame(thing):
        return {"": Samples(thing, frame=thing)}
    if is_dataset(thing):
        return {"": Samples(thing, rows=thing)}
    if is_array(thing) and getattr(thing.dtype, "names", None) and thing.dtype != BFLOAT16:
        thing = {name: np.asarray(thing)[name] for name in thing.dtype.names}
    if depth > 4 or not (isinstance(thing, Mapping) or is_sequence(thing)) or not len(thing):
        raise unknown_structure(thing, "expected samples")
    if isinstance(thing, Mapping):
        return _in_dict(thing, options, notes, depth)
    if is_array(thing) and not getattr(thing.dtype, "hasobject", False):
        return {"": Samples(thing, columns={WHOLE: thing})}
    if isinstance(thing, list | tuple) and len(thing) <= _MOST_COLUMNS:
        if found := _in_short_list(
            [unwrapped(item) for item in thing], thing, options, notes, depth
        ):
            return found
    return {"": Samples(thing, rows=thing)}


def samples_in_batch(batch: Any, options: Selection, notes: Notes) -> Samples:
    """The samples in what the user says is a batch, which has no splits. Raises BadSample."""
    if isinstance(batch, list | tuple) and batch and not has_columns(batch):
        return Samples(batch, rows=batch)
    if isinstance(batch, tuple) and batch:
        names = getattr(batch, "_fields", None) or map(str, range(len(batch)))
        batch = dict(zip(names, batch, strict=True))
    if isinstance(batch, Mapping):
        return _as_columns(members_of(batch), batch, options, notes)
    return _nested({"": batch}, options, notes, 0)[""]


def has_columns(batch: Sequence[Any]) -> bool:
    """Whether a batch is like `(x, y)`, rather than a sequence of samples."""
    are_records = all(
        isinstance(item, Mapping) or (isinstance(item, tuple) and WHOLE not in members_of(item))
        for item in batch
    )
    return isinstance(batch, tuple) and not are_records


def _in_short_list(
    items: list[Any], thing: Any, options: Selection, notes: Notes, depth: int
) -> dict[str, Samples] | None:
    override = "--features, --label"
    whole = [is_frame(i) or is_dataset(i) or holds_many(i, options) for i in items]
    if all(whole) and len(items) in (1, *_SPLITS_OF_A_TUPLE):
        return _as_splits(items, options, notes, depth)
    if not all(is_sequence(item) or is_frame(item) for item in items):
        return None
    alike = len({signature(item) for item in items}) == 1
    if alike and (isinstance(thing, list) or WHOLE not in members_of(items[0])):
        return None
    by_length: dict[int, list[Any]] = {}
    for item in items:
        by_length.setdefault(len(item), []).append(item)
    sizes = {len(group) for group in by_length.values()}
    if not options.features and len(by_length) in _SPLITS_OF_A_TUPLE:
        if sizes == {2} or (sizes == {1} and alike):
            notes.guess("arrays of the same length belong together", override)
            return _as_splits([tuple(group) for group in by_length.values()], options, notes, depth)
    members = {str(place): item for place, item in enumerate(items)}
    return {"": _as_columns(members, thing, options, notes)}


def _as_splits(
    items: list[Any], options: Selection, notes: Notes, depth: int
) -> dict[str, Samples]:
    if len(items) == 1:
        return find_samples(items[0], options, notes, depth + 1)
    names = _SPLITS_OF_A_TUPLE[len(items)]
    notes.guess(f"its {len(items)} parts are the splits {', '.join(names)}", "a dict by split")
    return _nested(dict(zip(names, items, strict=True)), options, notes, depth)


def _nested(
    parts: dict[str, Any], options: Selection, notes: Notes, depth: int
) -> dict[str, Samples]:
    found = {}
    for split, part in parts.items():
        if len(inner := find_samples(part, options, notes, depth + 1)) > 1:
            raise unknown_structure(part, f"expected the samples of {split}, not further splits")
        (found[split],) = inner.values()
    return found


def _in_dict(
    thing: Mapping[Any, Any], options: Selection, notes: Notes, depth: int
) -> dict[str, Samples]:
    items = {as_text(key): unwrapped(value) for key, value in thing.items()}
    if all(is_dataset(v) or is_frame(v) for v in items.values()) and not named_like(
        items, LABEL_WORDS
    ):
        if all(re.fullmatch(r"[A-Za-z][\w-]*", name) for name in items):
            return _nested(
                items if len(items) > 1 else {"": next(iter(items.values()))}, options, notes, depth
            )
    asked = options.features is not None and options.features in members_of(items)
    groups: dict[str, dict[str, Any]] = {}
    for name, value in items.items():
        split = "" if asked or is_single(value) else split_in(name) or ""
        short = without_split(name).strip("_-. /") if split else name
        group = groups.setdefault(split, {})
        group[name if (short or WHOLE) in group else short or WHOLE] = value
    if groups.keys() - {""}:
        return _by_split(groups, options, notes, depth)
    members = members_of(items)
    if len(members) == 1:
        return find_samples(next(iter(members.values())), options, notes, depth + 1)
    records = [
        v for v in items.values() if WHOLE not in members_of(v) and not holds_many(v, options)
    ]
    if len(records) == len(items) and len(set(map(signature, records))) == 1:
        notes.guess("each entry of the dict is a sample", "--features")
        return {"": Samples(thing, rows=records)}
    return {"": _as_columns(members, thing, options, notes)}


def _by_split(
    groups: dict[str, dict[str, Any]], options: Selection, notes: Notes, depth: int
) -> dict[str, Samples]:
    rest = groups.pop("", {})
    names = class_names(rest)
    if "train" not in groups and any(rest.keys() >= group.keys() for group in groups.values()):
        notes.guess(f"{some(rest)} are for training", "--features, --label")
        groups = {"train": rest, **groups}
    elif left := [name for name in rest if name not in names]:
        notes.leave_out(LeftOut("member", "in no split", left))
    for split, group in list(groups.items()):
        if len(groups) > 1 and all(named_like([name], LABEL_WORDS) for name in group):
            notes.leave_out(
                LeftOut("split", "with labels but no samples", [f"{split} ({some(group)})"])
            )
            del groups[split]
    found = _nested(groups, options, notes, depth)
    for samples in found.values():
        samples.names |= names
    if len(found) > 1:
        notes.guess(f"the source has the splits {', '.join(found)}", "--features, --label")
    return found if len(found) > 1 else {"": next(iter(found.values()))}


def class_names(members: Mapping[str, Any]) -> dict[str, list[str]]:
    """The members that name classes, such as `classes` or `fine_label_names`."""
    found = {}
    for name, value in members.items():
        words = set(words_in(name))
        is_named = words - {"list"} == {"classes"} or (
            "names" in words and not LABEL_WORDS.isdisjoint(words)
        )
        if is_named and is_sequence(value) and all(isinstance(v, str | bytes) for v in value[:]):
            if len(set(texts := list(map(as_text, value[:])))) == len(texts):
                found[name] = texts
    return found


def _as_columns(members: dict[str, Any], whole: Any, options: Selection, notes: Notes) -> Samples:
    members = {
        n: v.to_numpy() if is_instance(v, "pandas", "DataFrame") else v for n, v in members.items()
    }
    names, classes = list(members), class_names(members)
    lists = {n: unwrapped(v) for n, v in members.items() if is_sequence(v) and n not in classes}
    if not lists:
        raise unknown_structure(whole, "expected arrays or lists with an item for each sample")
    asked = {
        name: [names[n] for n in select(what, names, flag, "the source")]
        for name, (what, flag) in asked_fields(options).items()
        if name != BOXES
    }
    features, labels = asked.pop(INPUT, []), asked.pop(LABEL, [])
    lengths = [len(column) for column in lists.values()]
    leading = [n for n in features if n in lists] or named_like(lists, FEATURE_WORDS)
    length = len(lists[leading[0]]) if leading else max(lengths, key=lengths.count)
    columns = {name: column for name, column in lists.items() if len(column) == length}
    positional = names[0] in ("0", "arr_0") and not features
    labels = labels or named_like(lists, LABEL_WORDS)[:1] or list(lists) * positional
    for name in chain(() if options.unlabelled else features + labels, *asked.values()):
        if name not in columns:
            found = describe(members[name])
            raise unknown_structure(
                whole, f"expected {name} to have {length:,} items too, not {found}"
            )
    if left := [name for name in members if name not in columns and name not in classes]:
        notes.leave_out(LeftOut("member", "without an item for each sample", left))
    # The members keep their positions, for --label and the others.
    kept = {name: columns.get(name) for name in names}
    return Samples(whole, columns=kept, names=classes)


def unknown_structure(thing: Any, expected: str) -> BadSample:
    """The error for a structure that is not understood, with a tree of it."""
    tree = "\n".join(outline(thing))
    return BadSample(
        f"{expected}. It holds:\n{tree}\n  Pick from it by name or position with --features and "
        "--label, or say what one file or dump is with --each sample or --each batch."
    )


def classes_for(names: Mapping[str, list[str]], label: Sequence[str]) -> list[str] | None:
    """The list of class names that goes with a label, as fine_label_names with fine_labels."""
    own = set(words_in(label[0])) - LABEL_WORDS if len(label) == 1 else set()
    fitting = [
        texts for name, texts in names.items() if len(names) == 1 or own & set(words_in(name))
    ]
    return fitting[0] if len(fitting) == 1 and label else None


def until_fault(dumps: Iterator[Any]) -> Iterator[Any]:
    """Yield the objects, and last a BadSample if the file breaks off after at least one."""
    count = 0
    try:
        for dump in dumps:
            count += 1
            yield dump
    except BadSample as bad:
        if not count or type(bad) is not BadSample:
            raise
        yield BadSample(f"after {count:,} whole dumps, {bad.problem}")


def arrange_dumps(
    dumps: Iterator[Any], position: Callable[[], int], options: Selection, notes: Notes
) -> tuple[Iterator[Any], bool]:
    """Decide whether appended objects are samples, batches, or the fields of one set.

    It returns the objects to read, and whether each holds many samples. Few are in memory at once.
    """
    head = list(islice(dumps, 2))
    if len(head) == 1 or isinstance(head[1], BadSample):
        many = len(head) == 1 or holds_many(head[0], options) is not False
        return _handed_on(head, dumps), many and options.each != "sample"
    ended = False
    while len(head) <= _MOST_FIELDS and not ended:
        if position() > _BYTES_SEEN and WHOLE not in members_of(head[0]):
            break
        if position() > _BYTES_SEEN and options.each and signature(head[0]) == signature(head[1]):
            break
        ended = not (more := list(islice(dumps, 1)))
        head += more
    whole = [dump for dump in head if not isinstance(dump, BadSample)]
    kinds = [signature(dump) for dump in whole]
    alike = 2 * kinds.count(max(kinds, key=kinds.count)) > len(kinds) + 1 or len(set(kinds)) == 1
    verdict = holds_many(head[0], options)
    bare = verdict is None and WHOLE in members_of(head[0])
    if ended and not options.each and (bare or not alike) and len(whole) == len(head):
        if not (len(head) > 6 and alike):
            notes.guess(f"the {len(head)} dumps are parts of one set of samples", "--each")
            return iter([tuple(head)]), True
    objects = _handed_on(head, dumps)
    if not alike and len(set(kinds[::2])) == len(set(kinds[1::2])) == 1:
        notes.guess("the dumps come in pairs", "--features, --label")
        verdict, objects = holds_many((head[0], head[1]), options), _pairs(objects)
    elif not alike:
        raise unknown_structure(whole, "expected its dumps to be of one kind")
    if options.each is None:
        notes.guess(f"each dump is {'a batch of samples' if verdict else 'one sample'}", "--each")
    return objects, options.each == "batch" if options.each else bool(verdict)


def _handed_on(head: list[Any], rest: Iterator[Any]) -> Iterator[Any]:
    """Like `itertools.chain`, but it keeps no reference to what it has yielded."""
    return chain((head.pop(0) for _ in range(len(head))), rest)


def _pairs(dumps: Iterator[Any]) -> Iterator[Any]:
    for first in dumps:
        second = next(dumps, BadSample("it is cut off: the last dump has no partner"))
        faults = [dump for dump in (first, second) if isinstance(dump, BadSample)]
        yield faults[0] if faults else (first, second)
