"""The three-term recurrence behind every polynomial of a graph, and its adjoint.

`recur` turns one signal into K terms, and `clenshaw` turns K terms into one signal. Each is the
other's backward pass, so neither saves anything. The terms are Chebyshev's, or plain powers, for
which `clenshaw` is Horner's rule. Both take one `Step` for each hop, and know nothing else of the
matrix: a step may be a kernel, `propagate`, one block of a bipartite graph or a few rows.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral import kernels
from pyg_spectral.graph import SparseMatrix
from pyg_spectral.kernels import Addend
from pyg_spectral.ops.layout import on_blocks
from pyg_spectral.ops.primitive import Primitive
from pyg_spectral.ops.product import multiply
from pyg_spectral.ops.traced import Matrix

# `step(x, scale, addends, out)` returns `scale * A @ x` plus the addends. It may write to `out`.
Step: TypeAlias = Callable[[Tensor, float, Sequence[Addend], OptTensor], Tensor]

MAX_TERMS = 10_000


def rule(k: int, powers: bool) -> tuple[float, float]:
    """Return a and b of `t_k = a A t_(k-1) + b t_(k-2)`."""
    return (1.0, 0.0) if powers or k == 1 else (2.0, -1.0)


def recur(
    steps: Sequence[Step], x: Tensor, powers: bool = False, buffers: Sequence[Tensor] = ()
) -> Iterator[Tensor]:
    """Yield `t_0 = x` and one more term for each step.

    Term k is written to `buffers[k]`. Without buffers it may overwrite the term two before it.
    """
    previous = current = x
    yield x
    for k, step in enumerate(steps, 1):
        a, b = rule(k, powers)
        out = buffers[k] if buffers else previous if k > 2 else None
        previous, current = current, step(current, a, [(b, previous)] if b else [], out)
        yield current


def clenshaw(steps: Sequence[Step], terms: Iterable[Addend | None], powers: bool = False) -> Tensor:
    """Return `sum_k t_k(A) @ term_k`, by `s_k = term_k + a_(k+1) A s_(k+1) + b_(k+2) s_(k+2)`.

    `terms` starts with the last. Each is a coefficient and a signal, or after the last None for 0.
    """
    terms = iter(terms)
    current, previous, b = cast(Addend, next(terms)), None, 0.0
    if not steps:
        return current[0] * current[1]
    for k, term in zip(reversed(range(len(steps))), terms, strict=True):
        addends = [] if term is None else [term]
        if previous and b:
            addends.append((b * previous[0], previous[1]))
        spare = previous[1] if previous and k < len(steps) - 2 else None  # not the caller's term
        a, b = rule(k + 1, powers)
        current, previous = (1.0, steps[k](current[1], a * current[0], addends, spare)), current
    return current[1]


def step_by(product: Callable[[Tensor], Tensor]) -> Step:
    """Return the step of any function `x -> A @ x`. Autograd can follow it."""

    def step(x: Tensor, scale: float, addends: Any, out: Any) -> Tensor:
        total = product(x) if scale == 1 else scale * product(x)
        for coefficient, signal in addends:
            total = total.add(signal, alpha=coefficient)
        return total

    return step


def step_of(matrix: Matrix) -> Step:
    """Return a matrix's step: the fused kernel, unless autograd or a tracer is recording."""
    if isinstance(matrix, SparseMatrix) and not torch.is_grad_enabled():
        return matrix.step
    return step_by(partial(multiply, matrix))


def polynomial_terms(
    matrix: Matrix, x: Tensor, K: int, by_term: bool = False, powers: bool = False
) -> Tensor:
    """Map `[..., N, C]` to `[..., N, K, C]`, whose term k is `t_k(matrix) @ x`.

    `by_term` prefers a layout in which each term lies in one piece.
    """
    return on_blocks(partial(_terms_of_blocks, matrix, K, by_term, powers), x)


def polynomial_sum(matrix: Matrix, terms: Tensor, powers: bool = False) -> Tensor:
    """Map `[..., N, K, C]` to `sum_k t_k(matrix) @ terms[..., k, :]`."""
    total = _Sum.run if matrix.needs_autograd else _Sum.apply
    return on_blocks(lambda blocks: total(matrix, blocks, powers), terms, node_dim=-3)


def _terms_of_blocks(matrix: Matrix, K: int, by_term: bool, powers: bool, x: Tensor) -> Tensor:
    if matrix.needs_autograd:
        return torch.stack(list(recur([step_of(matrix)] * (K - 1), x, powers)), dim=-2)
    terms = _Terms.apply(matrix, x, K, by_term, powers)
    return terms.movedim(0, -2) if by_term else terms


class _Terms(Primitive):
    schema = "chebyshev_terms(Tensor x, SymInt K, bool by_term, bool powers=False) -> Tensor"

    @staticmethod
    def run(matrix: SparseMatrix, x: Tensor, K: int, by_term: bool, powers: bool = False) -> Tensor:
        terms = kernels.empty(_terms_shape(x, K, by_term), x)
        buffers = terms.unbind(0 if by_term else -2)
        buffers[0].copy_(x)
        for _ in recur([matrix.step] * (K - 1), x, powers, buffers):
            pass
        return terms

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, K: int, by_term: bool, powers: bool = False) -> Tensor:
        return x.new_empty(_terms_shape(x, K, by_term))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[2:]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        by_term, powers = kept
        terms = grad.movedim(0, -2) if by_term else grad
        return _Sum.apply(matrix.t(), terms, powers), None, None, None


def _terms_shape(x: Tensor, K: int, by_term: bool) -> tuple[int, ...]:
    return (K, *x.shape) if by_term else (*x.shape[:-1], K, x.size(-1))


class _Sum(Primitive):
    schema = "chebyshev_sum(Tensor terms, bool powers=False) -> Tensor"

    @staticmethod
    def run(matrix: Matrix, terms: Tensor, powers: bool = False) -> Tensor:
        steps = [step_of(matrix)] * (terms.size(-2) - 1)
        return clenshaw(steps, zip(itertools.repeat(1.0), reversed(terms.unbind(-2))), powers)

    @staticmethod
    def empty(matrix: Matrix, terms: Tensor, powers: bool = False) -> Tensor:
        return terms.new_empty(*terms.shape[:-2], terms.size(-1))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[0].size(-2), args[1]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        K, powers = kept
        return _Terms.apply(matrix.t(), grad, K, False, powers), None
