"""Deciding which field each of a record's members becomes, and accounting for the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dataconv.errors import BadSample, UsageError
from dataconv.fields import BOX_LABELS, BOXES, INPUT, KEY, LABEL
from dataconv.messages import LeftOut, Notes, merged, shell_word, some
from dataconv.options import ReadOptions, Selection
from dataconv.readers.label_guess import is_named_as_id
from dataconv.readers.objects.detection import (
    BOX_FORMATS,
    Boxes,
    Unread,
    find_target,
    format_by_areas,
    has_no_boxes,
    is_tv_tensor,
    with_target_opened,
)
from dataconv.readers.objects.forms import are_names
from dataconv.readers.objects.kinds import CLASS_MEMBERS, Examples, KindChooser, last_part
from dataconv.readers.objects.records import (
    FEATURE_WORDS,
    FILE_KEYS,
    is_file,
    is_single,
    member_names,
    members_of,
    named_like,
    with_dicts_opened,
)
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.objects.values import (
    Value,
    as_text,
    audio_in,
    describe,
    is_picture,
    outline,
    tried_value,
)
from dataconv.readers.sampled_column import are_sentences
from dataconv.readers.selection import (
    LABEL_WORDS,
    asked_fields,
    field_flag,
    kind_given,
    select,
    with_x_and_y,
)

_TARGET_WORDS = LABEL_WORDS | set(
    "box boxes bbox mask masks segmentation keypoints annotation annotations category".split()
)
_TRANSCRIPT_WORDS = frozenset({"text", "sentence", "transcript", "transcription", "txt"})
# Stands for a member that is in the account already, so that the others keep their positions.
ACCOUNTED = object()

_BOX_FORMAT = re.compile(rf":({'|'.join(BOX_FORMATS)})$", re.IGNORECASE)
# The kinds that several members can make together.
_STACKED = (None, "array", "tags", BOXES)

Fields = dict[str, tuple[str, ...]]


def typical_first(examples: Sequence[Any]) -> list[Any]:
    """The records, led by one with the commonest set of members. BadSamples are passed over."""
    records = [record for record in examples if not isinstance(record, BadSample)]
    if not records:
        raise examples[0] if examples else BadSample("expected samples, found none")
    records.sort(key=has_no_boxes)
    members = list(map(member_names, records))
    return [records.pop(members.index(max(members, key=members.count))), *records]


def choose_roles(
    records: Sequence[Any],
    options: ReadOptions,
    notes: Notes,
    where: str,
    whole: Any = None,
    has_only_own_labels: bool = True,
    classes: Mapping[str, list[str]] | None = None,
) -> MemberRoles:
    """Decide the roles by the first record, and the kinds by all. `classes` are by member.

    Where that is unclear it raises BadSample, with a tree of `whole` or else of the record.
    """
    selection, record = with_x_and_y(options.selection), records[0]
    if target := _wanted_target(records, selection):
        selection = selection.without_label()
    members = with_target_opened(record, target) if target else members_of(record)
    members, dicts, asked, dropped = _picked(members, selection, target, where)
    roles = MemberRoles({}, tuple(members), dicts, target=target)
    examples = Examples(_members_of_each(records, roles))
    in_target = [name for name in members if target and name.startswith(f"{target}.")]
    values = {n: _usable(n, examples, in_target) for n in members if n not in dropped}
    asked |= _fields_of_target(in_target, values, asked)
    fields = _with_input_and_label(asked, values, examples, roles, selection, has_only_own_labels)
    if INPUT not in fields or (selection.label is None and len(fields.get(LABEL, ())) > 1):
        raise _unclear(record if whole is None else whole, list(members), fields)
    used = {name for own in fields.values() for name in own}
    for name in (n for n in values if n not in used and values[n] is not None):
        short = name.partition(".")[2] if name.partition(".")[0] in dicts else name
        fields[_field_name(short, fields)] = (name,)
        used.add(name)
    is_evident = fields == {INPUT: (INPUT,), LABEL: (LABEL,)}
    if len(members) > 1 and not (is_evident or (selection.features and selection.label)):
        said = ", ".join(f"{some(own)} as {name}" for name, own in fields.items())
        notes.guess(f"storing each sample's {said}", "--features, --label, --field, --drop")
    _account(members, used, dropped, notes)
    lacks_label = LABEL not in fields and not selection.unlabelled
    unset = [n for n in values if members[n] is None and lacks_label and may_be_label(n)]
    chooser = KindChooser(examples, fields, in_target, classes or {}, options, notes)
    forms = chooser.forms()
    if BOXES in forms and forms[BOXES].plan.kind == BOXES:
        roles = replace(roles, box_format=_box_format(fields[BOXES], examples, selection, notes))
    # A sample without boxes may lack members, so their number proves nothing.
    uses_all = len(used) == len(members) and BOXES not in fields
    return replace(roles, fields=fields, unset=tuple(unset), uses_all=uses_all, forms=forms)


def _wanted_target(records: Sequence[Any], selection: Selection) -> str | None:
    """The member that is a detection target, unless the samples have or are given another label."""
    target = None if selection.unlabelled else find_target(records)
    if target is None or selection.label not in (None, target):
        return None
    dropped = {word.strip() for word in (selection.drop or "").split(",")}
    others = [name for name in members_of(records[0]) if name.partition(".")[0] != target]
    has_label = not selection.label and named_like(others, LABEL_WORDS)
    return None if has_label or dropped & {target, BOXES, f"{target}.{BOXES}"} else target


def _members_of_each(records: Sequence[Any], roles: MemberRoles) -> list[dict[str, Any]]:
    found = []
    for record in records:
        with suppress(BadSample):  # It is reported when it is read.
            found.append(roles.members_in(record))
    return found


def _usable(member: str, examples: Examples, in_target: Sequence[str]) -> Value | None:
    """A member's value in the first record, or None if it can't be a field unasked."""
    first = examples.records[0][member]
    if isinstance(first, Boxes):
        return first.corners
    if any(map(are_names, examples.of(member))):
        return "" if member in in_target and last_part(member) in CLASS_MEMBERS else None
    return tried_value(first)


def _fields_of_target(
    in_target: Sequence[str], values: Mapping[str, Value | None], asked: Fields
) -> Fields:
    """Each member of a target under its own name, but boxes and classes under torchvision's."""
    taken = {name for own in asked.values() for name in own}
    free = {
        n.partition(".")[2]: n for n in in_target if values.get(n) is not None and n not in taken
    }
    fields: Fields = {}
    for name, spellings in ((BOXES, (BOXES, "bbox")), (BOX_LABELS, CLASS_MEMBERS)):
        found = [short for short in spellings if short in free]
        if found and name not in asked and (name == BOXES or BOXES in asked | fields):
            fields[name] = (free.pop(found[0]),)
    for short, member in free.items():
        fields[_field_name(short, asked | fields)] = (member,)
    return fields


