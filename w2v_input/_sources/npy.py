"""Maps and writes `.npy` files that do not fit in memory."""

from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._reading.unpacking import naming_errors
from .._util.errors import InputError
from .._util.threads import despite_parser_races


def map_npy(path: str) -> np.memmap:
    with naming_errors(path), open(path, "rb") as file:
        head = file.read(len(np.lib.format.MAGIC_PREFIX))
    if head != np.lib.format.MAGIC_PREFIX:
        advice = "; unzip it" if head.startswith(b"PK") else ""
        raise InputError(f"{path!r} is not a .npy file{advice}")
    try:
        return despite_parser_races(lambda: np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # A damaged header raises whatever Python's parser does.
        cause = "it is cut short" if "greater than file size" in str(error) else error
        raise InputError(f"cannot read {path!r}: {cause}") from error


class NpyWriter:
    """Writes a `.npy` file a block of rows at a time. NumPy leaves room for the count to grow."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.rows = file, 0

    def write(self, block: NDArray) -> None:
        is_first, self.rows = self._file.tell() == 0, self.rows + len(block)
        self._header = {
            "descr": np.lib.format.dtype_to_descr(block.dtype),
            "fortran_order": False,
            "shape": (self.rows, *block.shape[1:]),
        }
        if is_first:
            np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.write(np.ascontiguousarray(block).data)

    def finish(self) -> None:
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.flush()
