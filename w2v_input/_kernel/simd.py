"""A Numba type for floats held in vector registers, with arithmetic on it.

Numba's loop vectorizer reloads and stores a word's vector for every pair. With this type the
vector stays in registers. It is portable LLVM, which lowers to AVX-512, AVX2 or NEON.

A table reaches `load` as a 1-D array of records, one per row (see `as_rows`). That puts the row's
width in the array's type, so Numba compiles, and caches, unrolled code for each width. From a
plain float array, `load` takes `BATCH` adjacent values.

The logistic function and its loss are built from that arithmetic, and are right to within 1e-5.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from .._io.compiling import LINE_BYTES, aligned_empty, emit_call, emit_prefetch

BATCH = 32
LANES = LINE_BYTES // 4  # The floats in a cache line.
ONE_LINE = (0,)  # The `starts` for a single line, at the `offset`.
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_LINE = ir.VectorType(_FLOAT, LANES)
_BITS, _HALVES = ir.VectorType(_INT, LANES), ir.VectorType(ir.IntType(16), LANES)
_FAST = ("reassoc", "contract", "nsz")

# What an intrinsic gives Numba: its signature, and the function that emits its code.
_Intrinsic = tuple[Any, Callable[..., Any]]


def padded_width(width: int) -> int:
    """Rounds a row's width up to whole cache lines, so that every row starts on one."""
    return -(-width // LANES) * LANES


def empty_table(rows: int, width: int) -> NDArray[np.float32]:
    return aligned_empty((rows, padded_width(width)), np.float32)


def padded(table: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns a copy whose rows are filled up with zeros to whole cache lines."""
    copy, width = empty_table(*table.shape), table.shape[1]
    copy[:, :width], copy[:, width:] = table, 0
    return copy


def as_rows(table: NDArray[np.float32]) -> NDArray[np.void]:
    """Views a `padded` table as a 1-D array with one record per row."""
    return table.view([("values", np.float32, (table.shape[1],))])[:, 0]


class _Floats(types.Type):
    def __init__(self, lines: int) -> None:
        self.lines = lines
        super().__init__(f"Floats({lines})")


@register_model(_Floats)
class _FloatsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, floats: _Floats) -> None:
        super().__init__(manager, floats, ir.ArrayType(_LINE, floats.lines))


@intrinsic
def load(_: Any, array: Any, index: Any) -> _Intrinsic:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _line_pointers(context, builder, array, *args)
        return cgutils.pack_array(builder, [builder.load(p, align=4) for p in pointers])

    return _floats_of(array)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> _Intrinsic:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _line_pointers(context, builder, array, *args[:2])
        for line, pointer in zip(cgutils.unpack_tuple(builder, args[2]), pointers, strict=True):
            builder.store(line, pointer, align=4)

    return types.void(array, types.intp, values), emit


def _prefetcher(half: int) -> Any:
    @intrinsic
    def prefetch(_: Any, array: Any, index: Any) -> _Intrinsic:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            pointers = _line_pointers(context, builder, array, *args)
            middle = (len(pointers) + 1) // 2
            for pointer in (pointers[:middle], pointers[middle:])[half]:
                emit_prefetch(builder, builder.bitcast(pointer, cgutils.voidptr_t))

        return types.void(array, types.intp), emit

    return prefetch


# Each starts to bring into cache half of what `load` would read, and does not wait for it.
prefetch_front, prefetch_back = _prefetcher(0), _prefetcher(1)


@intrinsic
def total(_: Any, values: Any) -> _Intrinsic:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lines = cgutils.unpack_tuple(builder, args[0])
        return _sum_of_lanes(builder, reduce(lambda a, b: builder.fadd(a, b, flags=_FAST), lines))

    return types.float32(values), emit


@intrinsic
def line_totals(_: Any, front: Any, back: Any) -> _Intrinsic:
    """Returns one line. Its front half has the totals of up to 8 lines, and so has its back."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        gap = [_LINE(None)] * (LANES // 2 - front.lines)
        lines = [line for each in args for line in cgutils.unpack_tuple(builder, each) + gap]
        while len(lines) > 1:  # Two lines make one, in which each sum has half as many terms.
            lines = list(map(builder.fadd, *_unzipped(builder, lines, len(lines) // 2)))
        return cgutils.pack_array(builder, lines)

    return _Floats(1)(front, back), emit


@intrinsic
def transposed(_: Any, square: Any) -> _Intrinsic:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lines = cgutils.unpack_tuple(builder, args[0])
        for _ in range(LANES.bit_length() - 1):
            evens, odds = _unzipped(builder, lines, 1)
            lines = evens + odds
        return cgutils.pack_array(builder, lines)

    return square(square), emit


def _unzipped(builder: Any, lines: list[Any], run: int) -> list[list[Any]]:
    """Cuts the lines into runs of so many values. Returns the even runs and the odd ones."""
    masks = (_BITS([i for i in range(2 * LANES) if i // run % 2 == odd]) for odd in (0, 1))
    pairs = list(zip(lines[::2], lines[1::2], strict=True))
    return [[builder.shuffle_vector(*pair, mask) for pair in pairs] for mask in masks]


@intrinsic
def load_lines(_: Any, array: Any, starts: Any, offset: Any) -> _Intrinsic:
    """Loads the line at each of `starts`, plus `offset`. A uint16 is taken for a bfloat16."""

    def load_line(builder: Any, pointer: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(builder.bitcast(pointer, _LINE.as_pointer()), align=4)
        halves = builder.load(builder.bitcast(pointer, _HALVES.as_pointer()), align=2)
        return builder.bitcast(builder.shl(builder.zext(halves, _BITS), _BITS([16] * LANES)), _LINE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _cell_pointers(context, builder, array, *args)
        return cgutils.pack_array(builder, [load_line(builder, each) for each in pointers])

    return _Floats(len(starts))(array, _indices(starts), types.intp), emit


@intrinsic
def splats(_: Any, array: Any, starts: Any, offset: Any) -> _Intrinsic:
    """Like `load_lines`, but fills each line with its first value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = map(builder.load, _cell_pointers(context, builder, array, *args))
        return cgutils.pack_array(builder, [_splat(builder, value) for value in values])

    return _Floats(len(starts))(array, _indices(starts), types.intp), emit


@intrinsic
def store_lines(_: Any, array: Any, starts: Any, offset: Any, values: Any) -> _Intrinsic:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _cell_pointers(context, builder, array, *args[:3])
        for line, pointer in zip(cgutils.unpack_tuple(builder, args[3]), pointers, strict=True):
            builder.store(line, builder.bitcast(pointer, _LINE.as_pointer()), align=4)

    return types.void(array, _indices(starts), types.intp, values), emit


@intrinsic
def prefetch_lines(_: Any, array: Any, starts: Any, offset: Any) -> _Intrinsic:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for pointer in _cell_pointers(context, builder, array, *args):
            emit_prefetch(builder, builder.bitcast(pointer, cgutils.voidptr_t))

    return types.void(array, _indices(starts), types.intp), emit


def _indices(starts: Any) -> Any:
    return types.UniTuple(types.intp, len(starts))


def _cell_pointers(
    context: Any, builder: Any, kind: Any, array: Any, starts: Any, offset: Any
) -> list[Any]:
    data = context.make_array(kind)(context, builder, array).data
    rows = [builder.gep(data, [start]) for start in cgutils.unpack_tuple(builder, starts)]
    return [builder.gep(row, [offset]) for row in rows]


def _sum_of_lanes(builder: Any, line: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    return emit_call(builder, name, _FLOAT, _FLOAT(-0.0), line, fastmath=_FAST)


def _elementwise(instruction: Callable[[Any, Any, Any], Any], *operators: Any) -> Any:
    """Makes a function of two operands, either of which may be a scalar, and binds operators."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> _Intrinsic:
        result = max(left, right, key=lambda operand: getattr(operand, "lines", 0))
        operands = [t if isinstance(t, _Floats) else types.float32 for t in (left, right)]

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lefts, rights = (_lines(builder, value, result.lines) for value in args)
            lines = [instruction(builder, a, b) for a, b in zip(lefts, rights, strict=True)]
            return cgutils.pack_array(builder, lines)

        return result(*operands), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
        if isinstance(left, _Floats) or isinstance(right, _Floats):
            return lambda left, right: apply(left, right)
        return None

    for symbol in operators:
        overload(symbol)(choose)
    return apply


_elementwise(lambda b, x, y: b.fadd(x, y, flags=_FAST), operator.add, operator.iadd)
_elementwise(lambda b, x, y: b.fsub(x, y, flags=_FAST), operator.sub)
_elementwise(lambda b, x, y: b.fmul(x, y, flags=_FAST), operator.mul, operator.imul)
_elementwise(lambda b, x, y: b.fdiv(x, y), operator.truediv)
# A comparison gives 1 where it holds and 0 elsewhere.
_elementwise(lambda b, x, y: b.uitofp(b.fcmp_ordered(">", x, y), _LINE), operator.gt)
# A NaN in the second operand comes through.
maximum = _elementwise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _floats_of(array: Any) -> _Floats:
    is_table = isinstance(array.dtype, types.Record)
    return _Floats(array.dtype.size // LINE_BYTES if is_table else BATCH // LANES)


def _line_pointers(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> list[Any]:
    data = context.make_array(kind)(context, builder, array).data
    first = builder.bitcast(builder.gep(data, [index]), _LINE.as_pointer())
    return [builder.gep(first, [_INT(i)]) for i in range(_floats_of(kind).lines)]


def _lines(builder: Any, value: Any, count: int) -> list[Any]:
    lines = (
        [_splat(builder, value)] if value.type == _FLOAT else cgutils.unpack_tuple(builder, value)
    )
    return lines * (count // len(lines))


def _splat(builder: Any, value: Any) -> Any:
    in_first_lane = builder.insert_element(_LINE(None), value, _INT(0))
    all_first = _BITS(None)
    return builder.shuffle_vector(in_first_lane, _LINE(None), all_first)


@numba.njit(inline="always")
def magnitude(values: Any) -> Any:
    return maximum(values, 0 - values)


@numba.njit(inline="always")
def decay(score: Any) -> Any:
    """Returns exp(-|score|): a Taylor series at 1/32 of the argument, squared five times."""
    t = maximum(-20, 0 - magnitude(score)) * (1 / 32)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(5):
        e *= e
    return e


@numba.njit(inline="always")
def sigmoid(score: Any, decayed: Any) -> Any:
    return maximum(score > 0, decayed) / (1 + decayed)


@numba.njit(inline="always")
def softplus(score: Any, decayed: Any) -> Any:
    """Returns log(1 + exp(score)), the loss of a negative pair."""
    # log(1 + e) = 2 artanh(z), whose series is quick since z is at most 1/3.
    z = decayed / (2 + decayed)
    zz = z * z
    return maximum(0, score) + z * (2 + zz * (2 / 3 + zz * (2 / 5 + zz * (2 / 7 + zz * (2 / 9)))))