def _with_input_and_label(
    asked: Fields,
    values: dict[str, Value | None],
    examples: Examples,
    roles: MemberRoles,
    selection: Selection,
    has_only_own_labels: bool,
) -> Fields:
    """The asked fields, after an input and a label that are guessed where they weren't asked."""
    members, taken = examples.records[0], {name for own in asked.values() for name in own}
    features, labels = list(asked.get(INPUT, ())), list(asked.get(LABEL, ()))
    free = [n for n in values if n not in taken and values[n] is not None]
    further = {name: own for name, own in asked.items() if name not in (INPUT, LABEL)}
    if len(members) == 1 and not features:
        features, free = list(members), []
    if kind_given(selection, BOXES) == BOXES and BOX_LABELS not in asked:
        found = [n for n in free if last_part(n) in CLASS_MEMBERS]
        if found := [n for n in found if examples.has_entry_for_each(n, asked[BOXES][0])]:
            further[BOX_LABELS] = (free.pop(free.index(found[0])),)
    # What was made a further field takes no part in the guesses.
    apart = {name for own in further.values() for name in own} - {*features, *labels}
    values = {name: value for name, value in values.items() if name not in apart}
    wants_label = not labels and not selection.unlabelled
    if not features and not any(is_picture(members[n]) for n in free):
        if len(clips := [n for n in free if audio_in(members[n])]) == 1:
            if all(
                _is_small(values[n]) or not named_like([n], FEATURE_WORDS) or n in clips
                for n in free
            ):
                features = [free.pop(free.index(clips[0]))]
    if wants_label and (features or len(free) > 1 or not further):
        lists = [n for n in values if n not in taken and _are_tags(n, examples)]
        labels = _guess_label(free, values, bool(features)) or lists
        if not labels and features and audio_in(members[features[0]]):
            labels = named_like(free, _TRANSCRIPT_WORDS)
    if not features:
        candidates = [n for n in free if n not in labels]
        is_first = (roles.dicts or roles.target) and "0" in candidates
        features = ["0"] if is_first else _guess_features(candidates, values, bool(labels))
        features = features or _picture_beside_masks(candidates, examples, bool(further))
    for name in (n for n in values if values[n] is None and n not in features):
        # A dict where the target belongs, in samples that would go without it.
        is_second = name == "1" and not roles.dicts
        is_missed = wants_label and (not labels or is_second) and BOXES not in further
        if (keys := _keys_in(members[name])) and (is_missed or name in labels):
            is_pair = is_second and len(members) == 2 and has_only_own_labels
            if name in labels or is_pair or named_like([name, *keys], _TARGET_WORDS):
                raise _dict_as_target(name, members[name], keys)
    guessed = {INPUT: tuple(features), LABEL: tuple(labels)}
    return {name: own for name, own in guessed.items() if own} | further


