"""Reads the values of many sequences in one query."""

import json
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._errors import InputError
from .connections import Connection
from .rows import Rows

# CROSS JOIN keeps the list as the outer loop, so rows come in its order with no sort.
_FROM_LIST = "FROM json_each(?) AS wanted CROSS JOIN contents ON born ="
_WHOLE = f"SELECT data {_FROM_LIST} wanted.value"
_PARTS = f"""
    SELECT substr(data, json_extract(value, '$[1]') + 1, json_extract(value, '$[2]'))
    {_FROM_LIST} json_extract(value, '$[0]')
"""


@dataclass(frozen=True)
class Contents:
    path: str
    connection: Connection
    rows: Rows

    def whole(self, keys: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray:
        """The sequences, end to end."""
        return self._read(_WHOLE, keys, lengths)

    def parts(self, keys: NDArray, lengths: NDArray, starts: NDArray, sizes: NDArray) -> NDArray:
        """`sizes` rows of each sequence from its start, end to end."""
        if self.rows.compress:
            shifts = (np.cumsum(lengths) - lengths + starts) - (np.cumsum(sizes) - sizes)
            return self.whole(keys, lengths)[np.arange(sizes.sum()) + shifts.repeat(sizes)]
        row_bytes = self.rows.row_bytes
        return self._read(_PARTS, np.c_[keys, starts * row_bytes, sizes * row_bytes], sizes)

    def decoded(self, found: list[tuple[bytes]], lengths: NDArray) -> NDArray:
        try:
            return self.rows.decode(next(zip(*found, strict=True), ()), lengths)
        except (zlib.error, TypeError) as error:
            raise InputError(f"{self.path!r} is damaged: {error}") from error

    def reclaimed(self) -> InputError:
        return InputError(
            f"reclaim() has removed sequences of this selection from {self.path!r}; select "
            "again, and next time give reclaim the version to keep"
        )

    def _read(self, query: str, wanted: NDArray, lengths: NDArray) -> NDArray:
        with self.connection.held() as database:
            found = database.execute(query, [json.dumps(wanted.tolist())]).fetchall()
        if len(found) < len(wanted):
            raise self.reclaimed()
        return self.decoded(found, lengths)
