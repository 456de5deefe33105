"""`check_reader`: what every reader has to do, as one function for a plugin's tests."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from dataconv import columns
from dataconv.converter.run import Report, convert
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import KEY
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import dataset_folders
from dataconv.readers.discover import PathLike
from dataconv.storage.files import is_litter

_GARBAGE = bytes(range(256)) * 4


def check_reader(reader: Any, examples: PathLike, **options: Any) -> None:
    """Check a reader on a folder of a few good files, which is left as it is.

    Example:
        def test_my_reader():
            dataconv.check_reader(MyReader, "tests/examples")

    Args:
        reader: a FileReader or a LargeFileReader, or the name of one that is installed.
        examples: the folder.
        options: any further keywords that `convert` needs for it, such as `label`.

    Raises:
        AssertionError: with the rule that the reader breaks.
    """
    if not Path(examples).is_dir():
        raise UsageError(f"check_reader: expected a folder of examples, found none at {examples}.")
    with tempfile.TemporaryDirectory(prefix="dataconv-", ignore_cleanup_errors=True) as folder:
        trial = _Trial(Path(folder), {"reader": reader, "workers": 1} | options)
        source = Path(shutil.copytree(examples, trial.folder / "source"))
        report = trial.convert(source)
        keys = _keys(report)
        _require(
            all(len(set(own)) == len(own) for own in keys.values()), "give each sample its own key"
        )
        _require_account(source, report, keys)
        same = {
            "each time": trial.convert(source),
            "in two workers": trial.convert(source, workers=2),
        }
        if not options.keys() & {"label_file", "classes"} and reader not in (
            "dataconv",
            "webdataset",
        ):
            same["from a zip"] = trial.convert(shutil.make_archive(f"{source}", "zip", source))
        for how, other in same.items():
            _require(_checksums(other) == _checksums(report), f"give the same samples {how}")
        for to in ("memmap", "webdataset"):
            _require(_keys(trial.convert(source, to=to)) == keys, f"give the same samples as {to}")
        trial.damage(source, report)


class _Trial:
    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        self.folder, self._options, self._count = folder, options, 0

    def convert(self, source: PathLike, **further: Any) -> Report:
        self._count += 1
        return convert(source, self.folder / f"out-{self._count}", **(self._options | further))

    def damage(self, source: Path, whole: Report) -> None:
        """A damaged file is refused by name. Only a cut one may give the samples that are left."""
        path = max(_files_in(source), key=lambda own: own.stat().st_size)
        data = path.read_bytes()
        for what, content in ("empty", b""), ("cut", data[: len(data) // 2]), ("foreign", _GARBAGE):
            path.write_bytes(content)
            try:
                report = self.convert(source)
            except DataconvError as error:
                _require(
                    path.name in str(error), f"name the {what} file {path.name}, not say: {error}"
                )
                continue
            except Exception as error:
                raise AssertionError(f"A reader must raise BadSample for a {what} file.") from error
            is_named = any(path.name in notice for notice in report.notices)
            _require(is_named or what == "cut", f"refuse the {what} file {path.name}")
            _require(report.count <= whole.count, f"make up no samples for a {what} file")


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise AssertionError(f"A reader must {rule}.")


def _files_in(source: Path) -> list[Path]:
    return sorted(own for own in source.rglob("*") if own.is_file() and not is_litter(own.name))


def _keys(report: Report) -> dict[str, list[str]]:
    datasets = {split: OpenDataset(path) for split, path in dataset_folders(report.path).items()}
    return {s: columns.strings_of(own.read([KEY], 0, len(own))[KEY]) for s, own in datasets.items()}


def _checksums(report: Report) -> dict[str, list[str]]:
    return {split: [file.checksum for file in own.files] for split, own in report.manifests.items()}


def _require_account(source: Path, report: Report, keys: dict[str, list[str]]) -> None:
    """Where keys are paths, every file has given a sample or is named."""
    paths = [path.relative_to(source).as_posix() for path in _files_in(source)]
    read = {name for own in keys.values() for key in own for name in (key, key.partition(":")[0])}
    said = " ".join([*report.guesses, *(n for entry in report.left_out for n in entry.names)])
    for path in paths if read.intersection(paths) else ():
        _require(path in read or path in said, f"read {path}, or say that it is left out")
