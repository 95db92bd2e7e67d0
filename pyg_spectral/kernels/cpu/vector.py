"""LLVM vector values for Numba.

A plain Numba loop writes its accumulator to memory on every edge. A vector value stays in
registers, and LLVM maps it onto whatever instructions the processor has.

Numba has no bfloat16, so such signals come as uint16. They are the upper half of a float32, which
they become when loaded.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_I16, _I32 = ir.IntType(16), ir.IntType(32)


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


def _number_type(stored: Any) -> Any:
    return types.float32 if stored == types.uint16 else stored


def _like(value: Any, element: Any) -> Any:
    """Return the type of `element`s that has the shape of a scalar or vector value."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def _constant(value: Any, number: int) -> Any:
    kind = _like(value, _I32)
    return ir.Constant(kind, [number] * kind.count if kind != _I32 else number)


def _load(builder: Any, args: Any, stored: Any, like: Any) -> Any:
    """Load as many numbers from `args[0][args[1]]` as the value `like` holds."""
    kind = _like(like, _I16) if stored == types.uint16 else like.type
    loaded = builder.load(_address(builder, args, kind), align=stored.bitwidth // 8)
    if stored != types.uint16:
        return loaded
    bits = builder.shl(builder.zext(loaded, _like(like, _I32)), _constant(like, 16))
    return builder.bitcast(bits, like.type)


def _store(builder: Any, args: Any, stored: Any, value: Any) -> None:
    if stored == types.uint16:  # Round to the nearest, ties to even. The carry could hide a NaN.
        bits = builder.bitcast(value, _like(value, _I32))
        is_odd = builder.and_(builder.lshr(bits, _constant(value, 16)), _constant(value, 1))
        bits = builder.add(bits, builder.add(is_odd, _constant(value, 0x7FFF)))
        is_nan = builder.fcmp_unordered("uno", value, value)
        bits = builder.select(is_nan, _constant(value, 0x7FC00000), bits)
        value = builder.trunc(builder.lshr(bits, _constant(value, 16)), _like(value, _I16))
    builder.store(value, _address(builder, args, value.type), align=stored.bitwidth // 8)


def _multiply_add(builder: Any, scale: Any, vector: Any, total: Any) -> Any:
    scaled = builder.fmul(_everywhere(builder, scale, total.type.count), vector, flags=["contract"])
    return builder.fadd(scaled, total, flags=["contract"])


def _everywhere(builder: Any, number: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def _is_among_first(builder: Any, count: Any, lanes: int) -> Any:
    places = ir.VectorType(_I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", places, _everywhere(builder, count, lanes))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, prototype, name)
    return builder.call(function, args)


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
    vector = Vector(_number_type(data.dtype), lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(data, lanes), emit


@intrinsic
def add_scaled(typing: Any, data: Any, offset: Any, scale: Any, total: Any) -> Any:
    """Return `total + scale * data[offset : offset + lanes]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _multiply_add(builder, args[2], _load(builder, args, data.dtype, args[3]), args[3])

    return total(data, types.int64, total.dtype, total), emit


@intrinsic
def multiply_add(typing: Any, scale: Any, vector: Any, total: Any) -> Any:
    """Return `total + scale * vector`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _multiply_add(builder, *args)

    return total(total.dtype, vector, total), emit


@intrinsic(prefer_literal=True)
def load_first(typing: Any, data: Any, offset: Any, lanes: Any, count: Any) -> Any:
    """Return up to `count` float32 numbers from `data[offset:]`, then zeros. It reads no others."""
    vector = Vector(data.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, mask = context.get_value_type(vector), _is_among_first(builder, args[3], vector.lanes)
        name, address = f"llvm.masked.load.v{vector.lanes}f32.p0", _address(builder, args, kind)
        return _call(builder, name, kind, address, _I32(4), mask, kind(None))

    return vector(data, types.int64, lanes, types.int32), emit


@intrinsic
def store_first(typing: Any, data: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Write up to `count` of a vector's float32 numbers to `data[offset:]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        name, mask = "llvm.masked.store", _is_among_first(builder, args[3], vector.lanes)
        arguments = args[2], _address(builder, args, args[2].type), _I32(4), mask
        _call(builder, f"{name}.v{vector.lanes}f32.p0", ir.VoidType(), *arguments)

    return types.void(data, types.int64, vector, types.int32), emit


@intrinsic
def scaled(typing: Any, data: Any, offset: Any, scale: Any) -> Any:
    """Return `scale * data[offset]`."""
    number = _number_type(data.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(args[2], _load(builder, args, data.dtype, args[2]))

    return number(data, types.int64, number), emit


@intrinsic
def store(typing: Any, data: Any, offset: Any, value: Any) -> Any:
    """Set `data[offset : offset + lanes]` to a vector, or `data[offset]` to a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _store(builder, args, data.dtype, args[2])

    return types.void(data, types.int64, value), emit


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, data: Any, offset: Any, lanes: Any) -> Any:
    """Ask for the cache lines of `data[offset : offset + lanes]`, which may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(builder, args, ir.IntType(8))
        for byte in range(0, lanes.literal_value * data.dtype.bitwidth // 8, 64):
            line, hints = builder.gep(address, [_I32(byte)]), map(_I32, (0, 3, 1))
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, *hints)  # read, keep, data

    return types.void(data, types.int64, lanes), emit
