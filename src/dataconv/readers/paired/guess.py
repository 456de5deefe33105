"""Which --field choices a source's files call for, where the user gave none.

A few files are looked up among all names. What tells a file from its namesake gives two patterns,
and those count if they pair many files whose content fits.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from dataconv.fields import BOXES, INPUT, LABEL
from dataconv.messages import LeftOut, some
from dataconv.options import FieldChoice
from dataconv.readers.base import Source
from dataconv.readers.class_folders import class_names_of
from dataconv.readers.paired.coco import coco_kind
from dataconv.readers.paired.contents import (
    FILES_SEEN,
    NOUNS,
    Family,
    Flatness,
    family_of,
    kind_of_texts,
    look_at,
)
from dataconv.readers.paired.file_fields import ALL_OTHERS, groups_of, ways_to_read
from dataconv.readers.paired.patterns import keys_of, pair, shared_start
from dataconv.readers.paired.target import try_labels
from dataconv.readers.selection import field_flags
from dataconv.readers.splits import any_split, split_of
from dataconv.readers.unpaired import IMAGE_FOLDER, ask_for_fields, mask_words
from dataconv.storage.files import Files, name_of, spread, stem_of

# A digit at either end of a word tells samples apart. One within it, as in leftImg8bit, doesn't.
_NUMBERED = re.compile(r"(?<![^\W_])\d|\d(?![^\W_])")
_MOST_HITS = 5000
_NAMESAKES_SEEN = 6
_MOST_TRIED = 12
_PATHS_SEEN = 200
_MOST_JSON_FILES = 24
# An image in this many may have a partner, since many have no boxes or no mask.
_RAREST = 8
_PARTNERS = (Family.TEXT, Family.XML, Family.ARRAY)


class _Candidate(NamedTuple):
    """Two patterns that pair files. `kind` is what the second one's files hold."""

    x: str
    what: str
    kind: str
    family: Family
    inputs: Files
    partners: frozenset[str]

    def choices(self, name: str = LABEL) -> list[list[FieldChoice]]:
        inputs = [] if self.x == ALL_OTHERS.what else [FieldChoice(INPUT, None, self.x)]
        target = (
            FieldChoice(BOXES, BOXES, self.what)
            if self.kind == BOXES
            else FieldChoice(name, self.kind, self.what)
        )
        ways = (
            [target]
            if self.kind in ("mask", BOXES, "text")
            else ways_to_read(target, self.kind, self.family)
        )
        return [[*inputs, way] for way in ways]


