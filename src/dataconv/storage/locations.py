"""A place that is a path or a URL, such as that of a bucket."""

from __future__ import annotations

import errno
import glob
import io
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from dataconv.errors import DataconvError, UsageError, import_extra, missing_extra

T = TypeVar("T")

REQUESTS_AT_ONCE = 8
_TRIES = 7
_FIRST_PAUSE_SECONDS = 0.05
_BUFFER = 1 << 20

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_WEB = ("http", "https")
_BUCKETS = ("s3", "s3a", "gs", "gcs", "az", "abfs")


class Unsupported(DataconvError, OSError):
    """The server refuses or lacks something that we need, so trying again is of no use."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}."


class RangedFile(io.RawIOBase):
    """A file whose bytes come from `read_range(start, count)`, never asked for past `size`."""

    def __init__(
        self,
        read_range: Callable[[int, int], bytes],
        size: int,
        on_close: Callable[[], object] = lambda: None,
    ) -> None:
        self._read_range, self._size, self._on_close, self._position = read_range, size, on_close, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        data = self._read_range(self._position, max(0, min(most, self._size - self._position)))
        self._position += len(data)
        return data

    def close(self) -> None:
        self._on_close()
        super().close()


@dataclass(frozen=True)
class Url:
    """A file or folder that fsspec reaches, with those methods of Path that we use.

    Every request is tried several times, and fails with an OSError that names the URL.
    """

    protocol: str
    path: str

    def __str__(self) -> str:
        return f"{self.protocol}://{self.path}"

    def __truediv__(self, name: str) -> Url:
        return Url(self.protocol, f"{self.path}/{name}".rstrip("/"))

    as_posix = __str__

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Url:
        return Url(self.protocol, self.path.rpartition("/")[0])

    def with_name(self, name: str) -> Url:
        return self.parent / name

    def resolve(self) -> Url:
        return self

    def _call(self, request: Callable[[Any, str], T]) -> T:
        system = _file_system(self.protocol, os.getpid())
        for attempt in range(_TRIES):
            try:
                system.invalidate_cache()
                return request(system, str(self))
            except Unsupported:
                raise
            except Exception as raised:  # Each file system has errors of its own.
                error = _web_error(raised) if self.protocol in _WEB else raised
                if isinstance(
                    error, FileNotFoundError | FileExistsError | IsADirectoryError | PermissionError
                ):
                    cause = str(error) if isinstance(error, PermissionError) else None
                    code = errno.EEXIST if isinstance(error, FileExistsError) else errno.ENOENT
                    raise type(error)(
                        error.errno or code, cause or os.strerror(error.errno or code), str(self)
                    ) from error
                if attempt == _TRIES - 1 or re.search("Credentials|Endpoint", type(error).__name__):
                    cause = f"{type(error).__name__}: {error}"
                    raise OSError(getattr(error, "errno", None), cause, str(self)) from error
                time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
        raise AssertionError

    def is_file(self) -> bool:
        return self.stamp() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def exists(self) -> bool:
        return self._kind() is not None

    def _kind(self) -> str | None:
        info = self._info()
        # fsspec takes a web server's page for a folder to be a file.
        is_index = info.get("mimetype") == "text/html" and info.get("url", "").endswith("/")
        return "directory" if is_index else info.get("type")

    def _info(self) -> dict[str, Any]:
        try:
            return self._call(lambda system, url: dict(system.info(url)))
        except FileNotFoundError:
            return {}

    def stamp(self) -> tuple[int, int] | None:
        if (info := self._info()).get("type") != "file":
            return None
        if info["size"] is None:
            raise self._unsupported("the server doesn't give the file's size. Download it first")
        return _stamp(info)

    def _unsupported(self, problem: str) -> Unsupported:
        return Unsupported(None, problem, str(self))

    def listing(self, depth: int | None = None) -> dict[str, tuple[int, int]]:
        """The size and stamp of each file below, by its relative path. A web page has no sizes."""

        def find(system: Any, url: str) -> dict[str, tuple[int, int]]:
            top = system._strip_protocol(url).rstrip("/") + "/"
            # A bucket lists all its levels at once. Any other `find` leaves out what fails.
            is_flat = depth is None and self.protocol in _BUCKETS
            found = system.find(url, detail=True).values() if is_flat else _walk(system, url, depth)
            return {
                info["name"].removeprefix(top): _stamp(info)
                for info in sorted(found, key=lambda info: info["name"])
                if info["type"] == "file" and info["name"].startswith(top)
                if not info["name"].endswith("/")
            }

        if self.protocol in _WEB and depth is None:
            raise self._unsupported(
                "a web server can't list all the files of a folder. Download the folder first, "
                "or give the URL of each file or of an archive"
            )
        try:
            return self._call(find)
        except FileNotFoundError:
            if self.protocol not in _WEB:
                return {}
            cause, remedy = "404 Not Found", "Check the URL"
        except PermissionError as error:
            cause, remedy = str(error.strerror), "Ask for the right to list it"
        raise self._unsupported(
            f"the server doesn't list the folder ({cause}). {remedy}. "
            "A dataset opens without a listing if you name its split, as in .../train"
        )

    def glob(self, pattern: str) -> list[Url]:
        paths = self.listing(pattern.count("/") + 1)
        return [self / path for path in paths if Path(f"/{path}").match(f"/{pattern}")]

    def read_range(self, start: int, size: int) -> bytes:
        def read(system: Any, url: str) -> bytes:
            data: bytes = system.cat_file(url, start=start, end=start + size)
            if len(data) > size:
                raise self._unsupported(
                    f"the server ignores Range requests: expected {size:,} bytes from {start:,}, "
                    f"got {len(data):,}. Download it first, or use a server that supports them"
                )
            if len(data) < size:
                raise EOFError(f"expected {size:,} bytes from {start:,}, got {len(data):,}")
            return data

        return self._call(read) if size else b""

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def open(self, mode: str = "rb", size: int | None = None) -> IO[bytes]:
        if size is None:
            if (stamp := self.stamp()) is None:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
            size = stamp[0]
        return io.BufferedReader(RangedFile(self.read_range, size), _BUFFER)

    def write_bytes(self, data: bytes, mode: str = "overwrite") -> None:
        def write(system: Any, url: str) -> None:
            try:
                system.pipe_file(url, data, mode=mode)
            except OSError as error:
                # s3fs understands the refusal only in Amazon's own words.
                if "PreconditionFailed" in str(error.__cause__):
                    raise FileExistsError from error
                raise

        self._make_room()
        self._call(write)

    def upload(self, file: Path) -> None:
        self._make_room()
        self._call(lambda system, url: system.put_file(str(file), url))

    def _make_room(self) -> None:
        # A bucket has no folders, and asking for one could create the bucket.
        if not getattr(_file_system(self.protocol, os.getpid()), "async_impl", False):
            self.parent._call(lambda system, url: system.makedirs(url, exist_ok=True))

    def remove(self, names: Sequence[str]) -> None:
        files = [self / name for name in names]
        # `rm` takes many files in one request, but as patterns: run[1] would match run1.
        if plain := [str(file) for file in files if not glob.has_magic(file.path)]:
            self._call(lambda system, url: system.rm(plain))
        for file in files:
            if glob.has_magic(file.path):
                with suppress(FileNotFoundError):
                    file._call(lambda system, url: system.rm_file(url))

    def unlink(self, missing_ok: bool = False) -> None:
        if self.is_file():
            self._call(lambda system, url: system.rm_file(url))


def _walk(system: Any, folder: str, depth: int | None) -> Iterator[dict[str, Any]]:
    top = system._strip_protocol(folder).rstrip("/") + "/"
    for info in system.ls(folder, detail=True):
        yield info
        if info["type"] == "directory" and info["name"].rstrip("/").startswith(top) and depth != 1:
            with suppress(FileNotFoundError):  # It was removed meanwhile.
                yield from _walk(system, info["name"], depth and depth - 1)


def _web_error(error: BaseException) -> BaseException:
    """The true error. fsspec reports any failure to reach a web server's file as its absence."""
    cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
    if (status := getattr(cause, "status", None)) in (401, 403):
        return PermissionError(f"{status} {HTTPStatus(status).phrase}")
    return error if status in (404, 410) else cause


