"""Lines of text as UTF-8 bytes. Unlike strings, they are compact, and move without the GIL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

_LF, _CR, _SPACE = b"\n\r "


@dataclass(frozen=True)
class Lines:
    data: NDArray[np.uint8]
    spans: NDArray[np.int64]  # (lines, 2) Start and stop, without the line end.

    @classmethod
    def of(cls, text: bytes) -> "Lines":
        """Blank lines are left out."""
        data = np.frombuffer(text, np.uint8)
        return cls(data, _find_lines(data))

    @classmethod
    def joined(cls, parts: Sequence["Lines"]) -> "Lines":
        starts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
        spans = [part.spans + start for part, start in zip(parts, starts, strict=True)]
        return cls(np.concatenate([part.data for part in parts]), np.concatenate(spans))

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.spans.nbytes

    def take(self, indices: NDArray) -> "Lines":
        return Lines(*_pack(self.data, self.spans.take(indices, axis=0)))

    def strings(self, indices: NDArray) -> NDArray[np.object_]:
        text = str(self.take(indices).data.data, "utf-8")
        return np.fromiter(text.split("\n"), np.object_, len(indices))


@numba.njit(cache=True, nogil=True)
def _find_lines(data: NDArray) -> NDArray:
    most = 1
    for i in range(len(data)):
        most += (data[i] == _LF) | (data[i] == _CR)
    ends = np.empty(most, np.int64)
    found = 0
    for i in range(len(data)):
        if data[i] == _LF or data[i] == _CR:
            ends[found] = i
            found += 1
    ends[found] = len(data)

    spans = np.empty((most, 2), np.int64)
    kept = start = 0
    for end in ends:
        for i in range(start, end):
            if data[i] > _SPACE:
                spans[kept, 0], spans[kept, 1] = start, end
                kept += 1
                break
        start = int(end) + 1
    return spans[:kept].copy()


@numba.njit(cache=True, nogil=True)
def _pack(data: NDArray, spans: NDArray) -> tuple[NDArray, NDArray]:
    """Copies lines end to end, with a line feed after each."""
    packed = np.empty((spans[:, 1] - spans[:, 0]).sum() + len(spans), np.uint8)
    new_spans, at = np.empty_like(spans), 0
    for i in range(len(spans)):
        line = data[spans[i, 0] : spans[i, 1]]
        place = packed[at : at + len(line)]
        for j in range(len(line)):
            place[j] = line[j]
        packed[at + len(line)] = _LF
        new_spans[i, 0], new_spans[i, 1] = at, at + len(line)
        at += len(line) + 1
    return packed, new_spans
