"""Running a `Linear` layer's weight through our own products."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_spectral.graph.checks import check_channels
from pyg_spectral.graph.modes import kernels_are_usable
from pyg_spectral.spectral.dense import matmul


def has_hooks(module: torch.nn.Module) -> bool:
    """Tell whether calling a module does more than its `forward`, lazy initialisation aside."""
    return len(module._forward_pre_hooks) > hasattr(module, "_hook") or bool(
        module._forward_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def is_plain(lin: torch.nn.Module) -> bool:
    """Tell whether reading a layer's weight is as good as calling it; after pruning it is not."""
    return type(lin) in (Linear, torch.nn.Linear) and not has_hooks(lin)


def weight_of(lin: Linear, x: Tensor) -> Tensor:
    """Return a plain layer's weight for the input `x`, which sizes a lazy one."""
    if hasattr(lin, "_hook"):
        lin(x.new_empty(0, x.size(-1)))
    check_channels(x, lin.weight.size(1))
    return lin.weight


def apply_linear(lin: Linear, x: Tensor) -> Tensor:
    if not (kernels_are_usable() and is_plain(lin)):
        return lin(x)
    out = matmul(x, weight_of(lin, x).t())
    return out if lin.bias is None else out + lin.bias.to(out.dtype)
