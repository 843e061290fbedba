"""Reads files through a user's function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import optree

from ..._util.errors import InputError
from ..._util.threads import retry_on_parser_race
from ..buffers import Empty
from ..columns import as_column
from ..source import Batch
from .reader import Chunk, Reader, Survey
from .samples import Samples, bytes_of, count_of, joined, spec_of


class FunctionReader(Reader):
    """Reads each file as one chunk. Only calling the function shows what a file holds."""

    def __init__(self, function: Callable[[str], Any], paths: Sequence[str]) -> None:
        self._function, self._surveys = function, {}
        for path in paths:
            samples = self._call(path)
            self._spec, self._surveys[path] = spec_of(samples), _survey(samples)
            if count_of(samples):
                break

    def key(self, limit: int) -> list[object]:
        # Editing a function keeps its name, but usually changes its result for the first file.
        name = getattr(self._function, "__qualname__", type(self._function).__qualname__)
        return ["function", name, list(self._surveys.values())[-1]]

    def spec(self, path: str) -> Batch:
        return self._spec

    def survey(self, path: str, limit: int) -> Survey:
        return self._surveys.get(path) or _survey(self._call(path))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        # A copy: the function may reuse its arrays, or return a memory map that is not yet read.
        return joined([self._call(path)], empty)

    def _call(self, path: str) -> Samples:
        def call() -> Any:
            result = self._function(path)
            return list(result) if isinstance(result, Iterator) else result

        try:
            result = retry_on_parser_race(call)
        except Exception as error:
            raise InputError(f"cannot read {path!r}: {type(error).__name__}: {error}") from error
        origin = f"for {path!r}, the reader gives"
        samples = _columns(result, origin)
        shapes = [column.shape for column in optree.tree_leaves(samples)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise InputError(
                f"{origin} shapes {shapes!s:.200}; it must give an array with a sample a row, or a "
                "tuple or a dict of arrays of one length"
            )
        return samples


def _columns(result: Any, origin: str) -> Samples:
    if isinstance(result, Mapping):
        return {name: _columns(result[name], origin) for name in sorted(result)}
    if isinstance(result, tuple):
        return tuple(_columns(each, origin) for each in result)
    if isinstance(result, list) and result and isinstance(result[0], tuple | Mapping):
        raise InputError(
            f"{origin} a {type(result[0]).__name__} for each sample; return the columns, as in "
            "(inputs, labels)"
        )
    return as_column(result, origin)


def _survey(samples: Samples) -> Survey:
    return Survey(repr(spec_of(samples)), [Chunk(0, 0, count_of(samples), bytes_of(samples))])