def _are_tags(member: str, examples: Examples) -> bool:
    """Whether a member stands where a label would, and lists tags.

    Captions are sentences, and the labels of words repeat.
    """
    lists = [own for own in examples.of(member) if are_names(own)]
    has_sentence = any(n.count(" ") > 2 or n.endswith(".") for own in lists for n in own)
    has_repeats = any(len(set(own)) < len(own) for own in lists)
    return may_be_label(member) and bool(lists) and not (has_sentence or has_repeats)


def _picture_beside_masks(free: list[str], examples: Examples, has_further: bool) -> list[str]:
    """The one picture that is no mask, where masks or further fields stand in for a label."""
    pictures = [name for name in free if is_picture(examples.records[0][name])]
    photos = [name for name in pictures if not examples.are_masks(name)]
    # A gray drawing has as few values as its mask.
    photos = photos or [n for n in pictures if named_like([n.partition(".")[0]], FEATURE_WORDS)]
    return photos if len(photos) == 1 and (has_further or len(pictures) > 1) else []


def _unclear(whole: Any, names: list[str], fields: Fields) -> BadSample:
    features, labels = fields.get(INPUT, ()), fields.get(LABEL, ())
    tree = "\n".join(outline(whole))
    problem = f"the label could be any of {some(labels)}" if features else "its parts are unclear"
    others = [*labels, *reversed(names), "1"]
    return BadSample(
        f"{problem}. It holds:\n{tree}\n  Pick by name or position, as in --features "
        f"{shell_word([*features, *names, '0'][0])} --label {shell_word(others[0])}, or give "
        "--label-from none. --drop leaves a member out."
    )


def _box_format(
    own: tuple[str, ...], examples: Examples, selection: Selection, notes: Notes
) -> str:
    """How plain numbers give a box: as --field says, or as their areas show, or by corners."""
    what = next((choice.what for choice in selection.fields if choice.name == BOXES), "")
    if given := _BOX_FORMAT.search(what):
        return given[1].lower()
    first: Any = next(iter(examples.of(own[0])), None)
    if is_tv_tensor(first, "BoundingBoxes") and first.format.name != "XYXY":
        notes.guess(
            f"the {first.format.name} boxes are stored as XYXY", field_flag(BOXES, "array", own[0])
        )
    if isinstance(first, Boxes) or is_tv_tensor(first, "BoundingBoxes"):
        return "xyxy"
    area = own[0].removesuffix(last_part(own[0])) + "area"
    pairs = [(members.get(own[0]), members.get(area)) for members in examples.records]
    if format_by_areas([pair for pair in pairs if pair[0] is not None]) == "xywh":
        found, other = "left, top, width and height, as their areas show", "xyxy"
    else:
        found, other = "left, top, right and bottom", "xywh"
    flag = field_flag(BOXES, None, f"{','.join(own)}:{other}")
    notes.guess(f"the boxes in {some(own, 4)} are {found}, in pixels", flag)
    return "xyxy" if other == "xywh" else "xywh"


def may_be_label(name: str) -> bool:
    return name == "1" or bool(named_like([name], LABEL_WORDS))


def _picked(
    members: dict[str, Any], selection: Selection, target: str | None, where: str
) -> tuple[dict[str, Any], tuple[str, ...], Fields, list[str]]:
    """The members, the dicts that were opened, the fields that flags ask for, and the dropped.

    A member of the dict in `(image, target)` is picked as `1.boxes`, or as `boxes`.
    """
    names = list(members)
    inner = {
        spelling: f"{name}.{key}"
        for name, value in members.items()
        if name.isdigit() and isinstance(value, Mapping) and not is_file(value)
        for key in members_of(value)
        for spelling in (key, f"{name}.{key}")
        if spelling not in members
    }
    # A tar's members go by their endings, with or without the dot.
    spellings = {f".{name}": name for name in names} | inner
    spellings |= {n.partition(".")[2]: n for n in names if n.partition(".")[0] == target}
    spellings = {spelling: name for spelling, name in spellings.items() if spelling not in members}

    dotted = list(dict.fromkeys(inner.values()))

    def pick(what: str | None, flag: str) -> list[str]:
        words = [word.strip() for word in (what or "").split(",")]
        chosen = []
        for word in words if spellings.keys() & words else [what]:
            if word is not None and word in spellings:
                chosen.append(spellings[word])
            else:
                chosen += [names[n] for n in select(word, names, flag, where, further=dotted)]
        return chosen

    asked = {
        name: tuple(pick(_BOX_FORMAT.sub("", what) if name == BOXES else what, flag))
        for name, (what, flag) in asked_fields(selection).items()
    }
    kept, dropped = [n for own in asked.values() for n in own], pick(selection.drop, "--drop")
    dicts = tuple({n.partition(".")[0]: None for n in kept + dropped if n not in members})
    opened = with_dicts_opened(members, dicts)
    # --label 1.labels --drop 1 keeps nothing else of the dict.
    rest = [n for n in opened if n not in members and n.partition(".")[0] in dropped]
    dropped = [n for n in dropped + rest if n in opened and n not in kept]
    if whole := [name for name in kept if name not in opened]:
        raise UsageError(f"Pick either {whole[0]} or its members, not both.")
    for name, own in asked.items():
        if len(own) > 1 and (name == KEY or kind_given(selection, name) not in _STACKED):
            raise UsageError(f"--field {name}: expected one member, found {some(own)}. Name one.")
    return opened, dicts, asked, dropped


