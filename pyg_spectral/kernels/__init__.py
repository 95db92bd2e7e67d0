"""The primitives that have one body per device. They know neither autograd nor PyG.

`portable` states what each primitive does; `cpu` has the same functions, tuned. Signals are
`[B, N, C]` blocks and indices are int32. Nothing here checks an index: `graph` has done that.
"""

from types import ModuleType

import torch
from torch import Tensor

from pyg_spectral.kernels import cpu, portable
from pyg_spectral.kernels.memory import empty
from pyg_spectral.kernels.portable import Addend

__all__ = ["Addend", "backend", "empty"]

_TUNED_DTYPES = (torch.float32, torch.float64, torch.int32, torch.int64)


def backend(tensor: Tensor) -> ModuleType:
    """Return the primitives that serve this tensor's device and dtype."""
    return cpu if tensor.is_cpu and tensor.dtype in _TUNED_DTYPES else portable
