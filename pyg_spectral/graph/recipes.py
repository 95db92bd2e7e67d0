"""The matrices that a graph gives, each named by a few constants."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.graph.checks import count_graphs
from pyg_spectral.graph.modes import is_eager
from pyg_spectral.graph.normalization import (
    adjacency_entries,
    degree,
    laplacian_entries,
    rescaled_entries,
)

_Matrix = TypeVar("_Matrix")
Size = tuple[int, int]


class Recipe(NamedTuple):
    """How to compute a value for each edge, and then perhaps one for each place on the diagonal."""

    name: str
    side: int  # The rows are the targets, or the sources for 0.
    options: tuple[Any, ...] = ()

    def entries(self, edges: Tensor, weight: Tensor, size: Size, *inputs: OptTensor) -> Tensor:
        return _ENTRIES[self.name](edges, weight, size, *self.options, *inputs)


def adjacency_recipe(normalize: bool, bipartite: bool, side: int, loops: bool) -> Recipe:
    return Recipe("adjacency", side, (bool(normalize), bool(bipartite), side, loops))


class Matrices(Generic[_Matrix]):
    """What a prepared graph and a traced one both offer."""

    def derive(self, recipe: Recipe, dtype: torch.dtype, *inputs: OptTensor) -> _Matrix:
        raise NotImplementedError

    def adjacency(self, dtype: torch.dtype, side: int = 1) -> _Matrix:
        """Return the matrix that sums messages at the targets, or at the sources for `side` 0."""
        return self.derive(adjacency_recipe(False, False, side, True), dtype)

    def averaging(self, dtype: torch.dtype) -> _Matrix:
        """Return the matrix that averages messages at the targets."""
        return self.derive(Recipe("averaging", 1), dtype)

    def laplacian(self, dtype: torch.dtype, normalization: str | None) -> _Matrix:
        """Return the matrix that passes messages weighted by L."""
        return self.derive(Recipe("laplacian", 1, (normalization,)), dtype)

    def shifted_laplacian(self, dtype: torch.dtype, add_self_loops: bool) -> _Matrix:
        """Return the matrix that passes messages weighted by the normalised `L - I`."""
        return self.derive(Recipe("shifted", 1, (add_self_loops,)), dtype)

    def rescaled_laplacian(
        self,
        dtype: torch.dtype,
        normalization: str | None,
        lambda_max: OptTensor = None,
        batch: OptTensor = None,
    ) -> _Matrix:
        """Return the matrix that passes messages weighted by `2 L / lambda_max - I`."""
        return self.derive(Recipe("rescaled", 1, (normalization,)), dtype, lambda_max, batch)


def _averaging(edges: Tensor, weight: Tensor, size: Size) -> Tensor:
    return weight / degree(edges[1], weight, size[1]).index_select(0, edges[1])


def _laplacian(edges: Tensor, weight: Tensor, size: Size, normalization: str | None) -> Tensor:
    return torch.cat(laplacian_entries(edges, weight, size[0], normalization))


def _shifted(edges: Tensor, weight: Tensor, size: Size, add_self_loops: bool) -> Tensor:
    entries, diagonal = laplacian_entries(edges, weight, size[0], "sym", float(add_self_loops))
    return torch.cat([entries, diagonal - 1]) if add_self_loops else entries


def _rescaled(
    edges: Tensor,
    weight: Tensor,
    size: Size,
    normalization: str | None,
    lambda_max: OptTensor,
    batch: OptTensor,
) -> Tensor:
    entries, diagonal = laplacian_entries(edges, weight, size[0], normalization)
    if is_eager() and normalization and lambda_max is None and not (entries > 0).any():
        # The bound is 2 for every graph, so L - I is what lies off the diagonal.
        if batch is not None:
            count_graphs(batch, size[0])
        return entries
    entries, diagonal = rescaled_entries(edges, entries, diagonal, lambda_max, batch)
    if is_eager() and not diagonal.requires_grad and not diagonal.any():
        return entries
    return torch.cat([entries, diagonal])


_ENTRIES: dict[str, Callable[..., Tensor]] = {
    "adjacency": adjacency_entries,
    "averaging": _averaging,
    "laplacian": _laplacian,
    "rescaled": _rescaled,
    "shifted": _shifted,
}
