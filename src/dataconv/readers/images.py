"""The images reader: a file is an image. The converter decodes it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dataconv import columns
from dataconv.codecs.image import IMAGE_ENDINGS, image_format
from dataconv.errors import BadSample, DataconvError
from dataconv.messages import some
from dataconv.natural_order import natural_key
from dataconv.options import Options
from dataconv.readers.base import Found, Source
from dataconv.readers.delimited.cells import Label
from dataconv.readers.image_store import IMAGES_SEEN, choose_store
from dataconv.readers.per_file import Loaded, PerFileReader, batch_of
from dataconv.storage.files import Files

_MASK_FOLDER = re.compile(
    r"(?:^|/)([^/]*(?:masks?|segmentations?|annotations?|trimaps?|labels|ground.?truth)|gt)/", re.I
)
_IMAGE_FOLDER = re.compile(r"(?:^|/)([^/]*(?:images?|imgs?|photos|frames|inputs?))/", re.I)


class ImageReader(PerFileReader):
    suffixes = tuple(f".{name}" for name in IMAGE_ENDINGS)

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        claimed = super().claim(files, options)
        # Downloads get endings such as .php. Among images, a few strangers are worth a look.
        if claimed and 0 < len(others := files.without(claimed)) <= max(32, len(claimed) // 10):
            extra = [path for path in others.paths if image_format(others.head(path, 32))]
            claimed = files.where({*claimed.paths, *extra}.__contains__) if extra else claimed
        return claimed

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return image_format(head) is not None

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        _refuse_masks(source)
        self.store = choose_store(self._some_files(source.files), self.options, source.notes)

    def _some_files(self, files: Files) -> Iterator[bytes]:
        for path in files.spread(IMAGES_SEEN):
            try:
                yield self.load(files, path)
            except BadSample:
                continue

    def review_labels(self, source: Source, labels: list[Label]) -> None:
        names = {label for label in labels if isinstance(label, str)}
        ours = sorted(names, key=natural_key)
        in_folders = any(f"{n}/" in source.files.paths[0] for n in ours)
        if in_folders and ours != sorted(names) and not source.options.classes:
            source.notes.notice(
                f"The classes are numbered in natural order ({some(ours, 4)}), not as ImageFolder "
                f"does ({some(sorted(names), 4)}). To keep its numbers, as for a trained model, "
                "write its classes into a file, one a line, and give --classes FILE."
            )

    def read_files(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        paths, labels, contents = zip(*loaded, strict=True)
        yield batch_of(files, paths, labels, columns.from_files(contents))


def _refuse_masks(source: Source) -> None:
    if source.options.label_from:
        return
    folders = {path[: path.rfind("/") + 1] for path in source.files.paths}
    masks, images = (
        sorted({found[1] for folder in folders if (found := pattern.search(folder))})
        for pattern in (_MASK_FOLDER, _IMAGE_FOLDER)
    )
    if masks and any(_IMAGE_FOLDER.search(f) and not _MASK_FOLDER.search(f) for f in folders):
        raise DataconvError(
            f"{source.name}: {images[0]} beside {masks[0]} looks like images and their masks, "
            f"not like two classes. Convert one of them with --include {images[0]}, pair them in "
            "a Dataset and convert that, or give --label-from folder if they are classes."
        )
