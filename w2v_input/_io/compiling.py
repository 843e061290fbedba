"""Tools for code that Numba compiles: decorators, raw memory access and random numbers.

All uses of Numba's private API are here, and tests/io/test_compiling.py lists them. The functions
on addresses check no bounds. Unlike NumPy's, the random numbers are the same in every version.
"""

import math
import pickle
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, serialize
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from .errors import warn

LINE_BYTES = 64  # The size of a cache line.
ROWS_AHEAD = 8  # How far ahead a loop prefetches.
_MAX_BYTES_AHEAD = 1024  # The processor notices by itself that a longer row is being read.
_FEISTEL_ROUNDS = 6
_MIN_HALF_BITS = 4  # A Feistel network over fewer bits favours some orders.
_warn_once = cache(warn)

# From C. `memchr` returns the address of the first such byte, or 0.
memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))
copy_bytes = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
madvise = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))

# Decorates a function that only compiled code calls, and that makes no arrays. It needs no wrapper
# for Python, which would take longer to compile than itself, and need not count references.
helper = numba.njit(
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
    _nrt=False,
    forceinline=True,
)


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles with `numba.njit`, releasing the GIL and caching the machine code if possible.

    As in NumPy, a division by zero is no error. Checking for one would slow the inner loops.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache is writable.
        dispatcher._cache = _CheckedCache(function)  # What `cache=True` does, with Numba's class.
    return dispatcher


def compiled_off_main_thread(function: Callable[..., Any]) -> Any:
    """As `compiled`, but each call gets a thread: Numba crashes on Ctrl-C as it returns arrays."""
    dispatcher = compiled(function)

    def call(*args: Any) -> Any:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(dispatcher, *args).result()

    return call


class _CheckedCache(FunctionCache):
    """A cache of machine code that warns of damage or a full disk, where Numba's would raise."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name, stamp = f"{self._impl.filename_base}.checked", self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()  # An empty index, which the new code can be added to.
            self._warn("has a damaged file, so some code is compiled again")
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:  # It also reads the index, if `flush` could not replace that.
            cause = getattr(error, "strerror", None) or "its index is damaged"
            advice = "so each run compiles again; NUMBA_CACHE_DIR can name another folder"
            self._warn(f"cannot be written ({cause}), {advice}")

    def _warn(self, problem: str) -> None:
        chosen = numba.config.CACHE_DIR
        folder = chosen if chosen and self.cache_path.startswith(chosen) else self.cache_path
        _warn_once(f"Numba's cache in {folder!r} {problem}")


class _CheckedFiles(IndexDataCacheFile):
    """Adds a checksum to each data file, since damaged machine code would crash the process."""

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((key, self._source_stamp, data))
        super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        if (saved := super().load(key)) is None:
            return None
        checksum, content = saved
        if zlib.crc32(content) != checksum:
            raise ValueError("the checksum does not match")
        # The index is written first, so after a failed write it can point to older code.
        *owner, data = pickle.loads(content)
        return data if owner == [key, self._source_stamp] else None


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
        emit_prefetch(builder, builder.inttoptr(args[0], cgutils.voidptr_t))

    return types.void(types.intp), emit


def emit_prefetch(builder: Any, pointer: Any) -> None:
    for_reading, to_keep, as_data = map(cgutils.int32_t, (0, 3, 1))
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, to_keep, as_data)


def emit_call(builder: Any, name: str, returns: Any, *args: Any, **options: Any) -> Any:
    """Emits a call of the LLVM function of this name."""
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


def permutation(count: int, seed: int) -> NDArray:
    order = np.arange(count, dtype=np.uint32 if count <= 1 << 32 else np.int64)
    shuffle(np.uint64(seed), order)
    return order


def permuted(positions: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Returns the items at `positions` of a permutation of `range(count)`, without building it."""
    half_bits = max(_MIN_HALF_BITS, -(-(count - 1).bit_length() // 2))
    return _walk_feistel(positions, count, half_bits, seed)


@compiled
def chances(keys: NDArray[np.int64], seed: int) -> NDArray[np.float64]:
    """Returns a uniform number in [0, 1) for each key, independent of the other keys."""
    drawn = np.empty(len(keys))
    for i, key in enumerate(keys):
        _, drawn[i] = uniform(stream(np.uint64(seed), key))
    return drawn


@compiled
def _walk_feistel(positions: NDArray, count: int, bits: int, seed: int) -> NDArray:
    """Permutes by a Feistel network over `4**bits` values, repeated until one is below `count`."""
    half_bits = np.uint64(bits)
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    keys = np.array([stream(np.uint64(seed), turn) for turn in range(_FEISTEL_ROUNDS)])
    result = np.empty_like(positions)
    for i, position in enumerate(positions):
        value = np.uint64(position)
        while True:
            left, right = value >> half_bits, value & mask
            for key in keys:
                left, right = right, (left + _scramble(key + right)) & mask
            value = left << half_bits | right
            if value < np.uint64(count):
                break
        result[i] = value
    return result


@compiled
def shuffle(state: np.uint64, items: NDArray) -> None:
    """Shuffles in place, by Fisher and Yates."""
    for i in range(len(items) - 1, 0, -1):
        state, chance = uniform(state)
        j = np.uint64(int(chance * (i + 1)))
        items[i], items[j] = items[j], items[i]


@numba.njit
def stream(seed: np.uint64, key: int) -> np.uint64:
    """Returns the initial state of a separate random stream for this key."""
    return _scramble(seed + np.uint64(key))


@numba.njit
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """Returns the next state and a number in [0, 1), by SplitMix64, which is cheap to seed."""
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, np.int64(_scramble(state) >> np.uint64(11)) * 2.0**-53


@numba.njit
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
