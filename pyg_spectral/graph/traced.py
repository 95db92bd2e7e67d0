"""Graphs under `torch.compile`, `torch.export` and `torch.func`, whose tensors cannot be read.

A traced matrix is only a description: the graph's tensors and a recipe. It is what our operators
take. When one of them runs, it finds the real matrix in the caches that eager code uses.
"""

import ast
import functools
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.typing import OptTensor

from pyg_spectral.graph.cache import cache_of
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.modes import is_transformed, needs_grad
from pyg_spectral.graph.normalization import weights_or_ones
from pyg_spectral.graph.operator import GraphOperator
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.graph.recipes import Matrices, Recipe, Size

# The fields of a `TracedMatrix`, as the first arguments of an operator.
MATRIX_SCHEMA = (
    "Tensor? owner, Tensor edge_index, Tensor? edge_weight, Tensor? lambda_max, Tensor? batch, "
    "Tensor? given, SymInt sources, SymInt targets, ScalarType dtype, str recipe, int side"
)


class TracedMatrix(NamedTuple):
    """A `SparseMatrix` by description."""

    owner: OptTensor  # What is prepared lives as long as this tensor; None keeps nothing.
    edge_index: Tensor
    weight: OptTensor
    lambda_max: OptTensor
    batch: OptTensor
    given: OptTensor  # values that take the place of the recipe's
    sources: int
    targets: int
    dtype: torch.dtype
    recipe: str  # a literal: the checks to make, then a `Recipe`'s fields
    side: int

    @property
    def num_rows(self) -> int:
        return self.targets if self.side else self.sources

    @property
    def num_entries(self) -> int:
        return self.edge_index.size(1)

    @property
    def learned_values(self) -> OptTensor:
        return self.given if is_transformed() or needs_grad(self.given) else None

    @property
    def is_stepwise(self) -> bool:
        return is_transformed() or needs_grad(self.given)

    def t(self) -> "TracedMatrix":
        return TracedMatrix(*self[:-1], 1 - self.side)

    def with_values(self, values: Tensor) -> "TracedMatrix":
        return TracedMatrix(*self[:5], values, *self[6:])

    def resolve(self) -> SparseMatrix:
        """Return the real matrix, from real tensors."""
        size = self.sources, self.targets
        if self.owner is None:
            values = self.edge_index if self.given is None else self.given
            return SparseMatrix(Pattern(self.edge_index, size, is_checked=True), values, self.side)
        operator = _found(self.owner, self.edge_index, self.weight, size)
        checks, recipe = _parsed(self.recipe)
        for purpose in checks:
            operator.check_undirected(purpose) if purpose else operator.check_two_way()
        if self.given is not None:
            return operator.matrix_of(self.given, self.side)
        inputs = (self.lambda_max, self.batch) if recipe.name == "rescaled" else ()
        matrix = operator.derive(recipe, self.dtype, *inputs)
        return matrix if matrix.side == self.side else matrix.t()


_pinned = WeakIdKeyDictionary()


def _found(owner: Tensor, edge_index: Tensor, weight: OptTensor, size: Size) -> GraphOperator:
    known = _pinned.get(owner) or GraphOperator.find(owner, edge_index, weight)
    return known or cache_of(owner).prepare(edge_index, weight, size)


@torch.library.custom_op("pyg_spectral::pin", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _pin(
    owner: Tensor, edge_index: Tensor, weight: OptTensor, sources: int, targets: int
) -> Tensor:
    """Look a graph up once for a whole pass. The result is an owner that stands for it."""
    token = torch.zeros(1, dtype=torch.uint8, device="cpu")  # No gradient follows an integer.
    with torch.no_grad():
        _pinned[token] = _found(owner, edge_index, weight, (sources, targets))
    return token


_pin.register_fake(lambda *_: torch.empty(1, dtype=torch.uint8, device="cpu"))


@functools.cache
def _parsed(recipe: str) -> tuple[tuple[str, ...], Recipe]:
    checks, *fields = ast.literal_eval(recipe)
    return checks, Recipe(*fields)


class TracedOperator(Matrices[TracedMatrix]):
    """A `GraphOperator` by description. Its checks wait until a product runs."""

    def __init__(self, owner: Tensor, edge_index: Tensor, weight: OptTensor, size: Size) -> None:
        if not is_transformed():
            owner = _pin(owner, edge_index, weight, *size)
        self._owner, self.edge_index, self._weight, self.size = owner, edge_index, weight, size
        self._checks: tuple[str, ...] = ()

    def check_undirected(self, purpose: str) -> None:
        self._checks += (purpose,)

    def check_two_way(self) -> None:
        self._checks += ("",)

    def entries(self, recipe: Recipe, dtype: torch.dtype, *inputs: OptTensor) -> Tensor:
        weight = weights_or_ones(self.edge_index, self._weight, dtype)
        return recipe.entries(self.edge_index.long(), weight, self.size, *inputs)

    def derive(self, recipe: Recipe, dtype: torch.dtype, *inputs: OptTensor) -> TracedMatrix:
        varies = _may_vary(self._weight) or any(_may_vary(tensor) for tensor in inputs)
        lambda_max, batch = inputs or (None, None)
        given = self.entries(recipe, dtype, *inputs) if varies else None
        text = repr((self._checks, recipe.name, recipe.side, recipe.options))
        tensors = self._owner, self.edge_index, self._weight, lambda_max, batch, given
        return TracedMatrix(*tensors, *self.size, dtype, text, recipe.side)


def _may_vary(tensor: Any) -> bool:
    """Tell whether a gradient, a tangent or `vmap` may follow a tensor."""
    if tensor is None or not is_transformed():
        return needs_grad(tensor)
    return (
        tensor.requires_grad
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


Matrix: TypeAlias = SparseMatrix | TracedMatrix
Operator: TypeAlias = GraphOperator | TracedOperator
