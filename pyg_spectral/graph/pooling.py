"""The maximum over the members of each cluster, with its gradient."""

from typing import Any

from torch import Tensor
from torch.autograd import Function

from pyg_spectral import kernels
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.pattern import Pattern


def cluster_sizes(membership: Pattern) -> Tensor:
    sizes = membership.rows(1).offsets.diff()
    if not sizes.all():
        raise ValueError(f"Cluster {int(sizes.argmin())} has no node")
    return sizes


def cluster_max(membership: Pattern, x: Tensor) -> Tensor:
    """Pool `[..., N, C]` over a pattern whose edge i joins node i to its cluster.

    The gradient goes to the first node that has the maximum.
    """
    cluster_sizes(membership)
    return on_blocks(lambda blocks: _Max.apply(blocks, membership), x)


class _Max(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, membership: Pattern) -> Tensor:
        offsets, columns, _ = membership.rows(1)
        best, winner = kernels.backend(x).row_max(offsets, columns, x)
        ctx.save_for_backward(membership.edge_index[1], winner)
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Route.apply(grad, *ctx.saved_tensors), None


class _Route(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cluster: Tensor, winner: Tensor) -> Tensor:
        ctx.save_for_backward(winner)
        return kernels.backend(x).route_to_winners(cluster, winner, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.gather(1, ctx.saved_tensors[0].long()), None, None
