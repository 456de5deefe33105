"""Loading pickles, and the files of torch.save, without running their code and without torch.

A pickle can call any function that it can name. Here it can name only stand-ins that check
their arguments, since even NumPy's own constructors can be made to read any address.
"""

from __future__ import annotations

import io
import math
import pickle
import pickletools
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from functools import cache, lru_cache
from typing import IO, Any

import numpy as np

from dataconv.dtypes import DTYPES, Array, DType
from dataconv.errors import BadSample
from dataconv.messages import show_size
from dataconv.readers.objects.lazy_array import (
    LAZY_FROM,
    FileArray,
    Sealed,
    fill,
    require_memory,
    require_values,
    too_large,
)
from dataconv.storage import system
from dataconv.storage.archives import Member, open_member

Names = dict[str, Callable[..., Any] | str]

_CHECK_EVERY = 32 << 20
# The buffer of a file of pickles, and so how much of its start is checked.
HEAD = 1 << 14

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = "Bool Byte - - - Char Short Int Long Half Float Double BFloat16"
_SYSTEM = {
    "protocol_version": 1001,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
_USUAL_START = b"".join(pickle.dumps(part, 2) for part in (LEGACY_MAGIC, 1001, _SYSTEM))

_LENGTH_WIDTHS = {
    bytes([op]): width
    for width, ops in [(1, b"UC\x8a\x8c"), (4, b"TXB\x8b"), (8, b"\x8d\x8e\x95\x96")]
    for op in ops
}
_TEXT_WITH_CRLF = re.compile(
    rb"(?:[(dltNas.]|(?:[IFLSV]|c.*\r\n).*\r\n)*(?:p\d+\r\n|(?<=\r\n\.)\Z)"
)
_LINE_ENDS = (
    "expected a pickle's lines to end with LF, found CRLF among LF or binary values, as after "
    "writing or copying it as text. Copy it again as it is, or save it again with open(..., 'wb')"
)


class Refused(BadSample):
    """The pickle names something that only --trust admits."""


@lru_cache(maxsize=256)
def _plain_dtype(code: str | bytes, order: Any) -> DType:
    if not re.fullmatch(r"[<>|=]?[biufcOSUVMm]\d{0,9}", code := _text(code)):
        raise TypeError(f"the dtype {code:.20} is unknown")
    dtype: DType = np.dtype(code + "[ns]" * (code[-2:] in ("M8", "m8")))
    return dtype if _text(order) in "<=|" else dtype.newbyteorder(">")


class _DType:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        self.real = _plain_dtype(code, "=")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        order, inner, names, fields, size = state[1:6]
        if names:
            formats, offsets = [fields[n][0].real for n in names], [fields[n][1] for n in names]
            layout = {"formats": formats, "offsets": offsets, "itemsize": size}
            self.real = np.dtype({"names": list(map(_text, names)), **layout})  # type: ignore[call-overload]
        elif inner:
            self.real = np.dtype((inner[0].real, inner[1]))
        else:
            self.real = _plain_dtype(self.code, order)
        if self.real.hasobject and self.real.kind != "O":
            raise _refusal("a NumPy record with objects in it")


class LoadedArray(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, in_columns, data = state[-4:]
        count = math.prod(shape)
        needed = count if dtype.real.hasobject else count * dtype.real.itemsize
        if type(data) is not (list if dtype.real.hasobject else bytes) or len(data) != needed:
            raise ValueError("an array's values don't match its shape")
        super().__setstate__((1, shape, dtype.real, in_columns, data))


def _text(text: str | bytes) -> str:
    return text.decode("latin-1") if isinstance(text, bytes) else str(text)


def _from_buffer(data: object, dtype: _DType, shape: Any, order: Any, axes: Any = None) -> Array:
    if not isinstance(data, bytes | bytearray):
        raise TypeError("an array's values aren't bytes")
    values = np.frombuffer(data, dtype.real)
    if order == "K" and axes is not None:
        return values.reshape(shape).transpose(axes)
    return values.reshape(shape, order=order)


def _scalar(dtype: _DType, data: Any) -> Any:
    if dtype.real.hasobject:
        return data
    return _from_buffer(data, dtype, (), "C")[()] if dtype.real.itemsize else ""


def _bytes(data: str | bytes = b"", encoding: object = None) -> bytes:
    return data.encode("latin-1") if isinstance(data, str) else b"" + data


def _range(*bounds: int) -> range:
    require_memory(8 * len(numbers := range(*bounds)))
    return numbers


_ADMITTED: Names = {
    "_codecs.encode": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.bytes": _bytes,
    "builtins.complex": complex,
    "builtins.frozenset": lambda items=(): frozenset([*items[:]]),
    "builtins.range": _range,
    "builtins.set": lambda items=(): {*items[:]},
    "builtins.xrange": _range,
    **{f"builtins.{name}": "a factory" for name in ("dict", "list", "int", "float", "str")},
    "collections.Counter": lambda counts=(): Counter(dict(counts)),
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda factory=None: defaultdict(),
    "collections.deque": lambda items=(), most=None: [*items[:]],
    "numpy._core.multiarray._reconstruct": lambda *placeholders: LoadedArray(0),
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": _DType,
    **{f"numpy.{name}": "an array" for name in ("ndarray", "matrix", "memmap", "recarray")},
}


def _refusal(what: str) -> Refused:
    return Refused(
        f"it holds {what}, and loading that could run any code. If you trust whoever made the "
        "file, give --trust. Otherwise have it saved as plain lists, dicts, arrays or tensors"
    )


class _Restricted(pickle.Unpickler):
    further: Names

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        found = _ADMITTED.get(f"{module}.{name}") or self.further.get(f"{module}.{name}")
        if found is None:
            raise _refusal(f"{module}.{name}"[:200])
        # A fresh function each time, since a pickle can set a function's attributes.
        return found if isinstance(found, str) else lambda *arguments: found(*arguments)


def _opcodes(argument: int) -> bytes:
    """Those with an argument of so many bytes, or of one of pickletools' special sizes."""
    found = (op for op in pickletools.opcodes if (op.arg.n if op.arg else 0) == argument)
    return "".join(op.code for op in found).encode("latin-1")


@cache
def _harmless() -> re.Pattern[bytes]:
    """Matches a run of instructions with short values and memo indices below about a million."""

    def one_of(argument: int) -> bytes:
        return b"[%s]" % re.escape(_opcodes(argument).translate(None, b".r\x95pVci"))

    def short(rest: bytes) -> bytes:
        return b"(?:%s)" % b"|".join(rb"\x%02x%s.{%d}" % (n, rest, n) for n in range(32))

    line = rb"[^\n]*+(?<!\r)\n"
    choices = [
        # Lists of numbers are the longest runs, and repeating is slower than spelling out.
        b"K." * 16,
        b"G.{8}+" * 8,
        *(one_of(width) + b"." * width for width in (1, 8, 2, 4)),
        one_of(pickletools.TAKEN_FROM_ARGUMENT1) + short(b""),
        b"[TXB]" + short(rb"\0\0\0"),
        rb"\x95...\0{5}|r..[\0-\x0f]\0|p\d{1,6}\n|V[^\n]*+\n|[ci]" + line * 2,
        one_of(pickletools.UP_TO_NEWLINE) + line,
        # Without an empty choice, Python before 3.11.5 can stop within an instruction.
        b"",
    ]
    return re.compile(b"(?:%s*+(?:%s))*+" % (one_of(0), b"|".join(choices)), re.DOTALL)


def _check_head(file: io.BufferedReader[Any]) -> None:
    """Refuse sizes that can't be true, among the next pickle's instructions in the buffer.

    The unpickler fills 16 bytes for each number below a memo index and reserves what a length
    claims, with no hook for either. To check every instruction would double the time to load.
    """
    head, at, match = file.peek(1), 0, _harmless().match
    while at < len(head):
        at = match(head, at).end() + 1  # type: ignore[union-attr]
        if (op := head[at - 1 : at]) not in _LENGTH_WIDTHS:
            break
        size = int.from_bytes(head[at : (at := at + _LENGTH_WIDTHS[op])], "little")
        require_values(file, size, at)
        at += 0 if op == pickle.FRAME else size
    else:
        return
    if op == pickle.STOP or not op:
        return
    line = head[at : head.find(b"\n", at) + 1]
    if op in _opcodes(pickletools.UP_TO_NEWLINE) and line.endswith(b"\r\n"):
        raise BadSample(_LINE_ENDS)
    if (op == pickle.LONG_BINPUT and at + 4 <= len(head)) or (op == pickle.PUT and line):
        index = int(line) if op == pickle.PUT else int.from_bytes(head[at : at + 4], "little")
        # A pickle numbers its objects in turn.
        raise pickle.UnpicklingError(f"byte {at - 1:,} of it numbers an object as {index:,}")


def with_plain_line_ends(file: io.BufferedReader[Any]) -> io.BufferedReader[Any]:
    """Undo what Windows does to pickles of protocol 0 that are written or copied as text."""
    if not _TEXT_WITH_CRLF.match(file.peek(1)):
        return file
    # Unless every line ends so, a CR may be the end of a string.
    if (text := file.read()).count(b"\n") != text.count(b"\r\n"):
        raise BadSample(_LINE_ENDS)
    return io.BufferedReader(io.BytesIO(text.replace(b"\r\n", b"\n")))


def load_pickle(
    file: io.BufferedReader[Any],
    further: Names,
    trust: bool,
    fetch: Callable[[Any], Any] | None = None,
    check: bool = True,
) -> Any:
    """The next object. `further` names are admitted too; `fetch` resolves persistent ids."""
    try:
        if check:
            _check_head(file)
        if trust:
            return trusting(lambda: pickle.load(file, encoding="latin-1"))
        # Python 2's strings stay bytes, so that names in UTF-8 aren't garbled.
        unpickler = _Restricted(file, encoding="bytes")
        unpickler.further = further
        if fetch is not None:
            unpickler.persistent_load = fetch  # type: ignore[method-assign]
        return unpickler.load()
    except BadSample:
        raise
    except MemoryError:
        raise too_large("more", system.free_memory()) from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise _damage(error) from error


def trusting(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except BadSample:
        raise
    except MemoryError:
        raise too_large("more", system.free_memory()) from None
    except (EOFError, pickle.UnpicklingError) as error:
        raise _damage(error) from error
    except Exception as error:
        raise BadSample(
            f"it can't be loaded here ({type(error).__name__}: {error!s:.200}). A pickle needs the "
            "libraries that made it, such as pandas, in much the same version. Install those, or "
            "save the data again where it loads, as CSV, Parquet or arrays"
        ) from error


def _damage(error: Exception) -> BadSample:
    if isinstance(error, EOFError) or "truncated" in str(error):
        return BadSample("the pickle is cut off: it ends in the middle of an object")
    return BadSample(f"expected a pickle, found damaged or other data ({error!s:.200})")


class MemoryWatch(io.RawIOBase):
    """A file that stops being read before the objects made from it fill the memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.unchecked = self.in_object = self.in_all = 0
        self.reserve = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        require_memory(len(buffer))
        data = self.file.read(min(len(buffer), _CHECK_EVERY))
        buffer[: len(data)] = data
        self.unchecked += len(data)
        self.in_object += len(data)
        self.in_all += len(data)
        if self.unchecked >= _CHECK_EVERY:
            free, self.unchecked = system.free_memory(), 0
            self.reserve = self.reserve or min(free // 4, 1 << 30)
            if free < self.reserve:
                raise too_large(f"more than {show_size(self.in_object)}", free)
        return len(data)


class _Storage(Sealed):
    """Bytes that tensors are views of: all of `file` if `is_alone`, or else filled in later."""

    def __init__(self, dtype: DType, size: int, file: IO[bytes], is_alone: bool) -> None:
        self.dtype, self.size, self.file, self.is_alone = dtype, size, file, is_alone
        self._data: Array | None = None

    @property
    def data(self) -> Array:
        if self._data is None:
            if self.is_alone:
                self.file.seek(0)
            require_values(self.file, self.size)
            self._data = np.zeros(self.size, np.uint8)
            if self.is_alone:
                fill(self.file, self._data)
        return self._data


def _tensor(storage: _Storage, first: int, shape: Any, steps: Any, dtype: DType) -> Any:
    shape, size = tuple(map(int, shape)), dtype.itemsize
    in_order = all(n == 1 or steps[i] == math.prod(shape[i + 1 :]) for i, n in enumerate(shape))
    if storage.is_alone and in_order and math.prod(shape) * size >= LAZY_FROM and first >= 0:
        return FileArray(storage.file, first * size, dtype, shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    # NumPy checks that the view stays within the bytes.
    return np.ndarray(shape, dtype, storage.data, first * size, [step * size for step in steps])


def _typed_tensor(storage: _Storage, first: int, shape: Any, steps: Any, *rest: Any) -> Any:
    if len(rest) > 2 and rest[2]:
        raise TypeError("the tensor is a negated or conjugated view")
    return _tensor(storage, first, shape, steps, storage.dtype)


def _nested_storage(data: bytes) -> Any:
    file = io.BufferedReader(io.BytesIO(data), HEAD)
    # Each pickled tensor begins with these three pickles.
    if data.startswith(_USUAL_START):
        file.seek(len(_USUAL_START))
        return _load_storages(file)
    if load_pickle(file, {}, False) != LEGACY_MAGIC:
        raise TypeError("a tensor's bytes are no torch file")
    return load_legacy(file)


TENSORS: Names = {
    **{f"torch.{kind}Storage": name for kind, name in zip(_STORAGES.split(), DTYPES, strict=True)},
    **{f"torch.{name}": name for name in DTYPES},
    "torch.Size": lambda lengths: (*lengths[:],),
    "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
    "torch._utils._rebuild_tensor": _typed_tensor,
    "torch._utils._rebuild_tensor_v2": _typed_tensor,
    "torch._utils._rebuild_tensor_v3": lambda *a: _tensor(a[0], a[1], a[2], a[3], DTYPES[a[6]]),
    "torch.storage.UntypedStorage": "uint8",
    "torch.storage._load_from_bytes": _nested_storage,
}


def _fetcher(
    storages: dict[str, _Storage], open: Callable[[str], IO[bytes]], is_alone: bool
) -> Callable[[Any], _Storage]:
    def fetch(entry: Any) -> _Storage:
        _, kind, key, _, count, *view = entry
        if any(view):
            raise TypeError("it has a view of a storage")
        if (key := _text(key)) not in storages:
            size = int(count) * DTYPES[kind].itemsize
            storages[key] = _Storage(DTYPES[kind], size, open(key), is_alone)
        return storages[key]

    return fetch


def load_zipped(file: IO[bytes], members: dict[str, Member], top: str) -> Any:
    order = members.get(f"{top}byteorder")
    if order and open_member(file, order).read(16) != b"little":
        raise BadSample(
            "it was saved on a big-endian machine. Load it with torch, and save it again"
        )
    fetch = _fetcher({}, lambda key: open_member(file, members[f"{top}data/{key}"]), True)
    structure = io.BufferedReader(MemoryWatch(open_member(file, members[f"{top}data.pkl"])), HEAD)
    return load_pickle(structure, TENSORS, False, fetch)


def load_legacy(file: io.BufferedReader[Any]) -> Any:
    """Load a .pt file of the format before zip, from just after its magic number."""
    for _ in range(2):
        load_pickle(file, {}, False)
    return _load_storages(file)


def _load_storages(file: io.BufferedReader[Any]) -> Any:
    storages: dict[str, _Storage] = {}
    loaded = load_pickle(file, TENSORS, False, _fetcher(storages, lambda key: file, False))
    keys = load_pickle(file, {}, False)
    if not isinstance(keys, list) or sorted(map(_text, keys)) != sorted(storages):
        raise BadSample("the torch file is damaged: its list of storages is wrong")
    for key in keys:
        file.read(8)
        fill(file, storages[_text(key)].data)
    return loaded
