"""A dense layer's product, for dense or sparse features."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._modes import for_product, is_eager, needs_grad, working_dtype
from pyg_spectral.graph import formats, recipes
from pyg_spectral.graph.cache import cache_of
from pyg_spectral.ops.dense import matmul
from pyg_spectral.ops.lookup import prepare
from pyg_spectral.ops.product import multiply


def linear(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Return `x @ weight.T` for each `[out, in]` weight, side by side."""
    weight = weights[0] if len(weights) == 1 else torch.cat(list(weights))
    if x.layout == torch.strided:
        return matmul(x, weight.t())
    return _sparse_product(x, weight.t().contiguous(), weights[0])


def spreads_first(x: Tensor, weight: Tensor, on_tie: bool = False) -> bool:
    """Tell whether `A @ x @ weight.T` is cheaper from the left."""
    # Spreading an input that needs no gradient also saves the backward pass its hops.
    passes = 2 if needs_grad(weight) and not needs_grad(x) else 1
    return x.layout == torch.strided and weight.size(1) < passes * weight.size(0) + on_tie


def unshared(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x` for `linear` to keep for the backward pass, even if the caller then edits it."""
    return x.clone() if x.layout == torch.strided and needs_grad(weight) else x


def add_bias(out: Tensor, bias: OptTensor) -> Tensor:
    """Add a bias to a tensor that nothing else holds; in place, where that saves a large one."""
    if bias is None:
        return out
    is_in_place = out.numel() >= 1 << 18 and out.dtype == bias.dtype and is_eager()
    return out.add_(bias) if is_in_place else out + bias


@torch.compiler.disable
def _sparse_product(x: Tensor, table: Tensor, owner: Tensor) -> Tensor:
    """Sparse features are a graph from channels to nodes, which is sorted once for each `owner`."""
    edges, values = formats.read_edges(x, None)  # Apart, since dropout changes only the values.
    graph = prepare(cache_of(owner), table, edges, values, (x.size(1), x.size(0)))
    matrix = graph.matrix(recipes.adjacency(), working_dtype(table))
    return multiply(matrix, for_product(table)).to(table.dtype)
