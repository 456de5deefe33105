"""Detection targets as Datasets give them: a dict of tensors, VOC's strings or COCO's list."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from dataconv.dtypes import Array, computable
from dataconv.errors import BadSample
from dataconv.fields import BOX_LABELS, BOXES
from dataconv.readers.objects.records import members_of
from dataconv.readers.objects.values import (
    as_text,
    describe,
    is_instance,
    is_picture,
    to_value,
    tried_value,
)

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
_VOC_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_VOC_FLAGS = ("difficult", "truncated", "occluded")
_LISTS_OF_BOXES = (BOXES, "bbox", "object", "annotations", "target", "targets", "1")
_MOST_WITHOUT_BOXES = 100


@dataclass(frozen=True)
class Boxes:
    """XYXY rows, and the height and width of the picture that they were drawn on, if known."""

    corners: Array
    frame: tuple[int, int] = (0, 0)

    def __len__(self) -> int:
        return len(self.corners)


@dataclass(frozen=True)
class Unread:
    """Stands for a member of a target that is left out."""

    reason: str


def is_tv_tensor(thing: object, name: str) -> bool:
    return is_instance(thing, "torchvision.tv_tensors", name)


def read_boxes(thing: Any, box_format: str = "xyxy") -> Boxes:
    """A tv_tensor knows its own format. Raises BadSample."""
    if isinstance(thing, Boxes):
        return thing
    frame, rows = (0, 0), to_value(thing)
    if is_tv_tensor(thing, "BoundingBoxes"):
        frame, box_format = tuple(thing.canvas_size), thing.format.name.lower()
    if not isinstance(rows, np.ndarray) or (rows.size and rows.shape[rows.ndim > 1 :] != (4,)):
        raise BadSample(f"expected four numbers for each box, found {describe(rows)}")
    start, end = np.hsplit(computable(rows).reshape(-1, 4).astype(np.float64), 2)
    start = start - end / 2 if box_format == "cxcywh" else start
    end = end if box_format == "xyxy" else start + end
    return Boxes(np.hstack([start, end]).astype(np.float32), frame)


def are_boxes(thing: Any) -> bool:
    rows = thing.corners if isinstance(thing, Boxes) else tried_value(thing)
    return isinstance(rows, np.ndarray) and (rows.shape[1:] == (4,) or rows.shape == (0,))


def format_by_areas(pairs: Sequence[tuple[Any, Any]]) -> str | None:
    """The one format in which some samples' boxes have the areas that stand beside them."""
    fitting = []
    for box_format in BOX_FORMATS[:2]:
        try:
            corners = np.concatenate([read_boxes(rows, box_format).corners for rows, _ in pairs])
            areas = np.concatenate([np.asarray(own, np.float64).ravel() for _, own in pairs])
            if np.allclose((corners[:, 2:] - corners[:, :2]).prod(1), areas, rtol=0.02, atol=1):
                fitting.append(box_format)
        except (BadSample, ValueError, TypeError):
            return None
    return fitting[0] if len(fitting) == 1 else None


def with_target_opened(record: Any, target: str) -> dict[str, Any]:
    """A record's members, with those of its target as `1.boxes`, `1.labels` and so on."""
    members: dict[str, Any] = {}
    for name, value in _top(record).items():
        if name == target:
            members |= {f"{name}.{key}": item for key, item in _members_of_target(value).items()}
        else:
            members |= members_of({name: value}) if isinstance(record, Mapping) else {name: value}
    if target not in _top(record):
        raise BadSample(f"expected the target {target} in it, found none")
    return members


def _top(record: Any) -> dict[str, Any]:
    if isinstance(record, Mapping):
        return {as_text(key): value for key, value in record.items()}
    return members_of(record)


def find_target(records: Sequence[Any]) -> str | None:
    """The member of the first record that holds the boxes or masks of its picture."""
    top = _top(records[0])
    if not any(is_picture(value) or getattr(value, "ndim", 0) == 3 for value in top.values()):
        return None
    for name, value in top.items():
        is_second = name == "1"
        if is_second and _is_voc(value):
            return name
        if _is_coco(value) and (is_second or "0" not in top):
            return name
        if not isinstance(value, Mapping):
            continue
        has_boxes = are_boxes(value.get(BOXES))
        has_masks = any(_has_planes(value.get(key)) for key in ("masks", "mask"))
        if is_second and (has_boxes or (has_masks and BOXES not in value)):
            return name
        if name in ("target", "targets") and has_boxes and BOX_LABELS in value:
            return name
        # Hugging Face has no rule for the format of these.
        if name == "objects" and are_boxes(value.get("bbox")):
            found = [_top(record).get(name) for record in records]
            pairs = [(o.get("bbox"), o.get("area")) for o in found if isinstance(o, Mapping)]
            if format_by_areas(pairs):
                return name
    return None


