"""Functions of a matrix, written once for eager code and for torch's tracers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyg_spectral.graph.modes import check_no_tangents, is_transformed
from pyg_spectral.graph.traced import MATRIX_SCHEMA, Matrix, TracedMatrix

_FIELDS = len(TracedMatrix._fields)


class Primitive:
    """A subclass becomes an autograd function, and the operator `torch.ops.pyg_spectral.<name>`.

    Eager code takes the first, which spares it the dispatcher; a traced matrix takes the second.
    A subclass gives these, as static methods:

    - `run(matrix, *args)` computes new tensors from a real matrix.
    - `empty(matrix, *args)` returns contiguous tensors of their shapes.
    - `keep(needs, out, *args)`, optionally, returns what the backward pass needs.
    - `backward(matrix, needs, kept, *grads)` returns a gradient for each of `args`, by other
      primitives. Without it, autograd follows `run` in eager code.
    """

    schema: ClassVar[str]  # the operator's, without the matrix
    is_bilinear: ClassVar[bool] = False  # in its two arguments; only then can `torch.func` take it
    maps_blocks: ClassVar[bool] = False  # of its last argument, each by itself

    run: ClassVar[Callable[..., Any]]
    empty: ClassVar[Callable[..., Any]]
    backward: ClassVar[Any] = None
    _eager: ClassVar[Callable[..., Any]]
    _operator: ClassVar[Callable[..., Any]]
    _transformable: ClassVar[Any]

    @staticmethod
    def keep(needs: Sequence[bool], out: Any, *args: Any) -> tuple[Any, ...]:
        return ()

    def __init_subclass__(cls) -> None:
        cls._eager = cls.run if cls.backward is None else _eager_function(cls)
        cls._operator = _operator(cls)
        cls._transformable = _transformable_function(cls) if cls.is_bilinear else None

    @classmethod
    def apply(cls, matrix: Matrix, *args: Any) -> Any:
        if not isinstance(matrix, TracedMatrix):
            return cls._eager(matrix, *args)
        return (cls._transformable if is_transformed() else cls._operator)(*matrix, *args)


def _save(ctx: Any, items: Sequence[Any]) -> None:
    ctx.constants = [None if isinstance(item, Tensor) else item for item in items]
    ctx.save_for_backward(*(item if isinstance(item, Tensor) else None for item in items))


def _saved(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
    return [constant if tensor is None else tensor for tensor, constant in pairs]


def _eager_function(primitive: type[Primitive]) -> Callable[..., Any]:
    def forward(ctx: Any, matrix: Matrix, *args: Any) -> Any:
        out, ctx.matrix = primitive.run(matrix, *args), matrix
        _save(ctx, primitive.keep(ctx.needs_input_grad[1:], out, *args))
        return out

    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        return None, *primitive.backward(ctx.matrix, ctx.needs_input_grad[1:], _saved(ctx), *grads)

    return _function(primitive, forward, backward)


def _function(primitive: type[Primitive], *methods: Callable[..., Any]) -> Callable[..., Any]:
    members = {method.__name__: staticmethod(method) for method in methods}
    function: Any = type(primitive.__name__, (torch.autograd.Function,), members)
    return function.apply


def _split(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return TracedMatrix(*inputs[:_FIELDS]), *inputs[_FIELDS:]


def _traced_autograd(primitive: type[Primitive]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = primitive.keep(ctx.needs_input_grad[_FIELDS:], output, *inputs[_FIELDS:])
        _save(ctx, [*inputs[:_FIELDS], *kept])

    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        (matrix, *kept), needs = _split(_saved(ctx)), ctx.needs_input_grad[_FIELDS:]
        if matrix.given is None and any(ctx.needs_input_grad[:_FIELDS]):
            raise RuntimeError(
                "This program was exported for constant weights and 'lambda_max'; export it with "
                "ones that require gradients"
            )
        return *[None] * _FIELDS, *primitive.backward(matrix, needs, kept, *grads)

    return setup_context, backward


def _operator(primitive: type[Primitive]) -> Callable[..., Any]:
    name, signature = primitive.schema.split("(", 1)

    def run(*inputs: Any) -> Any:
        check_no_tangents()
        matrix, *args = _split(inputs)
        with torch.no_grad():
            out = primitive.run(matrix.resolve(), *args)
        return out.contiguous() if isinstance(out, Tensor) else tuple(t.contiguous() for t in out)

    operator = torch.library.custom_op(
        f"pyg_spectral::{name}",
        run,
        mutates_args=(),
        schema=f"({MATRIX_SCHEMA}, {signature}",
        tags=(torch.Tag.cudagraph_unsafe,),  # A replay would not look the graph up again.
    )
    operator.register_fake(lambda *inputs: primitive.empty(*_split(inputs)))
    if primitive.backward is not None:
        setup_context, backward = _traced_autograd(primitive)
        operator.register_autograd(backward, setup_context=setup_context)
    return getattr(torch.ops.pyg_spectral, name).default


def _transformable_function(primitive: type[Primitive]) -> Callable[..., Any]:
    """`torch.func` does not follow an operator's own gradient formula, so it gets this wrapper."""
    _, backward = _traced_autograd(primitive)

    def forward(*inputs: Any) -> Tensor:
        return primitive._operator(*inputs)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _save(ctx, inputs)
        ctx.save_for_forward(*(item if isinstance(item, Tensor) else None for item in inputs))

    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        (matrix, one, other), (one_tangent, other_tangent) = _split(_saved(ctx)), tangents[-2:]
        parts = [] if one_tangent is None else [primitive.apply(matrix, one_tangent, other)]
        parts += [] if other_tangent is None else [primitive.apply(matrix, one, other_tangent)]
        with forward_ad._set_fwd_grad_enabled(True):  # or an outer tangent would be lost
            return sum(parts[1:], parts[0])

    def vmap(info: Any, dims: Sequence[int | None], *inputs: Any) -> tuple[Tensor, int]:
        moved = [x if d is None else x.movedim(d, 0) for x, d in zip(inputs, dims, strict=True)]
        if primitive.maps_blocks and all(dim is None for dim in dims[:-1]):
            out = primitive.apply(*_split([*moved[:-1], moved[-1].flatten(0, 1)]))
            return out.unflatten(0, moved[-1].shape[:2]), 0
        samples = (
            [x if d is None else x[index] for x, d in zip(moved, dims, strict=True)]
            for index in range(info.batch_size)
        )
        return torch.stack([primitive.apply(*_split(sample)) for sample in samples]), 0

    return _function(primitive, forward, setup_context, backward, jvp, vmap)
