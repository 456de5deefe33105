"""Fields from files: a partner file for each input, or COCO's JSON for all of them."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dataconv.errors import BadSample, DataconvError
from dataconv.fields import BOX_LABELS, BOXES, INPUT
from dataconv.messages import LeftOut, some
from dataconv.options import ArrayOptions, FieldChoice
from dataconv.readers.base import FieldPlan, Source
from dataconv.readers.image_store import IMAGES_SEEN, choose_store
from dataconv.readers.label_table import locate_label_file
from dataconv.readers.paired.boxes import DIFFICULT, FRACTIONS, Boxes
from dataconv.readers.paired.class_names import NAME_LIST, ClassNames, find_class_names
from dataconv.readers.paired.coco import CROWD, Annotations, coco_kind, read_coco
from dataconv.readers.paired.contents import (
    FILES_SEEN,
    HOLDERS,
    Family,
    FileParser,
    family_of,
    kind_of_texts,
    look_like_masks,
)
from dataconv.readers.paired.field_values import (
    FieldValues,
    completed,
    joined_texts,
    labelled_splits,
)
from dataconv.readers.paired.patterns import Keys, keys_of, pair, plain_pattern, shared_start
from dataconv.readers.paired.split_lists import SPLIT_LIST
from dataconv.readers.side_files import ask_for_fields, field_flags
from dataconv.readers.splits import split_of
from dataconv.storage.files import Files, Folder, Tree, spread, stem_of
from dataconv.storage.locations import Url, locate

ALL_OTHERS = FieldChoice(INPUT, None, "*")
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
        keys = {p: k for p, k in keys.items() if not (NAME_LIST.search(p) or SPLIT_LIST.search(p))}
        counts = Counter(map(family_of, keys))
        family = max(HOLDERS[choice.kind], key=counts.__getitem__)
        if counts[family] and family is not Family.JSON:
            groups[choice.name] = group = _group(choice, family, keys)
            inputs = {path: key for path, key in inputs.items() if path not in group.keys}
    counts = Counter(map(family_of, inputs))
    possible = [f for f in HOLDERS[own.kind] if f in (Family.IMAGE, Family.ARRAY) or own.kind]
    family = max(possible, key=counts.__getitem__)
    if counts[family] and family not in (Family.JSON, Family.XML):
        return {INPUT: _group(own, family, inputs), **groups}
    return groups


def _group(choice: FieldChoice, family: Family, keys: Keys) -> Group:
    return Group(choice, family, {p: key for p, key in keys.items() if family_of(p) is family})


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
            plan = replace(plan, classes=self._class_names(with_yaml=False).names)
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
            names, _, has_keypoints = self._class_names(with_yaml=True)
            count = len(names) if names else None
            parser = replace(parser, class_count=count, has_keypoints=has_keypoints)
            companions = {BOX_LABELS: replace(_PER_BOX, classes=names)}
        return FieldValues(plan, paths, parser, companions=companions)

    def _some(self, parser: FileParser, paths: list[str]) -> Iterator[bytes]:
        for path in spread(paths, IMAGES_SEEN):
            with suppress(BadSample):
                yield parser.read(self.files, path, [])

    def _class_names(self, with_yaml: bool) -> ClassNames:
        found = find_class_names(self.source, with_yaml)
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
            kind, other = ("mask", "image")[:: 1 if look_like_masks(self.files, paths) else -1]
            decision = "a mask of class numbers" if kind == "mask" else "an image, and no mask"
            notes.guess(f"{choice.name} is {decision}", field_flags([choice._replace(kind=other)]))
            return kind
        found = BOXES
        if group.family is Family.TEXT:
            found = kind_of_texts(self.files, spread(paths, FILES_SEEN)) or "text"
        if found == "text":
            return found
        rest = [own for own in self.choices if own.name != choice.name]
        ways = [[*rest, own] for own in ways_to_read(choice, found, group.family)]
        raise ask_for_fields(
            self.source, f"{choice.name} could be read from {some(paths, 1)} in several ways", ways
        )

    def partners(
        self, inputs: Group, group: Group, splits: Sequence[str | None]
    ) -> tuple[FieldValues, list[tuple[str, BadSample]]]:
        """Each input's partner; and each file without an input, with its split."""
        planned, show = self.plan(group), self.files.tree.show
        if not (found := pair(inputs.keys, group.keys)):
            raise DataconvError(
                f"{self.source.name}: expected files of the same names for x and "
                f"{group.choice.name}, found {some(inputs.keys, 2)} and {some(group.keys, 2)}. "
                "Write * for the part of the names that they share, as in "
                f"{field_flags(['x=*_photo.jpg', f'{group.choice.name}=*_mask.png'])}."
            )
        paths = self.source.files.paths
        owners: dict[str, list[str]] = {}
        for path, own in found.items():
            for partner in own:
                owners.setdefault(partner, []).append(path)
        labelled = labelled_splits([found.get(path) for path in paths], splits)
        example = next(iter(found))
        is_yolo = planned.plan.kind == BOXES and group.family is Family.TEXT
        values: list[Any] = []
        for path, split in zip(paths, splits, strict=True):
            if own := found.get(path, []):
                rivals = own if len(own) > 1 else owners[own[0]]
                problem = f"expected one file for each field, found {some(map(show, rivals))}"
                values.append(own[0] if len(rivals) == 1 else BadSample(problem))
            elif split not in labelled:
                values.append(None)
            elif is_yolo:
                values.append(Boxes(frame=FRACTIONS))
            else:
                lacking = show(_like(found[example][0], example, path))
                values.append(
                    BadSample(f"expected its {group.choice.name} in {lacking}, found no such file")
                )
        if is_yolo and (
            bare := [
                p
                for p, v, s in zip(paths, values, splits, strict=True)
                if isinstance(v, Boxes) and s is not None
            ]
        ):
            self.source.notes.notice(
                f"{len(bare):,} of the images have no file of boxes, and so no boxes: {some(bare)}"
            )
        unlisted = [
            p
            for path, s in zip(paths, splits, strict=True)
            if s is None
            for p in found.get(path, [])
        ]
        self.source.notes.leave_out(
            LeftOut("file", "whose images are in none of the lists", unlisted)
        )
        first = next(split for split in splits if split is not None)
        strays = []
        for path in (path for path in group.keys if path not in owners):
            lacking = show(_like(example, found[example][0], path))
            split = split_of(self.source, path)
            bad = BadSample(f"expected its x in {lacking}, found no such file", file=path)
            strays.append((split if split and split in splits else first, bad))
        return replace(planned, values=values), strays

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
        self.side_files += tuple(path for path in paths if path in self.source.others.paths)
        return FieldChoice(BOXES if kind == BOXES else choice.name, kind, choice.what), found

    def from_annotations(
        self, choice: FieldChoice, found: Annotations, splits: Sequence[str | None]
    ) -> FieldValues:
        expected = f"an entry for it in {choice.what}"
        if choice.kind != BOXES:
            texts = joined_texts(self.source, choice.name, found.values)
            return FieldValues(FieldPlan(kind="text"), completed(texts, splits, expected))
        companions = {BOX_LABELS: replace(_PER_BOX, classes=found.classes), CROWD: _PER_BOX}
        values = completed(found.values, splits, expected)
        return FieldValues(FieldPlan(kind=BOXES), values, None, found.files, companions)


def ways_to_read(choice: FieldChoice, content: str, family: Family) -> list[FieldChoice]:
    """The choices that suit text files of this content, the likeliest first."""
    likeliest = (
        FieldChoice(BOXES, None, choice.what) if content == BOXES else choice._replace(kind=content)
    )
    return [likeliest, *[choice._replace(kind="text")] * (family is Family.TEXT)]


def _like(wanted: str, beside: str, path: str) -> str:
    """The path that is to `path` as `wanted` is to `beside`."""
    own, other, theirs = (p.split("/")[:-1] for p in (path, beside, wanted))
    if len(own) == len(other):
        renamed = dict(zip(other, own, strict=True))
        theirs = [renamed.get(name, name) for name in theirs]
    one, two = stem_of(beside), stem_of(wanted)
    start = len(shared_start([one, two]))
    end = len(shared_start([one[::-1], two[::-1]]))
    if start >= end:
        stem = stem_of(path).removesuffix(one[start:]) + two[start:]
    else:
        stem = two[:-end] + stem_of(path).removeprefix(one[:-end])
    return "/".join([*theirs, stem + os.path.splitext(wanted)[1]])
