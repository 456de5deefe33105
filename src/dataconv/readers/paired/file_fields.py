"""Fields from files: a partner file for each input, or COCO's JSON for all of them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import BOX_LABELS, BOXES, INPUT
from dataconv.messages import some
from dataconv.options import ArrayOptions, FieldChoice
from dataconv.readers.base import FieldPlan, Source
from dataconv.readers.class_numbers import names_by_number
from dataconv.readers.image_store import IMAGES_SEEN, choose_store
from dataconv.readers.label_table import locate_label_file
from dataconv.readers.paired.boxes import DIFFICULT, are_keypoints
from dataconv.readers.paired.class_names import (
    NAME_LIST,
    ClassNames,
    find_class_names,
)
from dataconv.readers.paired.coco import CROWD, Annotations, coco_kind, read_coco
from dataconv.readers.paired.contents import (
    HOLDERS,
    Family,
    FileParser,
    family_of,
    flat_axes,
    kind_of_texts,
    look_like_masks,
    some_texts,
)
from dataconv.readers.paired.field_values import (
    FieldValues,
    completed,
    joined_texts,
)
from dataconv.readers.paired.patterns import Keys, keys_of, plain_pattern
from dataconv.readers.paired.split_lists import SPLIT_LIST
from dataconv.readers.selection import field_flags
from dataconv.readers.unpaired import ask_for_fields
from dataconv.storage.files import Files, Folder, Tree, name_of, spread, stem_of
from dataconv.storage.locations import Url, locate

ALL_OTHERS = FieldChoice(INPUT, None, "*")
_LIST = re.compile(f"{NAME_LIST.pattern}|{SPLIT_LIST.pattern}", re.IGNORECASE)
_PER_BOX = FieldPlan(per_box=True)


class Group(NamedTuple):
    """The files of one --field."""

    choice: FieldChoice
    family: Family
    keys: Keys


def groups_of(files: Files, choices: Sequence[FieldChoice]) -> dict[str, Group]:
    """The files of each choice that names some, besides JSON. By default x has all the others."""
    own = next((choice for choice in choices if choice.name == INPUT), ALL_OTHERS)
    inputs = keys_of(files.paths, plain_pattern(files, own.what))
    groups, named = {}, set(inputs)
    for choice in (choice for choice in choices if choice is not own):
        keys = keys_of(files.paths, plain_pattern(files, choice.what))
        # Of *.png and *_sat.png, the narrower keeps the files that fit both.
        if named < keys.keys():
            keys = {path: key for path, key in keys.items() if path not in named}
        # test.txt is a list, unless there is a test.jpg.
        if lists := [p for p in keys if p[-4:].lower() == ".txt" and _LIST.fullmatch(name_of(p))]:
            stems = {stem_of(path) for path in inputs if family_of(path) is not Family.TEXT}
            for path in (path for path in lists if stem_of(path) not in stems):
                del keys[path]
        group = _group(choice, keys, HOLDERS[choice.kind])
        if group.keys and group.family is not Family.JSON:
            groups[choice.name] = group
            if not named.isdisjoint(group.keys):
                inputs = {path: key for path, key in inputs.items() if path not in group.keys}
    group = _group(own, inputs, HOLDERS[own.kind] if own.kind else HOLDERS["image"])
    if group.keys and group.family not in (Family.JSON, Family.XML):
        return {INPUT: group, **groups}
    return groups


def _group(choice: FieldChoice, keys: Keys, possible: Sequence[Family]) -> Group:
    """The files of the commonest family."""
    families = list(map(family_of, keys))
    family = max(possible, key=families.count)
    return Group(choice, family, dict(compress(keys.items(), (own is family for own in families))))


def json_files(source: Source, choice: FieldChoice) -> tuple[Tree, list[str]] | None:
    """The JSON files that a choice names, within the source or outside it."""
    if Family.JSON not in HOLDERS[choice.kind]:
        return None
    inside, what = source.others.ending_in(Family.JSON.value), choice.what.replace("\\", "/")
    if inside and (keys := keys_of(inside.paths, plain_pattern(source.files, choice.what))):
        return inside.tree, [path for path in keys if coco_kind(inside.tree, path)] or list(keys)
    if not what.lower().endswith(Family.JSON.value):
        return None
    if isinstance(locate(what), Url):
        tree, path = locate_label_file(source, what)
        return tree, [path]
    folder, name = os.path.split(what)
    paths = sorted(glob.glob(glob.escape(name).replace("[*]", "*"), root_dir=folder or None))
    return (Folder(os.path.abspath(folder), folder), paths) if paths else None


@dataclass
class FileFields:
    """Plans the fields that come from files. `source` has the inputs, and `files` all groups."""

    source: Source
    files: Files
    choices: Sequence[FieldChoice]
    side_files: tuple[str, ...] = ()

    def plan(self, group: Group) -> FieldValues:
        """How a group's files are read. The values are all its paths, as those of x are."""
        options, paths = self.source.options, list(group.keys)
        kind = group.choice.kind or self._kind_of(group)
        parser = FileParser(group.family, kind, options.text.encoding, options.trust)
        plan, companions = FieldPlan(kind=kind), {}
        if kind == "mask":
            plan = replace(plan, classes=list(self._class_names(are_boxes=False).names) or None)
        elif group.family is Family.IMAGE:
            arrays = options.arrays if group.choice.name == INPUT else ArrayOptions()
            store = choose_store(
                self._some(parser, paths), options.images, arrays, self.source.notes
            )
            # --shape makes arrays of images.
            plan = FieldPlan(store, kind=None if arrays.shape else kind)
        elif group.family is Family.XML:
            companions = {BOX_LABELS: _PER_BOX, DIFFICULT: _PER_BOX}
        elif kind == BOXES:
            names, _, has_keypoints = self._class_names(are_boxes=True)
            has_keypoints = has_keypoints or are_keypoints(some_texts(self.files, paths))
            parser = replace(parser, class_count=len(names), has_keypoints=has_keypoints)
            companions = {BOX_LABELS: replace(_PER_BOX, classes=list(names) or None)}
        elif group.family is Family.TEXT and kind == "array":
            parser = replace(parser, flat_axes=flat_axes(some_texts(self.files, paths)))
        return FieldValues(plan, paths, parser, companions=companions)

    def _some(self, parser: FileParser, paths: list[str]) -> Iterator[bytes]:
        for path in spread(paths, IMAGES_SEEN):
            with suppress(BadSample):
                yield parser.read(self.files, path, [])

    def _class_names(self, are_boxes: bool) -> ClassNames:
        found = find_class_names(self.source, are_boxes)
        self.side_files += found.files
        return found

    def _kind_of(self, group: Group) -> str | None:
        choice, paths, notes = group.choice, list(group.keys), self.source.notes
        if group.family is Family.ARRAY:
            if choice.name != INPUT:
                flags = field_flags([choice._replace(kind="mask")])
                notes.guess(f"{choice.name} is an array, which no crop or flip changes", flags)
            return None
        if group.family is Family.IMAGE:
            if choice.name == INPUT:
                return "image"
            are_masks = look_like_masks(self.files, paths)
            kind, other = ("mask", "image") if are_masks else ("image", "mask")
            decision = "a mask of class numbers" if are_masks else "an image, and no mask"
            notes.guess(f"{choice.name} is {decision}", field_flags([choice._replace(kind=other)]))
            return kind
        found = BOXES
        if group.family is Family.TEXT:
            found = kind_of_texts(self.files, paths) or "text"
        if found == "text":
            return found
        rest = [own for own in self.choices if own.name != choice.name]
        ways = [[*rest, own] for own in ways_to_read(choice, found, group.family)]
        raise ask_for_fields(
            self.source, f"{choice.name} could be read from {some(paths, 1)} in several ways", ways
        )

    def annotations(
        self, choice: FieldChoice, tree: Tree, paths: list[str], splits: Sequence[str]
    ) -> tuple[FieldChoice, Annotations]:
        """What COCO's files have for each input, and the choice with its kind."""
        kind = choice.kind or coco_kind(tree, paths[0]) or BOXES
        found = read_coco(self.source, splits, tree, paths, kind)
        if not any(value is not None for value in found.values):
            raise DataconvError(
                f"{tree.show(paths[0])}: expected COCO's images and annotations for files such as "
                f"{some(self.source.files.paths, 1)}, found none. Check that the two belong "
                "together, or give --label-from none in its place."
            )
        self.side_files += tuple(set(paths).intersection(self.source.others.paths))
        return FieldChoice(BOXES if kind == BOXES else choice.name, kind, choice.what), found

    def from_annotations(
        self, choice: FieldChoice, found: Annotations, splits: Sequence[str | None]
    ) -> FieldValues:
        expected = f"an entry for it in {choice.what}"
        if choice.kind != BOXES:
            texts = joined_texts(self.source, choice.name, found.values)
            return FieldValues(FieldPlan(kind="text"), completed(texts, splits, expected))
        classes = names_by_number(found.categories) or None
        companions = {BOX_LABELS: replace(_PER_BOX, classes=classes), CROWD: _PER_BOX}
        values = completed(found.values, splits, expected)
        return FieldValues(FieldPlan(kind=BOXES), values, None, found.files, companions)


def ways_to_read(choice: FieldChoice, content: str, family: Family) -> list[FieldChoice]:
    """The choices that suit files of this content, the likeliest first."""
    if family is Family.ARRAY:
        return [choice._replace(kind="mask"), choice._replace(kind=None)]
    likeliest = (
        FieldChoice(BOXES, None, choice.what) if content == BOXES else choice._replace(kind=content)
    )
    return [likeliest, *[choice._replace(kind="text")] * (family is Family.TEXT)]


def nothing_named(source: Source, choice: FieldChoice) -> UsageError:
    paths = [*source.files.paths, *source.others.paths]
    by_folder = {path.rpartition("/")[0]: path for path in reversed(paths)}
    kind = f" that can be read as {choice.kind}" if choice.kind else ""
    return UsageError(
        f"--field {choice}: expected {choice.what} to be a folder or a pattern of files{kind} "
        f"within {source.name}, or a column of a table that names the files; found none. It has "
        f"files such as {some(sorted(by_folder.values()), 5)}."
    )