def _keys_in(value: Any) -> list[str]:
    """The keys of a dict, or of the first in a list of dicts."""
    if isinstance(value, list | tuple | np.ndarray) and not is_single(value) and len(value):
        value = value[0]
    return list(members_of(value)) if isinstance(value, Mapping) and value else []


def _dict_as_target(name: str, value: Any, keys: list[str]) -> BadSample:
    kind, advice = "list of dicts", "Make arrays of it in a Dataset"
    if isinstance(value, Mapping):
        example = shell_word(f"{name}.{[*named_like(keys, LABEL_WORDS), *keys][0]}")
        kind, advice = "dict", f"Pick a member with --label {example} (the others become fields)"
    return BadSample(
        f"expected numbers or a name as the target, found that {name} is a {kind} of "
        f"{some(keys, 8)}. Only a picture's masks or boxes of shape (N, 4) make a target dict. "
        f"{advice}, or leave it out with --drop {shell_word(name)}"
    )


def _account(members: dict[str, Any], used: set[str], dropped: list[str], notes: Notes) -> None:
    unread = []
    rest = {n: v for n, v in members.items() if n not in used and v is not ACCOUNTED}
    for name, value in list(rest.items()):
        if isinstance(value, Unread) and name not in dropped:
            unread.append(LeftOut("member", rest.pop(name).reason, [name]))
    for entry in merged(unread):
        notes.leave_out(entry)
    empty = [name for name in rest if name not in dropped and rest[name] is None]
    odd = [f"{n} ({describe(v)})" for n, v in rest.items() if n not in dropped and v is not None]
    beside_files = [
        f"{name}.{as_text(key)}"
        for name, value in members.items()
        if name in used and isinstance(value, Mapping)
        for key in value
        if key not in FILE_KEYS
    ]
    notes.leave_out(LeftOut("member", "named by --drop", [n for n in dropped if n in rest]))
    notes.leave_out(LeftOut("member", "with None in the first samples", empty))
    notes.leave_out(LeftOut("member", "with neither numbers, text nor an image", odd))
    notes.leave_out(LeftOut("member", "beside a file's bytes", beside_files))


def _is_small(value: Value | None) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.size == 1)


def _guess_label(free: list[str], values: dict[str, Value | None], has_features: bool) -> list[str]:
    if named := named_like(free, LABEL_WORDS):
        return named
    if not all(re.fullmatch(r"(arr_)?\d+", name) for name in values):
        return []
    small = [name for name in free if _is_small(values[name])]
    numbers = [name for name in small if not isinstance(values[name], str)]
    if len(free) == 2 - has_features:
        return small if len(small) == 1 else free[-1:]
    # (x, y, index) is PyTorch's custom, but with more members the label could be anywhere.
    return free[1:2] if len(free) == 3 and free[1] in small and free[0] not in small else numbers


def _guess_features(free: list[str], values: dict[str, Value | None], labelled: bool) -> list[str]:
    if len(free) == 1:
        return free
    large = [name for name in free if not _is_small(values[name])]
    if len(named := named_like(large or free, FEATURE_WORDS)) == 1 and (large or len(free) < 3):
        return named
    texts = [name for name in free if isinstance(values[name], str)]
    if not large and all(is_named_as_id(n) for n in free if n not in texts):
        named = [name for name in texts if name.lower() == "text"]
        if len(found := named or [n for n in texts if are_sentences([str(values[n])])]) == 1:
            return found
    if not labelled:
        return []
    if len(large) == 1 or (large and large[0] == "0" and len(values) == 3):
        return large[:1]
    return [] if large else [name for name in free if not isinstance(values[name], str)]


def _field_name(member: str, taken: Iterable[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", member.lower()).strip("_")[:50]
    while not name[:1].isalpha() or name in (INPUT, LABEL, KEY, *taken):
        name = f"field_{name}".rstrip("_")
    return name
