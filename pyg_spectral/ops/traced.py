"""Graphs whose tensors cannot be read, because torch is tracing or transforming the code.

Under `torch.compile` and `torch.export` a matrix is described by its tensors and a recipe.
Our custom operators take that, and when they run they find the real matrix in the usual caches.
Under `torch.func`, ONNX and `torch.jit.trace` it is a list of entries for torch's own operators.
"""

import ast
import functools
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.typing import OptTensor

from pyg_spectral._modes import needs_grad, uses_custom_operators
from pyg_spectral.graph import GraphOperator, SparseMatrix
from pyg_spectral.graph.cache import cache_of
from pyg_spectral.graph.normalization import weights_or_ones, with_loops
from pyg_spectral.graph.operator import directed_graph_error
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.graph.recipes import Recipe, Size

# The fields of a `TracedMatrix`, as the first arguments of an operator. Stored programs name them.
MATRIX_SCHEMA = (
    "Tensor? owner, Tensor edge_index, Tensor? edge_weight, Tensor? lambda_max, Tensor? batch, "
    "Tensor? given, SymInt sources, SymInt targets, ScalarType dtype, str recipe, int side"
)
_TWO_WAY = ""  # In a recipe's checks; any other text names what needs an undirected graph.


class TracedMatrix(NamedTuple):
    """A `SparseMatrix` by description."""

    owner: OptTensor  # What is prepared lives as long as this tensor; None caches nothing.
    edge_index: Tensor
    weight: OptTensor
    lambda_max: OptTensor
    batch: OptTensor
    values: OptTensor  # the entries, where they are learned and so cannot come from a cache
    sources: int
    targets: int
    dtype: torch.dtype
    recipe: str  # a Python literal: the checks to make, then a `Recipe`'s fields
    axis: int

    @classmethod
    def of(cls, matrix: SparseMatrix) -> "TracedMatrix":
        pattern, values = matrix.pattern, matrix.values
        tensors = None, pattern.edge_index, None, None, None, values
        return cls(*tensors, *pattern.size, values.dtype, "", matrix.axis)

    @property
    def num_rows(self) -> int:
        return self.targets if self.axis else self.sources

    @property
    def num_entries(self) -> int:
        return self.edge_index.size(1)

    @property
    def needs_autograd(self) -> bool:
        return needs_grad(self.values)

    def t(self) -> "TracedMatrix":
        return TracedMatrix(*self[:-1], 1 - self.axis)

    def with_values(self, values: Tensor) -> "TracedMatrix":
        return TracedMatrix(*self[:5], values, *self[6:])

    def resolve(self) -> SparseMatrix:
        """Return the real matrix. The tensors must be real ones by now."""
        size = self.sources, self.targets
        if self.owner is None:
            values = self.edge_index if self.values is None else self.values
            return SparseMatrix(Pattern(self.edge_index, size, is_checked=True), values, self.axis)
        operator = _operator_of(self.owner, self.edge_index, self.weight, size)
        checks, recipe = _parsed(self.recipe)
        for purpose in checks:
            operator.check_two_way() if purpose == _TWO_WAY else operator.check_undirected(purpose)
        if self.values is not None:
            return operator.matrix_of(self.values, self.axis)
        matrix = operator.matrix(recipe, self.dtype, self.lambda_max, self.batch)
        return matrix if matrix.axis == self.axis else matrix.t()


class TorchMatrix(NamedTuple):
    """A matrix that is multiplied by gathering and scattering, as PyG does it."""

    edge_index: Tensor
    values: Tensor
    size: Size
    axis: int

    @property
    def num_rows(self) -> int:
        return self.size[self.axis]

    @property
    def num_entries(self) -> int:
        return self.edge_index.size(1)

    @property
    def needs_autograd(self) -> bool:
        return True

    def t(self) -> "TorchMatrix":
        return TorchMatrix(self.edge_index, self.values, self.size, 1 - self.axis)

    def with_values(self, values: Tensor) -> "TorchMatrix":
        return TorchMatrix(self.edge_index, values, self.size, self.axis)

    def multiply(self, x: Tensor) -> Tensor:
        messages = self.values[:, None] * x.index_select(-2, self.edge_index[1 - self.axis])
        rows = self.edge_index[self.axis, :, None].expand_as(messages)
        total = messages.new_zeros(*x.shape[:-2], self.num_rows, x.size(-1))
        return total.scatter_add(-2, rows, messages).to(x.dtype)


