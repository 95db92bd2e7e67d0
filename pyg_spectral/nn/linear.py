"""Running a `Linear` layer's weight through our own products."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.parameter import UninitializedParameter
from torch_geometric.nn import Linear

from pyg_spectral._checks import check_channels
from pyg_spectral._compat import has_hooks
from pyg_spectral.ops.dense import matmul


def plain_weights(lins: Iterable[Linear], x: Tensor) -> list[Tensor] | None:
    """Return the weights of some layers for the input `x`, which sizes lazy ones.

    The result is None where a layer has to be called, as after pruning or with a hook.
    """
    weights = []
    for lin in lins:
        if type(lin) not in (Linear, torch.nn.Linear):
            return None
        weight = lin.weight
        if isinstance(weight, UninitializedParameter):
            lin.initialize_parameters(lin, (x,))
        if has_hooks(lin):
            return None
        weights.append(weight)
    check_channels(x, weights[0].size(1))
    return weights


def apply_linear(lin: Linear, x: Tensor) -> Tensor:
    weights = plain_weights([lin], x)
    if weights is None:
        return lin(x)
    out = matmul(x, weights[0].t())
    return out if lin.bias is None else out + lin.bias.to(out.dtype)
