"""LLVM vector values for Numba.

A plain Numba loop writes its accumulator to memory on every edge. A vector value stays in
registers, and LLVM maps it onto whatever instructions the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(builder: Any, args: Any, pointee: Any) -> Any:
    """Point at `args[0][args[1]]`."""
    return builder.bitcast(builder.gep(args[0], [args[1]]), pointee.as_pointer())


@intrinsic
def pointer(typing: Any, address: Any, like: Any) -> Any:
    """Turn a tensor's `data_ptr` into a pointer to numbers of the array `like`'s dtype.

    The functions below take such pointers, so one compiled kernel fits every strided view.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(types.int64, like), emit


@intrinsic(prefer_literal=True)
def zeros(typing: Any, data: Any, lanes: Any) -> Any:
    """Return `lanes` zeros of the pointer's dtype; `lanes` is a compile-time constant."""
    vector = Vector(data.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(data, lanes), emit


@intrinsic
def add_scaled(typing: Any, data: Any, offset: Any, scale: Any, total: Any) -> Any:
    """Return `total + scale * data[offset : offset + lanes]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[3].type
        address = _address(builder, args, vector)
        loaded = builder.load(address, align=data.dtype.bitwidth // 8)
        first = builder.insert_element(ir.Constant(vector, None), args[2], _I32(0))
        everywhere = ir.Constant(ir.VectorType(_I32, total.lanes), None)
        scaled = builder.fmul(
            builder.shuffle_vector(first, first, everywhere), loaded, flags=["contract"]
        )
        return builder.fadd(scaled, args[3], flags=["contract"])

    return total(data, types.int64, data.dtype, total), emit


@intrinsic
def store(typing: Any, data: Any, offset: Any, value: Any) -> Any:
    """Set `data[offset : offset + lanes]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(builder, args, args[2].type)
        builder.store(args[2], address, align=data.dtype.bitwidth // 8)

    return types.void(data, types.int64, value), emit


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, data: Any, offset: Any, lanes: Any) -> Any:
    """Ask for the cache lines of `data[offset : offset + lanes]`, which may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(builder, args, ir.IntType(8))
        prototype = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        name = "llvm.prefetch.p0"
        function = builder.module.globals.get(name) or ir.Function(builder.module, prototype, name)
        for byte in range(0, lanes.literal_value * data.dtype.bitwidth // 8, 64):
            line = builder.gep(address, [_I32(byte)])
            builder.call(function, [line, _I32(0), _I32(3), _I32(1)])  # read, keep, data

    return types.void(data, types.int64, lanes), emit
