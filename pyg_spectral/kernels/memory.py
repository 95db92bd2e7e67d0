"""The memory that the kernels read and write."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LARGE = 4 << 20  # bytes from which NumPy asks Linux for huge pages
_LINE = 64
NUMPY_DTYPES = {
    torch.float32: "f4",
    torch.float64: "f8",
    torch.int32: "i4",
    torch.int64: "i8",
    torch.bfloat16: "u2",
}


def empty(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return an uninitialised tensor.

    A large one comes from NumPy, for two reasons. Faulting in torch's 4 KiB pages takes longer than
    the product that fills them. And torch's aligned blocks do not fit the holes that equal ones
    left, so a training loop's heap would grow by several tensors.
    """
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE or not like.is_cpu or dtype not in NUMPY_DTYPES:
        return like.new_empty(shape, dtype=dtype)
    block = np.empty(size + _LINE, np.uint8)
    start = -block.ctypes.data % _LINE
    numbers = block[start : start + size].view(NUMPY_DTYPES[dtype]).reshape(shape)
    return torch.from_numpy(numbers).view(dtype)


def materialised(tensor: Tensor) -> Tensor:
    """Put a tensor's values in its memory: autograd's zeros have none, and negation can be lazy."""
    return tensor.clone() if tensor.data_ptr() == 0 or tensor.is_neg() else tensor


def with_adjacent_channels(signal: Tensor) -> Tensor:
    signal = materialised(signal)
    return signal if signal.stride(-1) == 1 or signal.size(-1) == 1 else signal.contiguous()
