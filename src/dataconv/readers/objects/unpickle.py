"""Loading pickles without running their code.

A pickle can call any function that it can name. Here it can name only stand-ins that check
their arguments, since even NumPy's own constructors can be made to read any address.
"""

from __future__ import annotations

import io
import math
import pickle
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import IO, Any

import numpy as np

from dataconv.dtypes import Array, DType
from dataconv.errors import BadSample
from dataconv.messages import show_size
from dataconv.readers.objects.lazy_array import require_memory, too_large
from dataconv.storage import system

Names = dict[str, Callable[..., Any] | str]

_CHECK_EVERY = 32 << 20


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
    return text.decode("latin-1") if isinstance(text, bytes) else text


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


def load_pickle(
    file: IO[bytes], further: Names, trust: bool, fetch: Callable[[Any], Any] | None = None
) -> Any:
    """The next object. `further` names are admitted too; `fetch` resolves persistent ids."""
    if trust:
        return trusting(lambda: pickle.load(file, encoding="latin-1"))
    # Python 2's strings stay bytes, so that names in UTF-8 aren't garbled.
    unpickler = _Restricted(file, encoding="bytes")
    unpickler.further = further
    if fetch is not None:
        unpickler.persistent_load = fetch  # type: ignore[method-assign]
    try:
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
        self.unchecked = self.in_object = 0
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
        if self.unchecked >= _CHECK_EVERY:
            free, self.unchecked = system.free_memory(), 0
            self.reserve = self.reserve or min(free // 4, 1 << 30)
            if free < self.reserve:
                raise too_large(f"more than {show_size(self.in_object)}", free)
        return len(data)