def guess_fields(source: Source) -> tuple[FieldChoice, ...]:
    """The choices if they are plain, or none. It raises if there are several to choose from."""
    images = source.files.ending_in(Family.IMAGE.value)
    if not images:
        return ()
    found = [*_paired_by_name(source, images), *_coco_files(source, images)]
    if not found:
        return ()
    first = found[0]
    # These files alone would not stop a run that takes its labels from elsewhere.
    are_optional = all(
        own.family in (Family.XML, Family.JSON) or (source.options.reader and own.kind != "mask")
        for own in found
    )
    if are_optional and _has_labels(source, first):
        advice = f"To take them in place of the labels, give {field_flags(first.choices()[0])}"
        source.notes.leave_out(LeftOut("file", "of annotations", sorted(first.partners), advice))
        return ()
    strangers = images.without(first.inputs).where(lambda path: path not in first.partners)
    has_strangers = len(strangers) > max(2, len(first.inputs) // 10)
    if has_strangers and len(found) == 1:
        # Masks with numbers of their own in their names, as 21_manual1.gif, pair only by folder.
        names = {name for path in strangers.spread(FILES_SEEN) for name in path.split("/")[-2:-1]}
        tried = (_weigh(source, images, first.x, name, Family.IMAGE) for name in sorted(names))
        found += [own for own in tried if own and own.partners.isdisjoint(first.partners)]
    has_classes = first.kind == "text" and class_names_of(replace(source, files=first.inputs))
    ways = [
        way
        for own in found
        for way in own.choices("caption" if has_classes and own is first else LABEL)
    ]
    if len(ways) > 1 or has_strangers:
        listed = some(dict.fromkeys(own.what for own in found), 6)
        problem = f"the images go with the files of {listed}, but it isn't plain what to train on"
        raise ask_for_fields(source, problem, ways)
    noun = BOXES if first.kind == BOXES else f"a {NOUNS[first.kind]}"
    source.notes.guess(f"each image has {noun} in {first.what}", field_flags(ways[0]))
    if first.kind == "mask" and not mask_words(first.what) and "*" not in first.x + first.what:
        source.notes.notice(f"If {first.x} and {first.what} are classes, give --label-from folder.")
    return tuple(ways[0])


def _has_labels(source: Source, found: _Candidate) -> bool:
    # VOC has a list for each class.
    others = source.files.without(found.inputs).where(
        lambda path: path not in found.partners and "imagesets/" not in path.lower()
    )
    source = replace(source, files=found.inputs, others=others)
    return bool(class_names_of(source) or try_labels(source))


def _coco_files(source: Source, images: Files) -> Iterator[_Candidate]:
    """One candidate for all files that differ only in their split."""
    documents = source.files.ending_in(Family.JSON.value)
    groups: dict[tuple[str, str], list[str]] = {}
    for path in sorted(documents.paths, key=lambda path: path.count("/"))[:_MOST_JSON_FILES]:
        if kind := coco_kind(documents.tree, path):
            groups.setdefault((any_split(name_of(path)), kind), []).append(path)
    folders = class_names_of(replace(source, files=images)) if groups else []
    # Tools put pictures of the annotations beside the images.
    plain = [name for name in folders if IMAGE_FOLDER.fullmatch(name)]
    x = plain[0] if len(plain) == 1 else ALL_OTHERS.what
    inputs = images if x == ALL_OTHERS.what else images.where(lambda path: f"/{x}/" in f"/{path}")
    for (name, kind), paths in groups.items():
        # Such a file of a test split has no annotations, and says nothing that the images don't.
        if len(groups) == 1 or "image_info" not in name:
            what = paths[0] if len(paths) == 1 else name
            yield _Candidate(x, what, kind, Family.JSON, inputs, frozenset(paths))


def _paired_by_name(source: Source, images: Files) -> list[_Candidate]:
    tried: list[_Candidate] = []
    for x, what, family in sorted(_likely_patterns(source, images), key=lambda own: len(own[1])):
        # Where frames pairs with masks, frames/a does with masks/b too if both count from 1.
        is_within = any(x.startswith(f"{k.x}/") and what.startswith(f"{k.what}/") for k in tried)
        if not is_within and (own := _weigh(source, images, x, what, family)):
            tried.append(own)
    found: list[_Candidate] = []
    for own in sorted(tried, key=lambda own: (-len(own.partners), -len(own.inputs), own.what)):
        inputs = set(own.inputs.paths)
        if not any(own.partners <= k.partners and inputs.issubset(k.inputs.paths) for k in found):
            found.append(own)

    def is_coloured(own: _Candidate) -> bool:
        seen = look_at(source.files, min(own.partners)) if own.kind == "mask" else None
        return seen is not None and seen.flatness is Flatness.FEW_COLOURS

    # Beside masks of class numbers, those of colours are only for the eye.
    return sorted((own for own in found if not _is_chance(own, found)), key=is_coloured)


def _is_chance(own: _Candidate, found: list[_Candidate]) -> bool:
    """Whether the other candidates show that this one's files only share their names."""
    masks = [other for other in found if other.kind == "mask"]
    # A mask has the name of the boxes too, and so has a picture of it in colours.
    if any(other.partners.issuperset(own.inputs.paths) for other in masks):
        return True
    rivals = [other for other in masks if other is not own and other.partners == own.partners]
    if mask_words(own.what):
        return bool(mask_words(own.inputs.paths[0])) and any(
            not mask_words(other.inputs.paths[0]) for other in rivals
        )
    # Among several classes, one may be drawn in a few colours.
    return any(set(other.inputs.paths).isdisjoint(own.inputs.paths) for other in rivals)


def _likely_patterns(source: Source, images: Files) -> list[tuple[str, str, Family]]:
    """The commonest patterns of an image and its partner, among some files and their namesakes."""
    files = source.files
    others = [own for family in _PARTNERS if (own := files.ending_in(family.value))]
    if not others and {".jpg", ".jpeg"}.issuperset(map(str.lower, images.endings)):
        return []
    look, names = cache(partial(look_at, files)), "\n".join(["", *files.paths, ""])
    patterns: Counter[tuple[str, str, Family]] = Counter()
    for probe in (path for own in (images, *others) for path in own.spread(FILES_SEEN)):
        for other in (*_namesakes(source, names, probe), *_siblings(names, probe)):
            image, partner = (probe, other) if family_of(probe) is Family.IMAGE else (other, probe)
            if (family := family_of(partner)) is Family.IMAGE:
                one, two = look(image), look(partner)
                if not (one and two) or one.flatness == two.flatness:
                    continue
                if one.flatness > two.flatness:
                    image, partner = partner, image
            if family and family_of(image) is Family.IMAGE:
                patterns[*_patterns(image, partner, len(others) > 1), family] += 1
    return [pattern for pattern, _ in patterns.most_common(_MOST_TRIED)]


def _namesakes(source: Source, names: str, path: str) -> list[str]:
    """The nearest files whose names differ from this one's only by words at one end."""
    pieces = re.split(r"[\W_]+", stem_of(path))
    core = re.escape(
        max(filter(_NUMBERED.search, pieces), key=len, default=pieces[0] or stem_of(path))
    )
    # The name comes first in the pattern, which makes the search many times as fast.
    hits = re.finditer(rf"{core}(?<![^\W_]{core})(?![^\W_])[^/\n]*(?=\n)", names)
    found = (names[names.rfind("\n", 0, hit.start()) + 1 : hit.end()] for hit in hits)
    split = split_of(source, path)
    others = [
        other
        for other in islice(found, _MOST_HITS)
        if other != path
        and family_of(other) in (Family.IMAGE, *_PARTNERS)
        and _name_patterns(stem_of(path), stem_of(other))
        and (not split or split_of(source, other) in (None, split))
    ]

    def distance(other: str) -> tuple[bool, int]:
        is_alike = path[-4:] == other[-4:] and not mask_words(f"{path} {other}")
        return is_alike, sum(map(len, _differences(path, other)))

    return sorted(others, key=distance)[:_NAMESAKES_SEEN]


def _siblings(names: str, path: str) -> list[str]:
    """The other files of a folder that may be one sample, as 7/image.png and 7/mask.png are."""
    folder = path.removesuffix(name_of(path))
    if not folder or _NUMBERED.search(stem_of(path)):
        return []
    hits = re.finditer(rf"\n({re.escape(folder)}[^/\n]+)(?=\n)", names)
    found = [hit[1] for hit in islice(hits, _NAMESAKES_SEEN + 1)]
    if len(found) > _NAMESAKES_SEEN:
        return []
    return [own for own in found if own != path and mask_words(f"{name_of(own)} {name_of(path)}")]


def _name_patterns(one: str, two: str) -> tuple[str, str] | None:
    """The names with * for what they share, if the rest are words: 7_sat and 7_mask."""
    pieces = [re.split(r"(?=[\W_])", name) for name in (one, two)]
    start = len("".join(shared_start(pieces)))
    if start and not _NUMBERED.search(f"{one[start:]} {two[start:]}"):
        return f"*{one[start:]}", f"*{two[start:]}"
    pieces = [re.split(r"(?<=[\W_])", name)[::-1] for name in (one, two)]
    end = len("".join(shared_start(pieces)))
    if end and not _NUMBERED.search(f"{one[:-end]} {two[:-end]}"):
        return f"{one[:-end]}*", f"{two[:-end]}*"
    return None


def _differences(one: str, two: str) -> tuple[list[str], list[str]]:
    """The folders of two paths, less those in which they begin and end alike."""
    own, other = one.split("/")[:-1], two.split("/")[:-1]
    for end in (0, -1):
        while own and other and own[end] == other[end]:
            del own[end], other[end]
    return own, other


def _patterns(image: str, partner: str, needs_endings: bool) -> tuple[str, str]:
    folders = [any_split("/".join(own)) for own in _differences(image, partner)]
    stems = stem_of(image), stem_of(partner)
    names = _name_patterns(*stems) or stems

    def pattern(folder: str, name: str, path: str) -> str:
        if folder and name == "*" and not (needs_endings and family_of(path) is not Family.IMAGE):
            return folder
        return f"{folder}/{name}{os.path.splitext(path)[1]}".lstrip("/")

    return pattern(folders[0], names[0], image), pattern(folders[1], names[1], partner)


def _weigh(source: Source, images: Files, x: str, what: str, family: Family) -> _Candidate | None:
    """The candidate, if the patterns pair most partners, and those hold something of a kind."""
    target = FieldChoice(LABEL, BOXES if family in (Family.TEXT, Family.XML) else "mask", what)
    groups = groups_of(source.files, [FieldChoice(INPUT, "image", x), target])
    if len(groups) < 2 or groups[LABEL].family is not family:
        return None
    inputs, partners = groups[INPUT].keys, groups[LABEL].keys
    found = pair(inputs, partners)
    if rest := [path for path in images.paths if path not in inputs and path not in partners]:
        # The other images are inputs too if they are a split of their own, or only end differently.
        every = keys_of([*inputs, *rest], ALL_OTHERS.what)
        wider = pair(every, partners)
        is_apart = _splits_of(source, rest).keys().isdisjoint([None, *_splits_of(source, inputs)])
        fit_in = len(found) < len(wider) <= len(partners) or 2 * len(rest) < len(inputs)
        if is_apart or (fit_in and re.fullmatch(r"\*\.\w+", x)):
            x, inputs, found = ALL_OTHERS.what, every, wider
    # One photo beside one drawing says nothing of the other folders.
    if 2 * len(found) < len(partners) or (len(found) == 1 and "." in what and "*" not in what):
        return None
    is_named = bool(mask_words(what) and not mask_words(x))
    kind = _kind_of(source.files, [(path, own[0]) for path, own in found.items()], is_named, family)
    # An unlabelled split doesn't count against the pairs.
    seen = _splits_of(source, inputs)
    wanted = len(inputs) * sum(seen[split] for split in _splits_of(source, found)) / seen.total()
    if not kind or len(found) * (_RAREST if kind in ("mask", BOXES) else 2) <= wanted:
        return None
    return _Candidate(x, what, kind, family, images.where(inputs.__contains__), frozenset(partners))


def _splits_of(source: Source, paths: Iterable[str]) -> Counter[str | None]:
    return Counter(split_of(source, path) for path in spread(list(paths), _PATHS_SEEN))


def _kind_of(
    files: Files, pairs: list[tuple[str, str]], is_named: bool, family: Family
) -> str | None:
    """What the partners hold. `is_named` says that their pattern has a word such as mask."""
    if family is Family.ARRAY:
        return "array"
    if family is Family.TEXT:
        return kind_of_texts(files, [partner for _, partner in pairs])
    pairs = spread(pairs, FILES_SEEN)
    if family is Family.XML:
        heads = (files.head(path, 1 << 14).replace(b"\0", b"").lower() for _, path in pairs)
        return BOXES if any(b"<annotation" in head for head in heads) else None
    looks = ((look_at(files, image), look_at(files, mask)) for image, mask in pairs)
    seen = [(image, mask) for image, mask in looks if image and mask]
    if is_named:
        fitting = sum(mask.flatness > image.flatness for image, mask in seen)
        return "mask" if 2 * fitting > len(seen) else None
    # Without a telling name, nothing but the content says that these aren't two classes.
    fitting = sum(
        x.flatness < m.flatness == Flatness.CLASSES and x.sides in (m.sides, []) for x, m in seen
    )
    is_plain = 4 * fitting >= 3 * len(seen) and not all(mask.is_blank for _, mask in seen)
    return "mask" if is_plain and len(seen) > 1 else None
