"""The primitives that have one body per device. They know neither autograd nor PyG.

`portable` states what each primitive does; `cpu` and `gpu` have the same functions, tuned. Signals
are `[B, N, C]` blocks, and for `product` also `[N, C]`. Indices are int32, and nothing here checks
them: `graph` has done that.
"""

from pyg_spectral.kernels.memory import empty
from pyg_spectral.kernels.portable import Addend, Rows
from pyg_spectral.kernels.selection import backend, is_on_host, set_backend

__all__ = ["Addend", "Rows", "backend", "empty", "is_on_host", "set_backend"]
