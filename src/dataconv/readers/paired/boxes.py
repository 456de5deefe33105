"""One image's boxes, from YOLO's lines or VOC's XML, and the columns that a batch has for them."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Ragged
from dataconv.errors import BadSample
from dataconv.fields import BOX_LABELS, BOXES
from dataconv.messages import LeftOut, counted, quoted
from dataconv.readers.base import BOX_FRAME, Tally
from dataconv.readers.class_numbers import MOST_CLASSES

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

DIFFICULT = "difficult"
FRACTIONS = (1, 1)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# A box may reach over the edge, but a number beyond this is in pixels or percent.
_MOST_FRACTION = 1.5
_POLYGONS = "YOLO polygons left out, each keeping the box around it: {}"
_KEYPOINTS = "YOLO boxes whose keypoints were left out: {}"
_SCORES = "YOLO boxes whose sixth number (a confidence or an id) was left out: {}"


@dataclass
class Boxes:
    """Left, top, right and bottom of each box, its class, and further values by field name."""

    corners: list[Sequence[float]] = field(default_factory=list)
    labels: list[int] | list[str] = field(default_factory=list)
    frame: tuple[int, int] = (0, 0)
    further: dict[str, list[int]] = field(default_factory=dict)
    remarks: list[LeftOut | Tally] = field(default_factory=list)


def box_columns(samples: Sequence[Boxes], are_named: bool) -> Batch:
    counts = np.array([len(own.corners) for own in samples], np.int64)

    def per_box(lists: Sequence[Sequence[object]]) -> Ragged:
        values = np.array([value for own in lists for value in own], np.int64)
        return columns.from_shapes(values, counts[:, None])

    dtype = np.float64 if samples[0].frame == FRACTIONS else np.float32
    with np.errstate(over="ignore"):  # The converter refuses a box that is infinite.
        corners = np.array([box for own in samples for box in own.corners], dtype).ravel()
    labels = [own.labels for own in samples]
    return {
        BOXES: columns.from_shapes(corners, np.c_[counts, np.full_like(counts, 4)]),
        BOX_LABELS: columns.from_name_lists(labels) if are_named else per_box(labels),  # type: ignore[arg-type]
        BOX_FRAME: np.array([own.frame for own in samples], np.int64),
        **{name: per_box([own.further[name] for own in samples]) for name in samples[0].further},
    }


def yolo_boxes(text: str, class_count: int = 0, has_keypoints: bool = False) -> Boxes:
    """Lines of a class and a box's centre and size, as fractions; or of a class and a polygon."""
    labels: list[int] = []
    boxes = Boxes(labels=labels, frame=FRACTIONS)
    for number, line in enumerate(text.split("\n"), 1):
        if not (cells := line.split()) or cells[0].startswith("#"):
            continue
        try:
            label, *values = (float(cell.replace(",", ".")) for cell in cells)
        except ValueError:
            label, values = -1, []
        if len(values) < 4 or not (0 <= label < MOST_CLASSES and label.is_integer()):
            raise BadSample(
                "expected a class number and a box's centre and size, as in YOLO's "
                f"'0 0.5 0.5 0.2 0.1', found {quoted(line.strip(), 60)}",
                number,
            )
        if 0 < class_count <= label:
            names = counted(class_count, "name")
            raise BadSample(
                f"expected a class below {class_count} ({names}), found {cells[0]}", number
            )
        if not has_keypoints and len(values) > 4 and len(values) % 2 == 0:
            used, xs, ys = values, values[::2], values[1::2]
            boxes.corners.append((min(xs), min(ys), max(xs), max(ys)))
            boxes.remarks.append(Tally(_POLYGONS))
        else:
            x, y, width, height = used = values[:4]
            boxes.corners.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
            if len(values) > 4:
                boxes.remarks.append(Tally(_SCORES if len(values) == 5 else _KEYPOINTS))
        if not all(abs(value) <= _MOST_FRACTION for value in used):
            raise BadSample(
                f"expected fractions of the image's size, found {quoted(line.strip(), 60)}. "
                "Divide pixels by the image's width and height",
                number,
            )
        labels.append(int(label))
    return boxes


