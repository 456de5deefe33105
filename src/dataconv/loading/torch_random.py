"""Between torch's random numbers and NumPy's, in both directions."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dataconv.dtypes import Array

# Those with which torchvision's transforms draw.
_DRAWING = frozenset(
    [
        *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.multinomial),
        *(torch._sample_dirichlet, torch.Tensor.uniform_, torch.Tensor.normal_),
    ]
)


class TorchDraws:
    """Draws for one image as torchvision does, so that a seed gives the same crop in both.

    A subclass may rely on that, to cut a mask like its image. For a batch it would be too slow.
    """

    def random(self, size: int, /) -> Array:
        return torch.rand(size, device="cpu").numpy()

    def uniform(self, low: float, high: float, size: int, /) -> Array:
        return torch.empty(size, device="cpu").uniform_(low, high).double().numpy()

    def integers(self, low: Any, high: Array, /) -> Array:
        drawn = [int(torch.randint(low, own, (1,), device="cpu")) for own in high.flat]
        return np.array(drawn, np.int64).reshape(high.shape)


class OwnGenerator(TorchFunctionMode):
    """Within it, this thread's draws come from a generator of its own.

    Seeding torch itself would not do, as the training loop draws from that at the same time.
    """

    # True in the Loader's workers, where no other thread draws.
    is_needless = False

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    @classmethod
    def seeded_by(cls, random: np.random.Generator) -> OwnGenerator | None:
        """Where it is needless, torch itself is seeded, which gives the same numbers sooner."""
        seed = int(random.integers(2**62))
        if not cls.is_needless:
            return cls(seed)
        torch.default_generator.manual_seed(seed)
        return None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.randn_like and args[0].is_cpu:
            func, args, kwargs = torch.Tensor.normal_, [torch.empty_like(*args, **kwargs or {})], {}
        if func in _DRAWING and all(getattr(argument, "is_cpu", True) for argument in args):
            kwargs = {"generator": self._generator, **(kwargs or {})}
        return func(*args, **kwargs or {})
