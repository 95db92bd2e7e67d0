"""Chebyshev polynomials of a sparse matrix.

The basis (one signal to K terms) and the sum (K terms to one signal) are each other's adjoints,
so each is the other's backward pass and neither saves anything. A learned matrix takes the same
recurrences through autograd, step by step.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph import Graph, Matrix, SparseMatrix, host
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.limits import check_memory
from pyg_spectral.graph.lookup import operator_for
from pyg_spectral.graph.modes import widened, working_dtype
from pyg_spectral.graph.normalization import DEFAULT_NORMALIZATION, check_normalization
from pyg_spectral.graph.primitive import Primitive
from pyg_spectral.graph.products import step

MAX_TERMS = 10_000


def chebyshev_basis(
    x: Tensor,
    edge_index: Graph,
    K: int,
    edge_weight: Tensor | None = None,
    normalization: str | None = DEFAULT_NORMALIZATION,
    lambda_max: float | Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """Return the `[K, ..., N, F]` terms `T_k(L) x` that `ChebConv` mixes, with its arguments.

    Example:
        >>> chebyshev_basis(torch.tensor([[1.0], [0.0]]), torch.tensor([[0, 1], [1, 0]]), 3)[..., 0]
        tensor([[ 1.,  0.],
                [ 0., -1.],
                [ 1.,  0.]])
    """
    check_normalization(normalization)
    graph, K = operator_for(x, edge_index, edge_weight), check_count(K, "K", 1, MAX_TERMS)
    bound = None if lambda_max is None else torch.as_tensor(lambda_max, dtype=working_dtype(x))
    matrix = graph.rescaled_laplacian(working_dtype(x), normalization, bound, batch)
    terms = chebyshev_terms(matrix, widened(x), K, by_term=True)
    return terms.movedim(-2, 0).to(x.dtype).contiguous()


def chebyshev_values(points: Tensor, K: int) -> Tensor:
    """Return `T_k(points)` as `[..., K]`, without gradients to the points."""
    table = chebvander(host.to_array(points.cpu().double()), K - 1)
    return torch.from_numpy(table).view(*points.shape, K).to(points).contiguous()


def chebyshev_terms(matrix: Matrix, x: Tensor, K: int, by_term: bool = False) -> Tensor:
    """Map `[..., N, C]` to `[..., N, K, C]`, whose term k is `T_k(matrix) @ x`.

    `by_term` prefers a layout in which each term lies in one piece.
    """
    return on_blocks(functools.partial(_terms, matrix, K=K, by_term=by_term), x)


def chebyshev_sum(matrix: Matrix, terms: Tensor) -> Tensor:
    """Map `[..., N, K, C]` to `sum_k T_k(matrix) @ terms[..., k, :]`."""
    return on_blocks(functools.partial(_sum, matrix), terms, node_dim=-3)


def _terms(matrix: Matrix, x: Tensor, K: int, by_term: bool) -> Tensor:
    if matrix.is_stepwise:
        return torch.stack(list(recur([matrix], x, K)), dim=2)
    terms = _Terms.apply(matrix, x, K, by_term)
    return terms.movedim(0, 2) if by_term else terms


def _sum(matrix: Matrix, terms: Tensor) -> Tensor:
    return _summed(matrix, terms) if matrix.is_stepwise else _Sum.apply(matrix, terms)


def recur(
    matrices: Sequence[Matrix], x: Tensor, K: int, buffers: Sequence[Tensor] | None = None
) -> Iterator[Tensor]:
    """Yield `T_k(A) @ x` for blocks `x`, from k = 1 on into `buffers`; `matrices` as in `clenshaw`.

    Without buffers or gradients, each term overwrites the one two before it.
    """
    previous, current = None, x
    yield x
    for k in range(1, K):
        out = buffers[k - 1] if buffers is not None else None if previous is x else previous
        addends: list[kernels.Addend] = [] if previous is None else [(-1.0, previous)]
        matrix = matrices[k % len(matrices)]
        previous, current = current, step(matrix, current, 1 if k == 1 else 2, addends, out)
        yield current


def clenshaw(
    matrices: Sequence[Matrix], term: Callable[[int], kernels.Addend | None], K: int
) -> Tensor:
    """Return `sum_k T_k(A) @ term(k)`, by `b_k = term(k) + 2 A b_(k+1) - b_(k+2)`.

    Step k takes `matrices[k % len(matrices)]`, so a bipartite A may come as its two blocks. A term
    is a coefficient and blocks, or None for zero; the last is not None.
    """
    current, previous = cast(kernels.Addend, term(K - 1)), None
    if K == 1:
        return current[0] * current[1]
    for k in reversed(range(K - 1)):
        addends = [
            addend for addend in (term(k), previous and (-previous[0], previous[1])) if addend
        ]
        spare = previous[1] if previous and k < K - 3 else None  # The last term is the caller's.
        scale = current[0] * (2 if k else 1)
        total = step(matrices[k % len(matrices)], current[1], scale, addends, spare)
        current, previous = (1.0, total), current
    return current[1]


def _summed(matrix: Matrix, terms: Tensor) -> Tensor:
    parts = terms.unbind(2)
    return clenshaw([matrix], lambda k: (1.0, parts[k]), len(parts))


def _terms_shape(x: Tensor, K: int, by_term: bool) -> tuple[int, ...]:
    return (K, *x.shape) if by_term else (*x.shape[:2], K, x.size(2))


class _Terms(Primitive):
    schema = "chebyshev_terms(Tensor x, SymInt K, bool by_term) -> Tensor"

    @staticmethod
    def run(matrix: SparseMatrix, x: Tensor, K: int, by_term: bool) -> Tensor:
        check_memory(K * x.nbytes, f"{K} terms of this signal", x.device)
        terms = kernels.empty(_terms_shape(x, K, by_term), x)
        first, *rest = terms.unbind(0 if by_term else 2)
        first.copy_(x)
        for _ in recur([matrix], x, K, rest):
            pass
        return terms

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, K: int, by_term: bool) -> Tensor:
        return x.new_empty(_terms_shape(x, K, by_term))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[2:]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        return _Sum.apply(matrix.t(), grad.movedim(0, 2) if kept[0] else grad), None, None


class _Sum(Primitive):
    schema = "chebyshev_sum(Tensor terms) -> Tensor"
    run = staticmethod(_summed)

    @staticmethod
    def empty(matrix: Matrix, terms: Tensor) -> Tensor:
        return terms.new_empty(terms.size(0), terms.size(1), terms.size(3))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return (args[0].size(2),)

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        return (_Terms.apply(matrix.t(), grad, kept[0], False),)
