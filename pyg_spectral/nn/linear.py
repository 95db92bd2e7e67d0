"""Dense layers on our own products."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn.parameter import UninitializedParameter
from torch_geometric.typing import OptTensor

from pyg_spectral._checks import check_channels
from pyg_spectral._compat import must_be_called
from pyg_spectral.ops.dense import SMALL
from pyg_spectral.ops.linear import add_bias, linear


class TorchLinear(torch.nn.Linear):
    """What `accelerate` makes of torch's `Linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return affine(input, self.weight, self.bias)


class PyGLinear(pyg.Linear):
    """What `accelerate` makes of PyG's `Linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight, self.bias)


TorchLinear.__name__ = PyGLinear.__name__ = "Linear"  # so that a model prints as before
_PLAIN = pyg.Linear, torch.nn.Linear, PyGLinear, TorchLinear


def _gains_from_our_product(x: Tensor, weight: Tensor) -> bool:
    if type(x) is not Tensor or x.is_nested:
        return False
    if x.layout == torch.strided:
        is_large = torch.compiler.is_compiling() or x.numel() * weight.size(0) >= SMALL
        gains = is_large and x.dim() >= 2 and x.dtype == torch.float32
    else:  # torch gives a sparse input a dense gradient, and ours would not.
        is_matrix = x.layout in (torch.sparse_coo, torch.sparse_csr) and x.dim() == 2
        gains = is_matrix and not x.requires_grad
    return (
        gains
        and x.is_cpu
        and weight.dim() == 2
        and x.dtype == weight.dtype
        and type(weight) in (Tensor, torch.nn.Parameter)
        and weight.layout == torch.strided
        and not torch.is_autocast_enabled("cpu")
    )


def affine(x: Tensor, weight: Tensor, bias: OptTensor) -> Tensor:
    """`F.linear`, by our products for large or sparse inputs on the CPU."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a plain test)
        if _gains_from_our_product(x, weight):
            return add_bias(linear(x, [weight]), bias)
    return F.linear(x, weight, bias)


def plain_weights(lins: Iterable[Any], x: Tensor) -> list[Tensor] | None:
    """Return the weights of some layers for the input `x`, which sizes lazy ones.

    The result is None where a layer has to be called, as after pruning or with a hook.
    """
    weights = []
    for lin in lins:
        if type(lin) not in _PLAIN:
            return None
        weight = lin.weight
        if isinstance(weight, UninitializedParameter):
            lin.initialize_parameters(lin, (x,))
        if must_be_called(lin):
            return None
        weights.append(weight)
    check_channels(x, weights[0].size(1))
    return weights


def apply_linear(lin: Any, x: Tensor) -> Tensor:
    weights = plain_weights([lin], x)
    return lin(x) if weights is None else affine(x, weights[0], lin.bias)
