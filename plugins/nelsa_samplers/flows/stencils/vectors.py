"""The CPU's vector registers, as values in numba.

Left to itself, numba vectorises only an innermost loop, and so cannot keep a tile of sums in registers.
"""

from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils, config
from numba.extending import models, register_model

# Callers omit an intrinsic's first argument, which numba's annotations do not express.
intrinsic: Any = extending.intrinsic

#: The number of float32 values in a vector. Code for a named CPU may run on other hosts, so it uses 8.
WIDTH = 16 if binding.get_host_cpu_features().get("avx512f") and not vars(config)["CPU_NAME"] else 8
_REGISTER = ir.VectorType(ir.FloatType(), WIDTH)


class _Vector(types.Type):
    pass


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _REGISTER))
_VECTOR = _Vector("vector")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    places = zip(cgutils.unpack_tuple(builder, arguments[1]), index, strict=True)
    indices = [context.cast(builder, place, own, types.intp) for place, own in places]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(pointer, _REGISTER.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that begins at `array[index]`. Nothing checks the bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, vector), emit


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_REGISTER(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _VECTOR(types.float32), emit


@intrinsic
def add_outer(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """sums[i * len(right) + j] + left[i] * right[j], for tuples of vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals, *factors = (cgutils.unpack_tuple(builder, each) for each in arguments)
        kind = ir.FunctionType(_REGISTER, [_REGISTER] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32")
        pairs = zip(product(*factors), totals, strict=True)
        return context.make_tuple(builder, sums, [builder.call(fused, [*ab, c]) for ab, c in pairs])

    return sums(sums, left, right), emit