_pinned = WeakIdKeyDictionary()


def _operator_of(owner: Tensor, edge_index: Tensor, weight: OptTensor, size: Size) -> GraphOperator:
    known = _pinned.get(owner) or GraphOperator.find(owner, edge_index, weight)
    return known or cache_of(owner).prepare(edge_index, weight, size)


@torch.library.custom_op("pyg_spectral::pin", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _pin(
    owner: Tensor, edge_index: Tensor, weight: OptTensor, sources: int, targets: int
) -> Tensor:
    """Look a graph up once for a whole pass. The result is an owner that stands for it."""
    token = torch.zeros(1, dtype=torch.uint8, device="cpu")  # No gradient follows an integer.
    with torch.no_grad():
        _pinned[token] = _operator_of(owner, edge_index, weight, (sources, targets))
    return token


_pin.register_fake(lambda *_: torch.empty(1, dtype=torch.uint8, device="cpu"))


@functools.cache
def _parsed(recipe: str) -> tuple[tuple[str, ...], Recipe]:
    checks, *fields = ast.literal_eval(recipe)
    return checks, Recipe(*fields)


class TracedOperator:
    """Stands in for a `GraphOperator`. Under the compiler, its checks wait until a product runs."""

    def __init__(self, owner: Tensor, edge_index: Tensor, weight: OptTensor, size: Size) -> None:
        self._owner = _pin(owner, edge_index, weight, *size) if uses_custom_operators() else None
        self.edge_list, self._weight, self.size = edge_index, weight, size
        self._checks: tuple[str, ...] = ()

    def check_undirected(self, purpose: str) -> None:
        self._checks += (purpose,)
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            # Under `torch.func` no kernel runs, so compare A and its transpose on one signal.
            weight = weights_or_ones(self.edge_list, self._weight, torch.float32).detach()
            matrix = TorchMatrix(self.edge_list.long(), weight, self.size, 1)
            probe = 2 + torch.arange(self.size[0], device=weight.device)[:, None].sin()
            error = (matrix.multiply(probe) - matrix.t().multiply(probe)).abs()
            is_close = error <= 1e-4 * matrix.with_values(weight.abs()).multiply(probe)
            if not torch.func.debug_unwrap(is_close).all():
                raise directed_graph_error(purpose)

    def check_two_way(self) -> None:
        self._checks += (_TWO_WAY,)

    def entries(self, recipe: Recipe, dtype: torch.dtype, *inputs: OptTensor) -> Tensor:
        weight = weights_or_ones(self.edge_list, self._weight, dtype)
        return recipe.entries(self.edge_list.long(), weight, self.size, *inputs)

    def matrix(
        self,
        recipe: Recipe,
        dtype: torch.dtype,
        lambda_max: OptTensor = None,
        batch: OptTensor = None,
    ) -> TracedMatrix | TorchMatrix:
        inputs = [] if lambda_max is None and batch is None else [lambda_max, batch]
        if self._owner is None:
            edges, entries = self.edge_list.long(), self.entries(recipe, dtype, *inputs)
            edges = edges if entries.size(0) == edges.size(1) else with_loops(edges, self.size[0])
            return TorchMatrix(edges, entries, self.size, recipe.axis)
        is_learned = needs_grad(self._weight, lambda_max)
        values = self.entries(recipe, dtype, *inputs) if is_learned else None
        text = repr((self._checks, recipe.name, recipe.axis, recipe.options))
        tensors = self._owner, self.edge_list, self._weight, lambda_max, batch, values
        return TracedMatrix(*tensors, *self.size, dtype, text, recipe.axis)


Matrix: TypeAlias = SparseMatrix | TracedMatrix | TorchMatrix
Operator: TypeAlias = GraphOperator | TracedOperator
