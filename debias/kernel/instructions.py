"""The few operations that the kernels need and Numba cannot spell.

Numba widens every byte to 64 bits before it computes, and then often fails to vectorise. `Bytes`
stays narrow and in registers. It is plain LLVM, which splits it to suit any processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from debias.kernel.compiling import untyped

WIDTH = 128  # a power of two, or LLVM takes the comparisons apart byte by byte
_VECTOR = ir.VectorType(ir.IntType(8), WIDTH)
_FIRST_EVERYWHERE = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)


class Bytes(types.Type):  # type: ignore[misc]
    """WIDTH signed bytes, one for each row."""


_BYTES = Bytes("debias.Bytes")
untyped(register_model(Bytes))(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_instruction = untyped(intrinsic)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


@_instruction
def load(_: Any, array: Any, start: Any) -> Any:
    """WIDTH bytes of a contiguous array, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _BYTES(array, types.intp), emit


@_instruction
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.none(array, types.intp, _BYTES), emit


@_instruction
def repeat(_: Any, byte: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _FIRST_EVERYWHERE)

    return _BYTES(types.int8), emit


def _elementwise(operation: str) -> Any:
    """A method of LLVM's builder, or a comparison: -1 where it holds, and 0 elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if operation in ("==", ">"):
            return builder.sext(builder.icmp_signed(operation, *arguments), _VECTOR)
        return getattr(builder, operation)(*arguments)

    return _instruction(lambda _, first, second: (_BYTES(_BYTES, _BYTES), emit))


add, subtract, both = map(_elementwise, ("add", "sub", "and_"))
equal, above = map(_elementwise, ("==", ">"))


@_instruction
def pick(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice that the compiler must not turn into a branch."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(types.boolean, if_true, if_true), emit
