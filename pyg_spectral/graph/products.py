"""Sparse products that can be differentiated any number of times."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral import kernels
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.modes import is_eager, needs_grad
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.graph.primitive import Primitive
from pyg_spectral.graph.traced import Matrix, TracedMatrix

_FEW_PAIRS = 1 << 24  # numbers; on a device, gathering these takes fewer launches than sorting


def multiply(matrix: Matrix, x: Tensor) -> Tensor:
    """Multiply a `[..., N, C]` signal of the matrix's precision."""
    return on_blocks(lambda blocks: _Product.apply(matrix, matrix.learned_values, blocks), x)


def step(
    matrix: Matrix,
    x: Tensor,
    scale: float = 1.0,
    addends: Sequence[kernels.Addend] = (),
    out: OptTensor = None,
) -> Tensor:
    """`SparseMatrix.step`, with gradients. Where any are recorded, `out` is left alone."""
    if isinstance(matrix, SparseMatrix) and not (
        torch.is_grad_enabled() and needs_grad(matrix.values, x, *(y for _, y in addends))
    ):
        return matrix.step(x, scale, addends, out)
    total = _Product.apply(matrix, matrix.learned_values, x)
    total = total if scale == 1 else scale * total
    for coefficient, signal in addends:
        total = total.add(signal, alpha=coefficient)
    return total


def as_addends(coefficients: Tensor, x: Tensor) -> Any:
    """Return the function from k to the addend `coefficients[k] * x`, without gradients."""
    if coefficients.dim() == 1 and kernels.is_on_host(x):
        numbers = coefficients.tolist()
        return lambda k: (numbers[k], x)
    return lambda k: (1.0, coefficients[k] * x)


def pair_products(x: Tensor, pairs: Tensor) -> Tensor:
    """Return the inner product of each checked `[2, E]` pair of rows, with no `[E, C]` tensor."""
    if not kernels.is_on_host(x) and pairs.size(1) * x.size(1) <= _FEW_PAIRS:
        return (x.index_select(0, pairs[0]) * x.index_select(0, pairs[1])).sum(1)
    blocks, size = x.unsqueeze(0), (x.size(0), x.size(0))
    places: Matrix
    if is_eager():
        places = SparseMatrix(Pattern(pairs, size, is_checked=True), pairs, 0)
    else:
        places = TracedMatrix(None, pairs, None, None, None, None, *size, x.dtype, "", 0)
    return _EntryProducts.apply(places, blocks, blocks)


class _Product(Primitive):
    schema = "product(Tensor? values, Tensor x) -> Tensor"
    is_bilinear = maps_blocks = True

    @staticmethod
    def run(matrix: SparseMatrix, values: OptTensor, x: Tensor) -> Tensor:
        return (matrix if values is None else matrix.with_values(values)).step(x)

    @staticmethod
    def empty(matrix: Matrix, values: OptTensor, x: Tensor) -> Tensor:
        return x.new_empty(x.size(0), matrix.num_rows, x.size(2))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[0], args[1] if needs[0] else None

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        values, x = kept
        matrix = matrix if values is None else matrix.with_values(values)
        return (
            _EntryProducts.apply(matrix, grad, x) if needs[0] else None,
            step(matrix.t(), grad) if needs[1] else None,
        )


class _EntryProducts(Primitive):
    """`left @ right.T`, at the matrix's entries only."""

    schema = "entry_products(Tensor left, Tensor right) -> Tensor"
    is_bilinear = True

    @staticmethod
    def run(matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
        edges, side = matrix.pattern.edge_index, matrix.side
        return kernels.backend(left).entry_products(edges[side], edges[1 - side], left, right)

    @staticmethod
    def empty(matrix: TracedMatrix, left: Tensor, right: Tensor) -> Tensor:
        count = matrix.num_entries if matrix.given is None else matrix.given.size(0)
        return left.new_empty(count, dtype=left.dtype.to_real())

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[0], None if args[0] is args[1] else args[1]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        (left, right), matrix = kept, matrix.with_values(grad)
        if right is not None:
            return step(matrix, right), step(matrix.t(), left)
        both = step(matrix, left)
        return step(matrix.t(), left, 1, [(1, both)], out=both), None
