from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.graph import Matrix, Operator
from pyg_spectral.graph.modes import widened, working_dtype
from pyg_spectral.graph.normalization import (
    check_normalization,
    laplacian_entries,
    loops_last,
    rescaled_entries,
    weights_or_ones,
)
from pyg_spectral.nn.base import KernelMessagePassing


class LaplacianConv(KernelMessagePassing):
    """Passes messages weighted by the rescaled Laplacian, on the kernels or through `propagate`."""

    def __init__(self, normalization: str | None, loop_weight: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_normalization(normalization)
        self.normalization, self._loop_weight = normalization, loop_weight

    def _check_one_signal(self, x: object) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(
                f"'x' must be one tensor (got {type(x).__name__}): a bipartite relation has no "
                "Laplacian. Use LightGCNConv there, or join both sides into one graph"
            )

    def _operator(self, x: Tensor, graph: Any, weight: OptTensor) -> Operator:
        return self._prepare(x, graph, weight, (x.size(-2), x.size(-2)))

    def _oriented(self, matrix: Matrix) -> Matrix:
        return matrix if self.flow == "source_to_target" else matrix.t()

    def _propagated_terms(
        self,
        x: Tensor,
        graph: Adj,
        weight: OptTensor,
        K: int,
        lambda_max: OptTensor,
        batch: OptTensor,
    ) -> list[Tensor]:
        """Return the K Chebyshev terms, with PyG's messages in PyG's order."""
        num_nodes = x.size(self.node_dim)
        edges, weight = self._edges(graph, weight, (num_nodes, num_nodes))
        weight = weights_or_ones(edges, weight, working_dtype(x))
        entries, diagonal = laplacian_entries(
            edges, weight, num_nodes, self.normalization, float(self._loop_weight)
        )
        entries, diagonal = rescaled_entries(edges, entries, diagonal, lambda_max, batch)
        edges, norm = loops_last(edges, entries, diagonal)
        terms = [widened(x)]
        for k in range(1, K):
            # propagate_type: (x: Tensor, norm: Tensor)
            moved = self.propagate(edges, x=terms[-1], norm=norm)
            terms.append(moved if k == 1 else 2 * moved - terms[-2])
        return terms

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return self._weigh(x_j, norm)

    def explain_message(self, inputs: Tensor, dim_size: Optional[int]) -> Tensor:  # noqa: UP045
        # PyG notices dropped self-loops by the message count, which misleads it when every node
        # has one.
        if self._edge_mask is None or self._loop_mask is None or dim_size is None:
            return super().explain_message(inputs, dim_size)
        mask = self._edge_mask[self._loop_mask]
        mask = mask.sigmoid() if self._apply_sigmoid else mask
        return self._weigh(inputs, torch.cat([mask, mask.new_ones(dim_size)]))
