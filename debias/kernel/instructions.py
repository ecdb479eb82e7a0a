"""Machine operations that the kernels need and Numba does not offer.

A *mask* has one bit for each row of a block, and is held in registers. Everything here except
`add_looked_up` is plain LLVM, which splits the vectors to suit any processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from debias.kernel.compiling import untyped

WORDS = 8  # of 64 bits in a mask, which is then one cache line
BLOCK_ROWS = 64 * WORDS
WINDOW = 4  # cuts that are compared with a value at once
LOOKUP_ROWS, LOOKUP_LEAVES = 32, 64


class Integers(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, length: int) -> None:
        super().__init__(f"debias.Vector({bits}, {length})")
        self.bits, self.length = bits, length

    def with_bits(self, bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), self.length)


untyped(register_model(Integers))(
    lambda manager, kind: models.PrimitiveModel(manager, kind, kind.with_bits(kind.bits))
)
_MASK, _BYTES = Integers(64, WORDS), Integers(8, 64)  # the second has a byte for each row of a word
_instruction = untyped(intrinsic)


def _of_values(result: Any, *parameters: Any, emit: Callable[..., Any]) -> Any:
    """Define an instruction that needs only LLVM's builder and its arguments."""
    return result(*parameters), lambda _, builder, __, arguments: emit(builder, *arguments)


def address(
    context: Any, builder: Any, signature: Any, arguments: Any, vector: Any, position: int = 0
) -> Any:
    """Point into the array argument at `position`, at the flat index in the next argument."""
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), vector.as_pointer())


@_instruction
def load(_: Any, words: Any, start: Any) -> Any:
    """Load the mask that starts at this word of an array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = address(context, builder, signature, arguments, _MASK.with_bits(64))
        return builder.load(place, align=8)

    return _MASK(words, types.intp), emit


@_instruction
def store(_: Any, words: Any, start: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, signature, arguments, _MASK.with_bits(64))
        builder.store(arguments[2], place, align=8)

    return types.none(words, types.intp, _MASK), emit


@_instruction
def no_rows(_: Any) -> Any:
    return _of_values(_MASK, emit=lambda _: _MASK.with_bits(64)(None))


def _bitwise(emit: Callable[..., Any]) -> Any:
    return _instruction(lambda _, first, second: _of_values(_MASK, _MASK, _MASK, emit=emit))


both, either = _bitwise(ir.IRBuilder.and_), _bitwise(ir.IRBuilder.or_)
toggled = _bitwise(ir.IRBuilder.xor)
without = _bitwise(lambda builder, first, second: builder.and_(first, builder.not_(second)))


@_instruction
def occupied_words(_: Any, mask: Any) -> Any:
    """Return one bit for each word of the mask, which is set if that word holds any row."""

    def emit(builder: Any, mask: Any) -> Any:
        return builder.bitcast(
            builder.icmp_unsigned("!=", mask, mask.type(None)), ir.IntType(WORDS)
        )

    return _of_values(types.uint8, _MASK, emit=emit)


@_instruction
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit. The word must not be zero."""
    return _of_values(
        types.uint64, types.uint64, emit=lambda builder, word: builder.cttz(word, ir.IntType(1)(1))
    )


@_instruction
def zero_bytes(_: Any) -> Any:
    return _of_values(_BYTES, emit=lambda _: _BYTES.with_bits(8)(None))


@_instruction
def shift_in(_: Any, numbers: Any, word: Any) -> Any:
    """Double each row's byte, and add that row's bit of the word."""

    def emit(builder: Any, numbers: Any, word: Any) -> Any:
        bits = builder.sext(builder.bitcast(word, _BYTES.with_bits(1)), numbers.type)
        return builder.sub(builder.add(numbers, numbers), bits)

    return _of_values(_BYTES, _BYTES, types.uint64, emit=emit)


@_instruction
def store_numbers(_: Any, numbers: Any, start: Any, high: Any, low: Any) -> Any:
    """Write 64 numbers of 16 bits, from their high and low bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        wide = _BYTES.with_bits(16)
        high, low = (builder.zext(half, wide) for half in arguments[2:])
        whole = builder.or_(builder.shl(high, wide([8] * 64)), low)
        builder.store(whole, address(context, builder, signature, arguments, wide), align=2)

    return types.none(numbers, types.intp, _BYTES, _BYTES), emit


def everywhere(builder: Any, vector: Any, number: Any) -> Any:
    item = builder.trunc(number, vector.element)
    first = builder.insert_element(vector(ir.Undefined), item, ir.IntType(32)(0))
    return shuffled(builder, first, first, [0] * vector.count)


@_instruction
def fill_ends(_: Any, ends: Any, start: Any, node: Any) -> Any:
    """Write one node's number for 64 rows."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _BYTES.with_bits(ends.dtype.bitwidth)
        place = address(context, builder, signature, arguments, vector)
        builder.store(everywhere(builder, vector, arguments[2]), place, align=64)

    return types.none(ends, types.intp, types.uint64), emit


