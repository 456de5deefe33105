"""The images reader: a file is an image. The converter decodes it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dataconv import columns
from dataconv.codecs.image import IMAGE_ENDINGS, image_format
from dataconv.errors import BadSample
from dataconv.fields import INPUT
from dataconv.messages import some
from dataconv.natural_order import natural_key
from dataconv.options import ReadOptions
from dataconv.readers.base import FieldPlan, Found, Plan, Source
from dataconv.readers.delimited.cells import Label
from dataconv.readers.image_store import IMAGES_SEEN, choose_store
from dataconv.readers.per_file import Loaded, PerFileReader, batch_of, plan_files, splits_and_labels
from dataconv.readers.side_files import ask_for_fields, refuse_masks_by_name
from dataconv.storage.files import Files

_MASK_FOLDER = re.compile(
    r"(?:^|/)([^/]*(?:masks?|segmentations?|annotations?|trimaps?|labels|ground.?truth)|gt)/", re.I
)
IMAGE_FOLDER = re.compile(r"(?:^|/)([^/]*(?:images?|imgs?|photos|frames|inputs?))/", re.I)


class ImageReader(PerFileReader[None]):
    suffixes = tuple(f".{name}" for name in IMAGE_ENDINGS)

    def claim(self, files: Files, options: ReadOptions) -> Files:
        claimed = super().claim(files, options)
        # Downloads get endings such as .php. Among images, a few strangers are worth a look.
        if claimed and 0 < len(others := files.without(claimed)) <= max(32, len(claimed) // 10):
            extra = [path for path in others.paths if image_format(others.head(path, 32))]
            claimed = files.where({*claimed.paths, *extra}.__contains__) if extra else claimed
        return claimed

    def recognises(self, head: bytes) -> bool:
        return image_format(head) is not None

    def inspect(self, source: Source) -> Plan[None]:
        _refuse_masks(source)
        options, files = source.options, self._some_files(source.files)
        store = choose_store(files, options.images, options.arrays, source.notes)
        splits, found = splits_and_labels(source, has_own_labels=False)
        _compare_with_image_folder(source, found.labels or [])
        return plan_files(source.files, None, {INPUT: FieldPlan(store)}, splits, found)

    def _some_files(self, files: Files) -> Iterator[bytes]:
        for path in files.spread(IMAGES_SEEN):
            try:
                yield self.load(files, path)
            except BadSample:
                continue

    def read_files(self, layout: None, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        paths, labels, contents = zip(*loaded, strict=True)
        yield batch_of(files, paths, labels, columns.from_files(contents))


def _refuse_masks(source: Source) -> None:
    if source.options.labels.label_from:
        return
    folders = {path[: path.rfind("/") + 1] for path in source.files.paths}
    masks, images = (
        sorted({found[1] for folder in folders if (found := pattern.search(folder))})
        for pattern in (_MASK_FOLDER, IMAGE_FOLDER)
    )
    if masks and any(IMAGE_FOLDER.search(f) and not _MASK_FOLDER.search(f) for f in folders):
        photos = next((name for name in images if name not in masks), images[0])
        problem = f"{photos} beside {masks[0]} looks like images and their masks, not like classes"
        ways = ([f"x={photos}", f"y:{kind}={name}"] for name in masks for kind in ("mask", "image"))
        raise ask_for_fields(source, problem, ways)
    refuse_masks_by_name(source)


def _compare_with_image_folder(source: Source, labels: list[Label]) -> None:
    """Say so if torchvision's ImageFolder would number the classes differently."""
    names = {label for label in labels if isinstance(label, str)}
    ours = sorted(names, key=natural_key)
    in_folders = any(f"{n}/" in source.files.paths[0] for n in ours)
    if in_folders and ours != sorted(names) and not source.options.labels.classes:
        source.notes.notice(
            f"The classes are numbered in natural order ({some(ours, 4)}), not as ImageFolder "
            f"does ({some(sorted(names), 4)}). To keep its numbers, as for a trained model, "
            "write its classes into a file, one a line, and give --classes FILE."
        )
