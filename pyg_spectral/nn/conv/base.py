from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral._compat import explainer_mask
from pyg_spectral._modes import at_least_float32, working_dtype
from pyg_spectral.graph.normalization import (
    AS_GIVEN,
    chebyshev_entries,
    check_normalization,
    laplacian_entries,
    loops_last,
    weights_or_ones,
)
from pyg_spectral.nn.base import KernelMessagePassing
from pyg_spectral.ops.recurrence import recur, rule, step_by


class LaplacianConv(KernelMessagePassing):
    """Passes messages weighted by the rescaled Laplacian, on the kernels or through `propagate`."""

    def __init__(self, normalization: str | None, loop_weight: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_normalization(normalization, AS_GIVEN)
        self.normalization, self._loop_weight = normalization, loop_weight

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
        entries, diagonal = chebyshev_entries(
            edges, entries, diagonal, self.normalization, lambda_max, batch
        )
        edges, norm = loops_last(edges, entries, diagonal)
        x = at_least_float32(x)
        if not torch.jit.is_scripting():
            return self._recur(x, edges, norm, K)
        terms = [x]  # TorchScript cannot pass a function to `recur`, so it follows the rule here.
        for k in range(1, K):
            a, b = rule(k, False)
            # propagate_type: (x: Tensor, norm: Tensor)
            moved = a * self.propagate(edges, x=terms[-1], norm=norm)
            terms.append(moved + b * terms[-2] if k > 1 else moved)
        return terms

    def _recur(self, x: Tensor, edges: Tensor, norm: Tensor, K: int) -> list[Tensor]:
        step = step_by(lambda signal: self.propagate(edges, x=signal, norm=norm))
        return list(recur([step] * (K - 1), x))

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return self._weigh(x_j, norm)

    def explain_message(self, inputs: Tensor, dim_size: Optional[int]) -> Tensor:  # noqa: UP045
        # PyG notices dropped self-loops by the message count, which misleads it when every node
        # has one.
        mask = explainer_mask(self)
        if mask is None or dim_size is None:
            return super().explain_message(inputs, dim_size)
        return self._weigh(inputs, torch.cat([mask, mask.new_ones(dim_size)]))
