"""Vectors of one float64 for each of several rows, which kernels treat as if they were numbers.

They are plain LLVM, which splits them to suit any processor. No row affects another's bits.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from debias.kernel.compiling import untyped
from debias.kernel.instructions import select

ROWS = 16
_VECTOR = ir.VectorType(ir.DoubleType(), ROWS)
_FIRST_EVERYWHERE = ir.Constant(ir.VectorType(ir.IntType(32), ROWS), None)


class Doubles(types.Type):  # type: ignore[misc]
    """A vector of ROWS numbers. Beside it, a plain float stands for the same value in every row."""


_DOUBLES = Doubles("debias.Doubles")
untyped(register_model(Doubles))(lambda owner, kind: models.PrimitiveModel(owner, kind, _VECTOR))
_instruction = untyped(intrinsic)


def _widened(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _FIRST_EVERYWHERE)


def _operands(*kinds: Any) -> list[Any]:
    return [kind if kind == _DOUBLES else types.float64 for kind in kinds]


def _line(context: Any, builder: Any, kind: Any, table: Any, index: Any) -> Any:
    start = context.make_array(kind)(context, builder, table).data
    return builder.gep(builder.bitcast(start, _VECTOR.as_pointer()), [index])


@_instruction
def read(_: Any, table: Any, index: Any) -> Any:
    """Load one line of a C-ordered table that has ROWS columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_line(context, builder, table, *arguments), align=8)

    return _DOUBLES(table, types.intp), emit


@_instruction
def write(_: Any, table: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = _line(context, builder, table, *arguments[:2])
        builder.store(_widened(builder, arguments[2]), line, align=8)

    return types.none(table, types.intp, *_operands(value)), emit


@_instruction
def broadcast(_: Any, value: Any, like: Any) -> Any:
    """Repeat a number in every row if `like` is a vector, and otherwise return it as it is."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widened(builder, arguments[0]) if like == _DOUBLES else arguments[0]

    return _operands(like)[0](types.float64, like), emit


@_instruction
def if_at_most(_: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """Choose `then` where value <= bound, which NaN never is. It takes vectors or plain numbers."""
    kinds = _operands(value, bound, then, otherwise)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = [_widened(builder, each) for each in arguments] if _DOUBLES in kinds else arguments
        return select(builder, builder.fcmp_ordered("<=", *given[:2]), *given[2:])

    return (_DOUBLES if _DOUBLES in kinds else types.float64)(*kinds), emit


def _define(symbol: Any, operation: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, operation)(*(_widened(builder, value) for value in arguments))

    compute = _instruction(lambda _, first, second: (_DOUBLES(*_operands(first, second)), emit))
    untyped(overload(symbol))(
        lambda a, b: (lambda a, b: compute(a, b)) if _DOUBLES in (a, b) else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
