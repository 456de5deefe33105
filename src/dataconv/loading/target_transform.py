"""Applying a `target_transform`, which may have been written for ImageFolder's plain ints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from dataconv.loading.user_code import call_each


def _of_plain(method: str) -> Any:
    return lambda label, *given: getattr(label.as_subclass(torch.Tensor), method)(*given)


class _Label(torch.Tensor):
    """A tensor that a set or a dict of ints finds. A plain one is hashed by its identity."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __hash__(self) -> int:
        return hash(self.item())

    # In all else it is the plain tensor, also where torch treats a subclass differently.
    __repr__, __format__ = _of_plain("__repr__"), _of_plain("__format__")
    __deepcopy__, __reduce_ex__ = _of_plain("__deepcopy__"), _of_plain("__reduce_ex__")


def relabelled(transform: Callable[[Any], Any], labels: list[Any], name: str) -> list[Any]:
    if labels and isinstance(labels[0], torch.Tensor) and not labels[0].ndim:
        labels = [label.as_subclass(_Label) for label in labels]
    results = call_each(transform, labels, f"The transform of {name}")
    return [own.as_subclass(torch.Tensor) if type(own) is _Label else own for own in results]
