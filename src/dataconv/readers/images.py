"""The images reader: a file is an image. The converter decodes it."""

from __future__ import annotations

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
from dataconv.readers.unpaired import refuse_unpaired_images
from dataconv.storage.files import Files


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
        refuse_unpaired_images(source)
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