def _has_planes(thing: Any) -> bool:
    return is_picture(thing) or getattr(thing, "ndim", 0) > 1


def _is_voc(target: Any) -> bool:
    inner = target.get("annotation") if isinstance(target, Mapping) and len(target) == 1 else None
    return isinstance(inner, Mapping) and isinstance(inner.get("object"), list)


def _is_coco(target: Any) -> bool:
    is_list = isinstance(target, list | tuple | np.ndarray)
    first = target[0] if is_list and _length(target) else None
    keys = first.keys() if isinstance(first, Mapping) else set()
    # Detectron's dicts name their own format.
    return keys >= {"bbox", "category_id"} and "bbox_mode" not in keys


def _length(thing: Any) -> int | None:
    try:
        return len(thing)
    except TypeError:
        return None


def has_no_boxes(record: Any) -> bool:
    """Whether a record says too little of its target to stand for the others."""
    if isinstance(record, Mapping):
        lists = (
            v for n, v in members_of(record).items() if n.rpartition(".")[2] in _LISTS_OF_BOXES
        )
        return any(_length(own) == 0 for own in lists)
    if not isinstance(record, tuple | list) or len(record) < 2:
        return False
    if _is_voc(target := record[1]):
        return not target["annotation"]["object"]
    if isinstance(target, Mapping):
        # torchvision's wrapper gives only the id.
        return target.keys() <= {"image_id"} or _length(target.get(BOXES)) == 0
    return isinstance(target, list) and not target


def until_boxes(head: list[Any], rest: Iterator[Any]) -> list[Any]:
    """The first records, and more while none of them has boxes."""
    if not head or not all(map(has_no_boxes, head)):
        return head
    # A generator may fill the same array again for its next sample.
    head = deepcopy(head)
    for record in islice(rest, _MOST_WITHOUT_BOXES):
        if not has_no_boxes(record):
            return [*head, record]
        head.append(deepcopy(record))
    return head


def _members_of_target(target: Any) -> dict[str, Any]:
    if not isinstance(target, Mapping | list | tuple | np.ndarray):
        raise BadSample(f"expected a target like the other samples', found {describe(target)}")
    try:
        if not isinstance(target, Mapping):
            return _members_of_coco(list(target))
        return _members_of_voc(target["annotation"]) if _is_voc(target) else members_of(target)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        found = f"no {error}" if isinstance(error, KeyError) else f"{describe(target)} ({error})"
        raise BadSample(f"expected a box and a class for each object, found {found}") from None


def _members_of_voc(annotation: Mapping[str, Any]) -> dict[str, Any]:
    objects = annotation["object"]
    rows = [[float(own["bndbox"][corner]) for corner in _VOC_CORNERS] for own in objects]
    size = annotation.get("size") or {}
    height, width = (int(float(size.get(side) or 0)) for side in ("height", "width"))
    members: dict[str, Any] = {
        BOXES: Boxes(read_boxes(rows).corners, (height, width)),
        BOX_LABELS: np.array([own["name"] for own in objects], str),
    }
    # VOC's own tools take a flag that is missing for 0.
    for flag in _VOC_FLAGS:
        texts = [own.get(flag) or "0" for own in objects]
        members[flag] = [int(text) if str(text).isdigit() else text for text in texts]
    further = [key for own in objects for key in own if key not in ("bndbox", "name", *_VOC_FLAGS)]
    further += [key for key in annotation if key not in ("object", "size")]
    return dict.fromkeys(further, Unread("of VOC's annotations beside the boxes")) | members


def _members_of_coco(objects: list[Mapping[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {
        BOXES: read_boxes([own["bbox"] for own in objects], "xywh"),
        BOX_LABELS: [own["category_id"] for own in objects],
    }
    for key in dict.fromkeys(k for own in objects for k in own if k not in ("bbox", "category_id")):
        values = [own.get(key) for own in objects]
        if key in ("segmentation", "keypoints"):
            members[key] = Unread("with COCO's polygons or keypoints")
        else:
            # JSON has some areas as whole numbers.
            members[key] = np.array(values, np.float64) if key == "area" else values
    return members
