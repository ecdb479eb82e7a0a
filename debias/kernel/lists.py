"""Machine operations on lists of rows, 16 entries at a time.

A *chunk* holds 16 whole numbers in a register, and a *choice* is a number with one bit for each.
With AVX-512 each operation is one or two instructions, and with AVX2 a few. Elsewhere it is spelt
out without branches. AVX2's own gather measured no faster than that.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from debias.kernel.compiling import untyped
from debias.kernel.instructions import (
    Integers,
    address,
    call,
    everywhere,
    has_avx2,
    has_avx512,
    shuffled,
)
from debias.kernel.vectors import DOUBLES, ROWS, widened

_CHUNK = Integers(32, ROWS)
_BIT, _INT32, _INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_NUMBERS, _FLAGS = _CHUNK.with_bits(32), _CHUNK.with_bits(1)
_instruction = untyped(intrinsic)


@cache
def has_list_instructions() -> bool:
    return has_avx2(cpu_target.target_context)


def _flags(builder: Any, choice: Any) -> Any:
    return builder.bitcast(builder.trunc(choice, ir.IntType(ROWS)), _FLAGS)


def _choice(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(ROWS)), _INT64)


def _part(builder: Any, vector: Any, first: int, size: int) -> Any:
    return shuffled(builder, vector, vector, [*range(first, first + size)])


@_instruction
def load_chunk(_: Any, entries: Any, start: Any, choice: Any) -> Any:
    """Load a chunk, with zero in the places that are not chosen."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chunk = builder.load(address(context, builder, signature, arguments, _NUMBERS), align=4)
        return builder.select(_flags(builder, arguments[2]), chunk, _NUMBERS(None))

    return _CHUNK(entries, types.intp, types.uint64), emit


@_instruction
def counting_from(_: Any, first: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(everywhere(builder, _NUMBERS, arguments[0]), _NUMBERS(list(range(ROWS))))

    return _CHUNK(types.uint64), emit


@_instruction
def in_range(_: Any, chunk: Any, first: Any, length: Any) -> Any:
    """Choose the numbers from `first` on, of a range that may wrap round at 2**32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, length = (everywhere(builder, _NUMBERS, number) for number in arguments[1:])
        return _choice(
            builder, builder.icmp_unsigned("<", builder.sub(arguments[0], first), length)
        )

    return types.uint64(_CHUNK, types.uint64, types.uint64), emit


@_instruction
def floats_of_ranks(_: Any, ranks: Any) -> Any:
    """Undo `bit_ranks`. The rank of a missing value gives NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_negative = builder.not_(builder.ashr(arguments[0], _NUMBERS([31] * ROWS)))
        bits = builder.xor(arguments[0], builder.or_(is_negative, _NUMBERS([-(2**31)] * ROWS)))
        floats = builder.bitcast(bits, ir.VectorType(ir.FloatType(), ROWS))
        return builder.fpext(floats, context.get_value_type(DOUBLES))

    return DOUBLES(_CHUNK), emit


@_instruction
def other_than(_: Any, values: Any, number: Any) -> Any:
    """Choose the values of a vector that differ from a number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = (widened(builder, argument) for argument in arguments)
        return _choice(builder, builder.fcmp_ordered("!=", *given))

    return types.uint64(DOUBLES, types.float64), emit


@_instruction
def append(_: Any, entries: Any, end: Any, items: Any, choice: Any) -> Any:
    """Write the chosen items of a chunk or vector from `end` on, and return the new end.

    It may overwrite 16 entries, however few are chosen.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, length, items, choice = arguments
        kind = items.type.element
        start = address(context, builder, signature, arguments, kind)
        register_bits = 512 if has_avx512(context) else 256 if has_avx2(context) else 0
        size = max(register_bits // (32 if kind == _INT32 else 64), 1)
        for first in range(0, ROWS, size):
            part = _part(builder, items, first, size)
            bits = builder.and_(builder.lshr(choice, _INT64(first)), _INT64(2**size - 1))
            if register_bits == 512:
                part = _compressed(builder, part, bits)
            elif register_bits == 256:
                part = _permuted(context, builder, part, bits)
            builder.store(part, builder.bitcast(start, part.type.as_pointer()), align=4)
            n_chosen = builder.ctpop(bits)
            start, length = builder.gep(start, [n_chosen]), builder.add(length, n_chosen)
        return length

    return types.uint64(entries, types.uint64, items, types.uint64), emit


def _compressed(builder: Any, part: Any, bits: Any) -> Any:
    """Move a register's chosen items to its front, with AVX-512."""
    size = part.type.count
    flags = builder.bitcast(builder.trunc(bits, ir.IntType(size)), ir.VectorType(_BIT, size))
    name = "llvm.x86.avx512.mask.compress." + ("v16i32" if size == ROWS else "v8f64")
    return call(builder, name, part.type, part, part, flags)


def _permuted(context: Any, builder: Any, part: Any, bits: Any) -> Any:
    """Do the same with AVX2, which needs the order of the 8 words from a table."""
    size, words = part.type.count, ir.VectorType(_INT32, 8)
    is_left_out = ~np.arange(2**size)[:, None] >> (np.arange(8) * size // 8) & 1
    orders = np.argsort(is_left_out, kind="stable").astype(np.uint8)
    table = cgutils.make_bytearray(orders.tobytes())
    table = context.insert_unique_const(builder.module, f"orders_of_{size}", table)
    lines = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
    order = builder.zext(builder.load(builder.gep(lines, [bits]), align=1), words)
    return call(builder, "llvm.x86.avx2.permd", words, builder.bitcast(part, words), order)


@_instruction
def gather(_: Any, table: Any, start: Any, rows: Any, stride: Any) -> Any:
    """Read a C-ordered table of uint32 or float64 at the flat places start + rows * stride."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        kind, found = result.element, result(None)
        start = address(context, builder, signature, arguments, kind)
        places = builder.mul(arguments[2], everywhere(builder, _NUMBERS, arguments[3]))
        if not has_avx512(context):
            for place in range(ROWS):
                index = builder.zext(builder.extract_element(places, _INT32(place)), _INT64)
                item = builder.gep(start, [index])
                found = builder.insert_element(found, builder.load(item), _INT32(place))
            return found
        name, size = ("dpi", 4) if kind == _INT32 else ("dpd", 8)
        start, parts = builder.bitcast(start, ir.IntType(8).as_pointer()), []
        n_items = 64 // size  # in a register
        for own in (_part(builder, places, first, n_items) for first in range(0, ROWS, n_items)):
            part, every = (ir.VectorType(item, n_items) for item in (kind, _BIT))
            given = part(None), start, own, every([1] * every.count), _INT32(size)
            parts.append(call(builder, f"llvm.x86.avx512.mask.gather.{name}.512", part, *given))
        return parts[0] if kind == _INT32 else shuffled(builder, parts[0], parts[1], [*range(ROWS)])

    items = DOUBLES if table.dtype == types.float64 else _CHUNK
    return items(table, types.intp, _CHUNK, types.uint64), emit


def cell(X: Any, row: Any, column: Any) -> Any:
    """Read X[row, column]. In a kernel, a chunk of rows gives a vector."""
    return X[row, column]


@untyped(overload(cell, jit_options={"_nrt": False, "forceinline": True}, strict=False))
def _cell_in_kernels(X: Any, row: Any, column: Any) -> Any:
    if row == _CHUNK:
        return lambda X, row, column: gather(X, column, row, X.shape[1])
    return lambda X, row, column: X[row, column]