@cache
def _file_system(protocol: str, process: int) -> Any:
    """One for each process, since its connections don't survive a fork."""
    fsspec = import_extra("fsspec", "s3", f"{protocol}://")
    asyn = import_module("fsspec.asyn")
    # Before fsspec 2025.5.1, a forked child keeps its parent's event loop, which no thread runs.
    if (thread := asyn.iothread[0]) and not thread.is_alive():
        asyn.reset_lock()
    try:
        return fsspec.filesystem(protocol)
    except ImportError as error:
        if protocol.startswith("s3"):
            raise missing_extra("s3fs", "s3", "s3://") from error
        raise UsageError(f"{protocol}:// needs a package that is not installed: {error}") from error
    except ValueError:
        raise UsageError(
            f"Expected a path, or a URL such as s3://..., found {protocol}://"
        ) from None


def _stamp(info: dict[str, Any]) -> tuple[int, int]:
    marks = (info.get(name) for name in ("ETag", "etag", "mtime", "created"))
    return int(info["size"] or 0), zlib.crc32(
        str(next(filter(None, marks), "")).strip('"').encode()
    )


def locate(given: str | os.PathLike[str] | Url) -> Location:
    if isinstance(given, Url):
        return given
    if match := _URL.fullmatch(text := os.fspath(given)):
        return Url(match[1], match[2].rstrip("/"))
    return Path(text).expanduser()


def write_whole(target: Location, write: Callable[[IO[bytes]], T]) -> T:
    """Write a file atomically, since the same task may be running elsewhere too."""
    if isinstance(target, Url):
        result = write(buffer := io.BytesIO())
        target.write_bytes(buffer.getvalue())
        return result
    temporary = target.with_name(f"{target.name}.{os.urandom(6).hex()}")
    try:
        with temporary.open("wb") as file:
            result = write(file)
        os.replace(temporary, target)
        return result
    finally:
        temporary.unlink(missing_ok=True)


Location: TypeAlias = Path | Url
