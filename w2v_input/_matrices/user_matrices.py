"""Validates the positive and negative matrices that a user supplies."""

import os

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._reading.npy import map_npy
from .._util.arrays import scan
from .._util.errors import MAX_IDS, InputError, check_id, check_integer
from .._util.storage.files import PathLike
from .._util.storage.paths import is_local

MatrixLike = ArrayLike | PathLike

# In a smaller matrix, the ids may stop at the number of rows by chance, with no transposition.
_MIN_ROWS_TO_SUSPECT = 32


def checked_matrices(
    positive: MatrixLike, negative: MatrixLike, context_size: int | None
) -> tuple[NDArray, NDArray, int]:
    """Checks that both are S x V ids below `context_size` (by default V). Returns all three."""
    if context_size is not None:
        context_size = check_integer("context_size", context_size, maximum=MAX_IDS)
    positive, negative = as_matrix("positive", positive), as_matrix("negative", negative)
    matrices = {"positive": positive, "negative": negative}
    (rows, width), (negative_rows, negative_width) = positive.shape, negative.shape
    got = f"got shapes {positive.shape} and {negative.shape}"
    if width != negative_width:
        hint = "; they look transposed, so pass positive.T and negative.T" * (rows == negative_rows)
        raise InputError(
            f"positive and negative must both be S x V, with a column for each word, {got}{hint}"
        )
    if context_size is not None:
        for name, matrix in matrices.items():
            check_cells(name, matrix, context_size)
        return positive, negative, context_size

    highest = {name: highest_id(name, matrix) for name, matrix in matrices.items()}
    name = max(highest, key=highest.__getitem__)
    ids_fit_rows = rows == negative_rows != width and highest[name] < rows
    if highest[name] >= width:
        hint = "if they are transposed, pass positive.T and negative.T; " * ids_fit_rows
        raise InputError(
            f"{name} must hold ids from 0 to {width - 1}, one for each column, got "
            f"{highest[name]}; {hint}if contexts have ids of their own, give context_size"
        )
    if ids_fit_rows and _MIN_ROWS_TO_SUSPECT <= rows < 0.9 * width and highest[name] >= 0.9 * rows:
        raise InputError(
            f"positive and negative look transposed: they must be S x V, {got} with ids up to "
            f"{highest[name]}; pass positive.T and negative.T, or confirm with context_size={width}"
        )
    return positive, negative, width


def as_matrix(name: str, value: MatrixLike) -> NDArray:
    """Returns a value as a matrix. A `.npy` file is memory-mapped, and an array is not copied."""
    if isinstance(value, str | os.PathLike):
        value = _map_npy(name, os.path.expanduser(value))
    try:
        matrix = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix: {error}") from error
    if matrix.ndim == 0 or np.ma.is_masked(value):
        raise InputError(f"{name} must be a dense matrix of ids, got a {type(value).__name__}")
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix, got shape {matrix.shape}")
    if matrix.size == 0:
        raise InputError(f"{name} is empty: it has shape {matrix.shape}")
    if matrix.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold integer ids, got {matrix.dtype}")
    return matrix


def check_cells(name: str, matrix: NDArray, id_count: int) -> None:
    check_id(name, highest_id(name, matrix), id_count)


def highest_id(name: str, matrix: NDArray) -> int:
    """Returns the highest id. Reads every cell once, and refuses any that cannot be an id."""
    highest = 0
    for cells in scan(matrix):
        if cells.dtype.kind == "f":
            whole = np.isfinite(cells) & (cells == np.rint(cells))
            if not whole.all():
                raise InputError(f"{name} must hold integer ids, got {cells[~whole][0]!s}")
        if cells.min() < 0:
            raise InputError(f"{name} must hold no negative ids, got {cells.min()}")
        highest = max(highest, int(cells.max()))
    if matrix.dtype.kind == "f" and highest >= 2 ** (np.finfo(matrix.dtype).nmant + 1):
        raise InputError(f"{name} has ids up to {highest}, which {matrix.dtype} may have rounded")
    return highest


def _map_npy(name: str, path: str) -> NDArray:
    if not is_local(path):
        raise InputError(f"{name} is memory-mapped, so it must be a local file, got {path!r}")
    try:
        return map_npy(path)
    except InputError as error:
        raise InputError(f"{name} must be a whole .npy file: {error}") from error