def are_keypoints(texts: Iterable[str]) -> bool:
    """Whether keypoints follow a source's boxes: in threes, whose last number is 0, 1 or 2.

    One line can't tell, since a polygon along the image's border has such numbers too.
    """
    rows = [row for text in texts for line in text.split("\n") if len(row := line.split()) > 6]
    flags = {re.sub(r"[.,]0*$", "", cell) for row in rows for cell in row[7::3]}
    are_alike = len(set(map(len, rows))) == 1 and len(rows[0]) % 3 == 2
    return "2" in flags or (are_alike and flags <= {"0", "1"})


def voc_boxes(text: str) -> Boxes:
    root = _parse_xml(text)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise BadSample(f"expected VOC's <annotation>, found <{root.tag[:40]}>")
    labels: list[str] = []
    height, width = (_side(root.findtext(f"size/{side}")) for side in ("height", "width"))
    boxes = Boxes(
        [], labels, (height, width) if min(height, width) > 1 else (0, 0), {DIFFICULT: []}
    )
    unread = {member.tag for member in root if member.find(".//object") is None}
    for number, thing in enumerate(root.iter("object"), 1):
        if not (name := (thing.findtext("name") or "").strip()):
            raise BadSample(f"expected a <name> in object {number}, found none")
        is_difficult = (thing.findtext(DIFFICULT) or "").strip().lower() in ("1", "true")
        if not (own := thing.findall("bndbox")):
            raise BadSample(f"expected a <bndbox> in object {number}, found none")
        boxes.corners += [[_corner(box, corner, number) for corner in _CORNERS] for box in own]
        labels += [name] * len(own)
        boxes.further[DIFFICULT] += [int(is_difficult)] * len(own)
        unread.update(member.tag for member in thing)
    if len(root.findall(".//bndbox")) > len(labels) + len(root.findall(".//part/bndbox")):
        raise BadSample("expected each <bndbox> right within an <object>, found one elsewhere")
    unread -= {"filename", "size", "object", "name", "bndbox", DIFFICULT}
    boxes.remarks.append(LeftOut("tag", "of the XML", sorted(unread)))
    return boxes


def _parse_xml(text: str) -> Element:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root: Element = ElementTree.fromstring(text.strip(" "))
    except DefusedXmlException:
        raise BadSample(
            "expected plain XML, found entities, which can expand without end or read other "
            "files. Remove its <!DOCTYPE ...>",
            text.count("\n", 0, max(0, text.find("<!ENTITY"))) + 1,
        ) from None
    except ElementTree.ParseError as error:
        line, column = error.position
        rest = "".join(text.split("\n")[line - 1 : line])[column:]
        raise BadSample(
            f"expected XML, found {quoted(rest) if rest else 'the end of the file'} at column "
            f"{column + 1:,} ({str(error).partition(':')[0]})",
            line,
        ) from None
    return root


def declared_encoding(data: bytes) -> str | None:
    """What an XML file says of its encoding, unless that is Unicode, which its bytes tell."""
    found = re.match(
        rb"<\?xml[^>]*encoding=[\"']((?:gb|big|shift|euc|iso|windows)[\w-]*)", data, re.I
    )
    try:
        return codecs.lookup(found[1].decode()).name if found else None
    except LookupError:
        return None


def _side(text: str | None) -> int:
    found = re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", text or "")
    return int(found[1]) if found else 0


def _corner(box: Element, corner: str, number: int) -> float:
    text = box.findtext(corner)
    try:
        value = float((text or "").replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        found = "none" if text is None else quoted(text)
        raise BadSample(
            f"expected a number as <bndbox><{corner}> of object {number}, found {found}"
        )
    return value
