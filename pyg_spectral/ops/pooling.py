"""The maximum over the members of each cluster, with its gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.ops.layout import on_blocks
from pyg_spectral.ops.primitive import Primitive
from pyg_spectral.ops.traced import Matrix


def cluster_max(membership: Matrix, x: Tensor) -> Tensor:
    """Pool `[..., N, C]` over a matrix whose edge i joins node i to its cluster.

    The gradient goes to the first node that has the maximum.
    """

    def pool(signal: Tensor) -> Tensor:
        if signal.dim() == 2:
            return _Max.apply(membership, signal.unsqueeze(0))[0].squeeze(0)
        return _Max.apply(membership, signal)[0]

    return on_blocks(pool, x)


class _Max(Primitive):
    schema = "cluster_max(Tensor x) -> (Tensor, Tensor)"

    @staticmethod
    def run(membership: SparseMatrix, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = membership.pattern.rows(1)
        if not membership.remember("is_full", lambda: bool(rows.offsets.diff().all())):
            raise ValueError(f"Cluster {int(rows.offsets.diff().argmin())} has no node")
        return kernels.backend(x).row_max(rows.offsets, rows.columns, x)

    @staticmethod
    def empty(membership: Matrix, x: Tensor) -> tuple[Tensor, Tensor]:
        shape = x.size(0), membership.num_rows, x.size(2)
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)

    @staticmethod
    def keep(needs: Sequence[bool], out: Any, *args: Any) -> tuple[Any, ...]:
        return (out[1],)

    @staticmethod
    def backward(membership: Matrix, needs: Sequence[bool], kept: Any, *grads: Tensor) -> Any:
        return (_Route.apply(membership, kept[0], grads[0]),)


class _Route(Primitive):
    schema = "route_to_winners(Tensor winner, Tensor x) -> Tensor"

    @staticmethod
    def run(membership: SparseMatrix, winner: Tensor, x: Tensor) -> Tensor:
        return kernels.backend(x).route_to_winners(membership.pattern.edge_index[1], winner, x)

    @staticmethod
    def empty(membership: Matrix, winner: Tensor, x: Tensor) -> Tensor:
        return x.new_empty(x.size(0), membership.num_entries, x.size(2))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return (args[0],)

    @staticmethod
    def backward(membership: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        return None, grad.gather(1, kept[0].long())
