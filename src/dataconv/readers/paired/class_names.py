"""The names of the classes that masks and YOLO's boxes have as numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dataconv.errors import BadSample, DataconvError, naming_file
from dataconv.messages import quoted, shell_word, some
from dataconv.readers.base import Source
from dataconv.readers.class_numbers import names_by_number
from dataconv.readers.json_rows import without_rivals
from dataconv.readers.label_table import read_text
from dataconv.readers.splits import split_of

NAME_LIST = re.compile(
    r"(^|/)(_?(classes|class[_-]?names|labels)\.txt|[^/]+\.names|_darknet\.labels|_classes\.csv)$",
    re.I,
)
_YAML = (".yaml", ".yml")
_LARGEST_YAML = 250_000
_LARGEST_LIST = 16_000_000
_MOST_FILES = 24


class ClassNames(NamedTuple):
    names: Sequence[str] = ()
    files: tuple[str, ...] = ()
    # Whether YOLO's settings say that keypoints follow each box.
    has_keypoints: bool = False


def find_class_names(source: Source, are_boxes: bool) -> ClassNames:
    """From YOLO's YAML and from lists such as classes.txt, which have to agree."""
    others, found = source.others, {}
    for path in others.ending_in(_YAML).paths[: _MOST_FILES * are_boxes]:
        if b"names" in others.head(path, _LARGEST_YAML).replace(b"\0", b"").lower():
            with naming_file(others.tree.show(path)):
                if own := _from_yaml(read_text(source, others.tree, path, _LARGEST_YAML)):
                    found[path] = own
    lists = [path for path in others.paths if NAME_LIST.search(path)]
    lists = [p for p in lists if p[-4:].lower() != ".csv" or b"Pixel Value" in others.head(p, 32)]
    # labels.txt may be anything. Only beside YOLO's files is it likely to name the classes.
    plain = [path for path in lists if not path.lower().endswith("labels.txt")]
    for path in (lists if are_boxes and not (plain or found) else plain)[:_MOST_FILES]:
        with naming_file(others.tree.show(path)):
            found[path] = _from_lines(
                read_text(source, others.tree, path, _LARGEST_LIST), are_boxes
            )
    if not (found := {path: own for path, own in found.items() if own.names}):
        return ClassNames()
    # A list that a labelling tool wrote earlier may lack the last classes.
    best = max(found, key=lambda path: (path.lower().endswith(_YAML), len(found[path].names)))
    for path, own in found.items():
        for number, (one, two) in enumerate(zip(found[best].names, own.names, strict=False)):
            if one != two:
                # Without a split's own list, its numbers would take the names of other classes.
                is_own = split_of(source, path) or split_of(source, best)
                way_out = "leave out the one that doesn't hold with --exclude"
                raise DataconvError(
                    f"{source.name}: expected class {number} to have one name, found {quoted(one)} "
                    f"in {some([best])} and {quoted(two)} in {some([path])}. Make the lists and "
                    f"the numbers agree, or {'convert each split alone' if is_own else way_out}."
                )
    source.notes.guess(f"the classes' names are those in {best}", f"--exclude {shell_word(best)}")
    return found[best]._replace(files=tuple(found))


def _from_lines(text: str, are_boxes: bool) -> ClassNames:
    lines = [line.strip() for line in text.rstrip().split("\n")]
    # labelme's first line is for the pixels to ignore, and Roboflow's is a header.
    if lines[0] == "__ignore__" or "Pixel Value" in lines[0]:
        del lines[0]
    numbered = [re.fullmatch(r"([0-9]{1,9})[\s:,;]+(\S.*)", line) for line in lines if line]
    numbers = {int(found[1]): found[2] for found in numbered if found}
    # In "1 euro" and "2 euro" the number is part of the name. YOLO counts from 0.
    first = 0 if are_boxes else 1
    if min(numbers, default=0) <= first and len(set(numbers.values())) == len(numbered):
        return ClassNames(names_by_number(numbers))
    if "" in lines:
        raise BadSample(
            "expected a class's name on each line, found an empty line, which may or may not "
            "count as a class. Remove it, or write a name on it",
            lines.index("") + 1,
        )
    return ClassNames(names_by_number(dict(enumerate(lines))))


def _from_yaml(text: str) -> ClassNames | None:
    import yaml

    # It builds only strings, lists and dicts, so a class named "no" stays a name. It shares what
    # an alias refers to and merges nothing, so no file expands.
    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            texts = [(key.value, own.value) for key, own in node.value if key.id == "scalar"]
            # Comparing anything but texts could walk through all aliases.
            without_rivals([(key, own if isinstance(own, str) else id(own)) for key, own in texts])
            return super().construct_mapping(node, deep)

    try:
        settings: Any = yaml.load(text, Loader)
    # The parser lets Python's own errors through for a number or an escape that is too large.
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "unreadable")
        rest = text[mark.index :].partition("\n")[0] if mark else text
        raise BadSample(
            f"expected YAML, found {quoted(rest) if rest else 'the end of a line'} ({cause}). "
            "Mend it, or leave the file out with --exclude",
            mark.line + 1 if mark else None,
        ) from None
    except RecursionError:
        raise BadSample("expected YAML of a few levels, found hundreds") from None
    if not isinstance(settings, dict):
        return None
    settings = {key.lower(): value for key, value in settings.items()}
    # Darknet's settings have the path of a list here.
    if isinstance(names := settings.get("names", ""), str):
        return None
    entries = names.items() if isinstance(names, dict) else enumerate(names)
    numbers = {}
    for number, name in entries:
        if not (re.fullmatch(r"[0-9]{1,9}", str(number)) and isinstance(name, str)):
            raise BadSample(
                "expected names: [cat, dog] or lines such as '0: cat' below names, found "
                f"something else at {quoted(str(number))}. Write each class as one name"
            )
        numbers[int(number)] = name
    return ClassNames(names_by_number(numbers), has_keypoints="kpt_shape" in settings)
