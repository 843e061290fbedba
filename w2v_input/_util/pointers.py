"""Operations on raw addresses, for compiled code. Nothing here checks bounds."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

LINE_BYTES = 64
ROWS_AHEAD = 8
_MAX_BYTES_AHEAD = 1024  # The processor notices by itself that a longer row is being read.

# From C. `memchr` returns the address of the first such byte, or 0.
memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))
madvise = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Like `np.empty`, but the array starts on a cache line."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE_BYTES)


@numba.njit(inline="always")
def address_of(array: NDArray) -> np.intp:
    return np.intp(array.ctypes.data)


@numba.njit(inline="always")
def prefetch_row(address: int, size: int) -> None:
    """Starts to load a row into the CPU's cache, without waiting for it."""
    for offset in range(0, min(size, _MAX_BYTES_AHEAD), LINE_BYTES):
        _prefetch(address + offset)


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *(_pointer(builder, each) for each in args[:2]), args[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit


@intrinsic
def load_eight(_: Any, address: Any) -> Any:
    """Returns eight bytes as a uint64. TensorFlow's platforms are all little-endian."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.intp), emit


@intrinsic
def fetch_and_increment(_: Any, counter: Any) -> Any:
    """Returns `counter[0]` and adds 1 to it, atomically."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), emit


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, _pointer(builder, args[0]))

    return types.void(types.intp), emit


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    for_reading, to_keep, as_data = map(cgutils.int32_t, (0, 3, 1))
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, to_keep, as_data)


def emit_call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)
