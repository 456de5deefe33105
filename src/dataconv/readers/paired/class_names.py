"""The names of the classes that masks and YOLO's boxes have as numbers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from dataconv.errors import BadSample, DataconvError, naming_file
from dataconv.messages import quoted, shell_word, some
from dataconv.readers.base import Source
from dataconv.readers.label_table import read_text
from dataconv.readers.paired.boxes import MOST_CLASSES
from dataconv.storage.files import Files

NAME_LIST = re.compile(
    r"(^|/)(_?(classes|class[_-]?names|labels)\.txt|[^/]+\.names|_darknet\.labels)$", re.IGNORECASE
)
_YAML = (".yaml", ".yml")
_LARGEST_YAML = 250_000
_LARGEST_LIST = 16_000_000
_MOST_FILES = 24


class ClassNames(NamedTuple):
    names: list[str] | None = None
    files: tuple[str, ...] = ()
    # Whether YOLO's settings say that keypoints follow each box.
    has_keypoints: bool = False


def find_class_names(source: Source, with_yaml: bool) -> ClassNames:
    """From YOLO's YAML, or else from a list such as classes.txt."""
    others, found = source.others, {}
    for path in others.ending_in(_YAML).paths[: _MOST_FILES * with_yaml]:
        if b"names" in others.head(path, _LARGEST_YAML).replace(b"\0", b"").lower():
            with naming_file(others.tree.show(path)):
                if own := _from_yaml(read_text(source, others.tree, path, _LARGEST_YAML)):
                    found[path] = own
    for path in [] if found else _lists(others, with_yaml):
        with naming_file(others.tree.show(path)):
            found[path] = _from_lines(read_text(source, others.tree, path, _LARGEST_LIST))
    if not (found := {path: own for path, own in found.items() if own.names}):
        return ClassNames()
    first, *rest = found
    if other := next((path for path in rest if found[path].names != found[first].names), None):
        raise DataconvError(
            f"{source.name}: expected one list of classes, found different ones in "
            f"{some([first, other])}. Leave one out, as with --exclude {shell_word(other)}."
        )
    source.notes.guess(f"the classes' names are those in {first}", f"--exclude {shell_word(first)}")
    return found[first]._replace(files=tuple(found))


def _lists(others: Files, are_boxes: bool) -> list[str]:
    # labels.txt may be anything. Only beside YOLO's files is it likely to name the classes.
    paths = list(filter(NAME_LIST.search, others.paths))
    plain = [path for path in paths if not path.lower().endswith("labels.txt")]
    return (plain or paths * are_boxes)[:_MOST_FILES]


def names_by_number(names: Mapping[int, str]) -> list[str]:
    """A name for each number from 0, also for those that no class has. Each differs from all."""
    if strays := [number for number in names if not 0 <= number < MOST_CLASSES]:
        raise BadSample(
            f"expected class numbers from 0 to {MOST_CLASSES - 1:,}, found {strays[0]}. "
            "Number the classes anew"
        )
    counts = Counter(names.values())
    unique = {n: f"{name} ({n})" if counts[name] > 1 else name for n, name in names.items()}
    return [
        unique.get(number) or f"unused {number}" for number in range(max(names, default=-1) + 1)
    ]


def _from_lines(text: str) -> ClassNames:
    lines = [line.strip() for line in text.rstrip().split("\n")]
    # labelme's first line is for the pixels to ignore, and has no number.
    if lines[0] == "__ignore__":
        del lines[0]
    numbered = [re.fullmatch(r"([0-9]{1,9})[\s:,;]+(\S.*)", line) for line in lines if line]
    numbers = {int(found[1]): found[2] for found in numbered if found}
    if len(numbers) == len(numbered) and min(numbers, default=0) <= 1:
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

    try:
        # It builds only strings, lists and dicts, so a class named "no" stays a name. It shares
        # what an alias refers to and merges nothing, so no file expands.
        settings: Any = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "no text")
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
