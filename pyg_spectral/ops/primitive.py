"""Functions of a sparse matrix, written once for eager autograd and for `torch.compile`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from pyg_spectral._compat import has_storage, is_transformed
from pyg_spectral.ops.traced import MATRIX_SCHEMA, Matrix, TracedMatrix

_FIELDS = len(TracedMatrix._fields)


class Primitive:
    """A subclass becomes an autograd function, and the operator `torch.ops.pyg_spectral.<name>`.

    Eager code calls the first, which skips torch's dispatcher; a traced matrix takes the second.
    A subclass gives these, as static methods:

    - `run(matrix, *args)` computes new tensors from a real matrix.
    - `empty(matrix, *args)` returns contiguous tensors of their shapes.
    - `keep(needs, out, *args)`, optionally, returns what the backward pass needs.
    - `backward(matrix, needs, kept, *grads)` returns a gradient for each of `args`, by other
      primitives. Without it, autograd follows `run` in eager code.

    `needs` says which of `args` need gradients. Stored programs call the operators, so a schema
    may only gain arguments with defaults.
    """

    schema: ClassVar[str]  # the operator's, without the matrix

    run: ClassVar[Callable[..., Any]]
    empty: ClassVar[Callable[..., Any]]
    backward: ClassVar[Any] = None
    _function: ClassVar[Callable[..., Any]]
    _operator: ClassVar[Callable[..., Any]]

    @staticmethod
    def keep(needs: Sequence[bool], out: Any, *args: Any) -> tuple[Any, ...]:
        return ()

    def __init_subclass__(cls) -> None:
        cls._function = cls.run if cls.backward is None else _autograd_function(cls)
        cls._operator = _custom_operator(cls)

    @classmethod
    def apply(cls, matrix: Matrix, *args: Any) -> Any:
        if isinstance(matrix, TracedMatrix):
            return cls._operator(*matrix, *args)
        return (cls._function if torch.is_grad_enabled() else cls.run)(matrix, *args)


def _save(ctx: Any, items: Sequence[Any]) -> None:
    tensors, ctx.constants = [], list(items)
    for place, item in enumerate(items):
        if isinstance(item, Tensor):
            tensors.append(item)
            ctx.constants[place] = Tensor  # marks the place of a saved tensor
    ctx.save_for_backward(*tensors)


def _saved(ctx: Any) -> list[Any]:
    tensors = iter(ctx.saved_tensors)
    return [next(tensors) if item is Tensor else item for item in ctx.constants]


def _autograd_function(primitive: type[Primitive]) -> Callable[..., Any]:
    def forward(ctx: Any, matrix: Matrix, *args: Any) -> Any:
        out, ctx.matrix = primitive.run(matrix, *args), matrix
        _save(ctx, primitive.keep(ctx.needs_input_grad[1:], out, *args))
        return out

    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        # A kernel cannot read batched gradients, but torch loops an operator over them.
        matrix = ctx.matrix if all(map(has_storage, grads)) else TracedMatrix.of(ctx.matrix)
        return None, *primitive.backward(matrix, ctx.needs_input_grad[1:], _saved(ctx), *grads)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(primitive.__name__, (torch.autograd.Function,), methods)
    return function.apply


def _custom_operator(primitive: type[Primitive]) -> Callable[..., Any]:
    name, signature = primitive.schema.split("(", 1)

    def split(inputs: Sequence[Any]) -> tuple[Any, ...]:
        return TracedMatrix(*inputs[:_FIELDS]), *inputs[_FIELDS:]

    def run(*inputs: Any) -> Any:
        if is_transformed():  # torch would take the operator's tangent for zero.
            raise RuntimeError("For torch.func or forward-mode, export layers with fuse = False")
        matrix, *args = split(inputs)
        with torch.no_grad():
            out = primitive.run(matrix.resolve(), *args)
        return out.contiguous() if isinstance(out, Tensor) else tuple(t.contiguous() for t in out)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = primitive.keep(ctx.needs_input_grad[_FIELDS:], output, *inputs[_FIELDS:])
        _save(ctx, [*inputs[:_FIELDS], *kept])

    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        (matrix, *kept), needs = split(_saved(ctx)), ctx.needs_input_grad[_FIELDS:]
        if matrix.values is None and any(ctx.needs_input_grad[:_FIELDS]):
            raise RuntimeError(
                "This program was exported for constant weights and 'lambda_max'; export it with "
                "ones that require gradients"
            )
        # torch counts no argument that has its default.
        return *[None] * _FIELDS, *primitive.backward(matrix, needs, kept, *grads)[: len(needs)]

    operator = torch.library.custom_op(
        f"pyg_spectral::{name}",
        run,
        mutates_args=(),
        schema=f"({MATRIX_SCHEMA}, {signature}",
        tags=(torch.Tag.cudagraph_unsafe,),  # A replay would not look the graph up again.
    )
    operator.register_fake(lambda *inputs: primitive.empty(*split(inputs)))
    if primitive.backward is not None:
        operator.register_autograd(backward, setup_context=setup_context)
    return getattr(torch.ops.pyg_spectral, name).default