@_instruction
def choose_ends(_: Any, ends: Any, start: Any, left: Any, node: Any, right: Any, stops: Any) -> Any:
    """Write a split's ends for 64 rows, each of which has a bit in the words `right` and `stops`.

    A row gets the end of the right child, or else `node` if it stops, or else the end of the left
    child. Those of the left child start at `left`, and those of the right one a block later.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _BYTES.with_bits(ends.dtype.bitwidth)
        of_left = address(context, builder, signature, [arguments[0], arguments[2]], vector)
        of_right = builder.gep(of_left, [ir.IntType(32)(WORDS)])
        goes_right, is_stop = (builder.bitcast(w, _BYTES.with_bits(1)) for w in arguments[4:])
        own = everywhere(builder, vector, arguments[3])
        chosen = builder.select(is_stop, own, builder.load(of_left, align=64))
        chosen = builder.select(goes_right, builder.load(of_right, align=64), chosen)
        builder.store(chosen, address(context, builder, signature, arguments, vector), align=64)

    return types.none(ends, types.intp, types.intp, *[types.uint64] * 3), emit


@_instruction
def count_below(_: Any, cuts: Any, start: Any, value: Any) -> Any:
    """Count how many of the WINDOW numbers from `start` on are below the value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), WINDOW)
        window = builder.load(address(context, builder, signature, arguments, vector), align=8)
        first = builder.insert_element(vector(ir.Undefined), arguments[2], ir.IntType(32)(0))
        is_below = builder.fcmp_ordered("<", window, shuffled(builder, first, first, [0] * WINDOW))
        bits = builder.zext(builder.bitcast(is_below, ir.IntType(WINDOW)), ir.IntType(64))
        return builder.ctpop(bits)

    return types.uint64(cuts, types.intp, types.float64), emit


def shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch an item from memory. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, signature, arguments, ir.IntType(8))
        options = [ir.IntType(32)(option) for option in (0, 3, 1)]  # to read data, and keep it
        call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *options)

    return types.none(array, types.intp), emit


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@_instruction
def has_lookup(_: Any) -> Any:
    """Tell whether the processor looks 32 numbers up in a table at once, as AVX-512 does."""

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.boolean, has_avx512(context))

    return types.boolean(), emit


def has_avx512(context: Any) -> bool:
    return "+avx512bw" in _features(context)


def has_avx2(context: Any) -> bool:
    return "+avx2" in _features(context)


def _features(context: Any) -> list[str]:
    return str(context.codegen().magic_tuple()[2]).split(",")


@_instruction
def add_looked_up(
    _: Any, totals: Any, row: Any, quarters: Any, table: Any, numbers: Any, first: Any
) -> Any:
    """Add a leaf to each of 32 totals, by the rows' numbers. It does nothing without `has_lookup`.

    A table holds its 64 leaves in four quarters of 16 bits, of which two registers hold all 64.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if not has_avx512(context):
            return
        words, doubles = ir.VectorType(ir.IntType(16), 32), ir.VectorType(ir.DoubleType(), 32)
        totals, tables, numbers = (
            address(context, builder, signature, arguments, vector, position)
            for position, vector in ((0, doubles), (2, words), (4, words))
        )
        halves = [builder.load(builder.gep(tables, [ir.IntType(32)(i)]), align=2) for i in range(8)]
        index, name = builder.load(numbers, align=2), "llvm.x86.avx512.vpermi2var.hi.512"
        parts = [call(builder, name, words, halves[i], index, halves[i + 1]) for i in (0, 2, 4, 6)]
        for bits in (32, 64):  # join neighbours, from quarters to halves to whole numbers
            order = [place + side for place in range(32) for side in (0, 32)]
            parts = [
                builder.bitcast(
                    shuffled(builder, *pair, order), ir.VectorType(ir.IntType(bits), 32)
                )
                for pair in zip(parts[::2], parts[1::2], strict=True)
            ]
        leaves = builder.bitcast(parts[0], doubles)
        builder.store(builder.fadd(builder.load(totals, align=8), leaves), totals, align=8)

    return types.none(totals, types.intp, quarters, types.intp, numbers, types.intp), emit
