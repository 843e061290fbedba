"""Metadata as JSON, and queries over it. Names and values reach SQLite as parameters only.

Reads the values of a store's sequences, and verifies their checksums.

The sequences that matched a query at one version of a store.

Serves a snapshot as batches: decides which sequences form each, and reads them.
"""

import hashlib
import json
import math
import re
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optree
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .._io.arrays import edges_of
from .._io.compiling import chances, compiled, permutation
from .._io.errors import InputError, check_choice, check_integer
from .source import (
    BATCHES_AHEAD,
    Batch,
    BufferPool,
    Ragged,
    ReadAll,
    Record,
    Serving,
    Source,
    Spec,
    as_column,
    empty_column,
)
from .store_connections import READ, DamageError, ReaderPool, naming_sequence, unreadable
from .store_format import (
    NO_CHECKSUM,
    RowFormat,
    check_entries,
    content_checksum,
    is_intact,
    read_header,
)

COLUMNS = ("id", "length")
VALUES = "values"
_NAME = re.compile(r'(?!.*__)[^"\\\x00-\x1f\ud800-\udfff]+')  # What a JSON path can hold.
_MAX_DEPTH = 200  # Well within the recursion limits of Python and of SQLite.
_COMPARISONS = {"eq": "IS", "ne": "IS NOT", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# A list or a dict would come out as its text. As a blob, it equals nothing.
_FIELD = """CASE WHEN json_type(metadata, ?) IN ('array', 'object') THEN x'00'
    ELSE json_extract(metadata, ?) END"""
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode_metadata(metadata: Mapping[str, Any]) -> str:
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dict, got {metadata!r:.60}")
    for name in metadata:
        if name == "metadata":
            raise InputError("give metadata as keywords: append(array, **metadata)")
        if name in (*COLUMNS, VALUES, "version"):
            raise InputError(f"the store has its own {name!r}; give the metadata another name")
        json_path(name)
    return _as_json({name: _json_value(name, value) for name, value in metadata.items()})


def json_path(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            "a metadata name must be text with no double quote, backslash, control character or "
            f"double underscore, got {name!r:.60}"
        )
    return f'$."{name}"'


def condition(query: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Returns the SQL condition for the sequences that match all of `query`, with parameters."""
    terms = ["1"]
    parameters: list[Any] = []
    for key, wanted in query.items():
        name, test = key.rsplit("__", 1) if "__" in key else (key, "eq")
        check_choice(f"the test in {key!r:.60}", test, [*_COMPARISONS, "in"])
        # Both sides go through one JSON parser, so equal floats stay equal.
        if name in COLUMNS:
            field, path = f"+{name}", []  # The sign keeps SQLite from reading text as numbers.
        else:
            field, path = _FIELD, [json_path(name)] * 2
        if test == "in":
            if isinstance(wanted, str | bytes | Mapping) or not isinstance(wanted, Iterable):
                raise InputError(f"{key:.60} must be a list of values, got {wanted!r:.60}")
            options = [_comparable(key, each) for each in wanted]
            or_missing = f" OR {field} IS NULL" if None in options else ""
            terms.append(f"({field} IN (SELECT value FROM json_each(?)){or_missing})")
            parameters += [*path, _as_json(options), *path * bool(or_missing)]
            continue
        value = _comparable(key, wanted)
        terms.append(f"{field} {_COMPARISONS[test]} json_extract(?, '$')")
        parameters += [*path, _as_json(value)]
        if test not in ("eq", "ne"):
            if value is None:
                raise InputError(f"{key:.60} must be a number or text, got None")
            # To SQLite, any text is greater than any number.
            terms.append(f"typeof({field}) IN (?, ?)")
            parameters += path + (["text"] * 2 if isinstance(value, str) else ["integer", "real"])
    return " AND ".join(terms), parameters


def _comparable(key: str, value: Any) -> Any:
    if isinstance(plain := _json_value(key, value), list | dict):
        raise InputError(
            f"{key:.60} must be one value, got {value!r:.60}; for several, use name__in"
        )
    return plain


def _json_value(name: str, value: Any, depth: int = 0) -> Any:
    """Converts a value to JSON types. Refuses what would not round-trip, or no query could find."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{name!r:.60} contains itself, or is nested over {_MAX_DEPTH} deep")
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") != "M":
        value = value.tolist()  # Arrays and their scalars, NumPy's or PyTorch's.
    if isinstance(value, list | tuple):
        return [_json_value(name, each, depth + 1) for each in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {
            _json_value(name, key): _json_value(name, each, depth + 1)
            for key, each in value.items()
        }
    if (
        value is None
        or (isinstance(value, int) and -(1 << 63) <= value < 1 << 63)
        or (isinstance(value, float) and math.isfinite(value))
        or (isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value))
    ):
        return value
    raise InputError(
        f"{name!r:.60} must be None, a boolean, an int64, a finite float, valid text with no NUL, "
        f"or a list or dict of those; got {value!r:.60}"
    )


# CROSS JOIN keeps the list as the outer loop, so rows come in its order with no sort.
_FROM_LIST = "FROM json_each(?) CROSS JOIN contents ON content = value"


class ReclaimedError(InputError):
    @classmethod
    def of(cls, path: str) -> "ReclaimedError":
        return cls(
            f"reclaim() has removed sequences of this selection from {path!r}; select again, and "
            "next time give reclaim the version to keep"
        )


class RowRanges(NamedTuple):
    """What to read from each of several sequences: `sizes` rows from `starts`, of `lengths`."""

    ids: NDArray[np.int64]
    keys: NDArray[np.int64]  # Keys of the SQL table `contents`.
    checksums: NDArray[np.int64]
    lengths: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def whole(
        cls, ids: NDArray, keys: NDArray, checksums: NDArray, lengths: NDArray
    ) -> "RowRanges":
        return cls(ids, keys, checksums, lengths, np.zeros_like(lengths), lengths)


@dataclass(frozen=True)
class Contents:
    """Reads the values of many sequences in one query."""

    readers: ReaderPool
    rows: RowFormat
    version: int  # At which the sequences were looked up.

    def read(self, ranges: RowRanges) -> NDArray:
        """Returns the rows of all the ranges, concatenated."""
        edges = edges_of(ranges.sizes)
        values = empty_column((int(edges[-1]), *(self.rows.shape or ())), self.rows.stored_dtype)
        self.read_into(values, edges[:-1], ranges)
        return values

    def read_into(self, values: NDArray, places: NDArray[np.int64], ranges: RowRanges) -> None:
        """Reads each range into `values`, starting at the row that `places` gives for it."""
        out = values.reshape(-1).view(np.uint8)
        spans = np.array([ranges.lengths, ranges.starts, ranges.sizes, places])
        spans *= self.rows.row_bytes
        if not self.rows.compress:
            return self._copy_all(out, ranges, spans)
        lengths, starts, sizes, places = spans
        planes, edges = np.empty(lengths.sum(), np.uint8), edges_of(lengths)
        self._copy_all(planes, ranges, np.array([lengths, 0 * starts, lengths, edges[:-1]]))
        return _interleave(planes, edges, starts, sizes, out, places, values.itemsize)

    def _copy_all(self, out: NDArray, ranges: RowRanges, spans: NDArray) -> None:
        """Copies the bytes that `spans` gives: its rows are lengths, starts, sizes and places."""
        columns = [ranges.keys.tolist(), ranges.checksums.tolist(), *spans.tolist()]

        def copy_one_by_one(database: sqlite3.Connection) -> None:
            if read_header(database).oldest_version > self.version:
                found = database.execute(f"SELECT 1 {_FROM_LIST}", [str(columns[0])]).fetchall()
                if len(found) < len(ranges.keys):
                    raise ReclaimedError.of(self.readers.path)
            for i, id in enumerate(ranges.ids.tolist()):
                with naming_sequence(id):
                    self._copy(out.data, [column[i : i + 1] for column in columns], database)

        try:
            self.readers.run(partial(self._copy, out.data, columns))
        except DamageError:
            self.readers.run(copy_one_by_one, READ)  # To find the sequence at fault.

    def _copy(
        self, out: memoryview, columns: list[list[int]], database: sqlite3.Connection
    ) -> None:
        """Checks and copies each blob before fetching the next, while it is in the CPU's cache."""
        (keys, *numbers), is_compressed, count = columns, self.rows.compress, 0
        with closing(database.execute(f"SELECT data {_FROM_LIST}", [str(keys)])) as blobs:
            for (blob,), checksum, length, start, size, place in zip(blobs, *numbers, strict=False):
                if checksum != NO_CHECKSUM and crc32c(blob) != checksum:
                    raise ValueError("its values do not match their checksum")
                data = zlib.decompress(blob) if is_compressed else blob
                if len(data) != length:
                    raise ValueError("its values have the wrong size")
                out[place : place + size] = data[start : start + size]
                count += 1
        if count < len(keys):
            raise ValueError("its values are missing")


@compiled
def _interleave(
    planes: NDArray,
    edges: NDArray,
    starts: NDArray,
    sizes: NDArray,
    out: NDArray,
    places: NDArray,
    width: int,
) -> None:
    """Undoes `encode`'s byte shuffle, for a range of each sequence. All numbers count bytes."""
    for i, place in enumerate(places):
        source = planes[edges[i] : edges[i + 1]].reshape(width, -1)
        target = out[place : place + sizes[i]].reshape(-1, width)
        for byte in range(width):
            plane = source[byte, starts[i] // width :]
            for j in range(len(target)):
                target[j, byte] = plane[j]


Condition = tuple[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    contents: Contents
    condition: Condition
    store_name: str
    version: int
    is_complete: bool  # Reclaiming may have taken sequences from an old version.
    # Columns of the SQL table `sequences`, sorted by id.
    ids: NDArray[np.int64]
    keys: NDArray[np.int64]
    content_keys: NDArray[np.int64]
    content_checksums: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def take(cls, readers: ReaderPool, condition: Condition, version: int | None) -> "Snapshot":
        def read(database: sqlite3.Connection) -> Snapshot:
            header = read_header(database)
            check_entries(database, header)
            wanted = header.version if version is None else version
            found = database.execute(
                f"SELECT id, key, content, {content_checksum(header)}, length FROM sequences "
                f"WHERE born <= ? AND (retired IS NULL OR retired > ?) AND {condition[0]}",
                [wanted, wanted, *condition[1]],
            )
            matches = np.fromiter(found, np.dtype((np.int64, 5)))
            is_complete = header.oldest_version <= wanted <= header.version
            columns = matches[matches[:, 0].argsort()].T.copy()
            contents = Contents(readers, header.rows, wanted)
            return cls(contents, condition, header.name, wanted, is_complete, *columns)

        return readers.run(read, READ)

    @property
    def path(self) -> str:
        return self.contents.readers.path

    def whole(self, chosen: NDArray) -> RowRanges:
        """Returns the ranges that read these sequences in full."""
        columns = self.ids, self.content_keys, self.content_checksums, self.lengths
        return RowRanges.whole(*(column[chosen] for column in columns))

    def describe(self) -> str:
        checksum = hashlib.sha256(self.store_name.encode() + self.keys.astype("<i8").tobytes())
        return f"{len(self.keys):,} sequences, sha256 {checksum.hexdigest()[:16]}"

    def columns(self, names: Sequence[str]) -> dict[str, NDArray]:
        """Returns an array for each field name, with one value per sequence."""
        own = {"id": self.ids, "length": self.lengths}
        wanted = [name for name in names if name not in own]
        columns = own | (self._metadata(wanted) if wanted else {})
        return {name: columns[name] for name in names}

    def _metadata(self, names: list[str]) -> dict[str, NDArray]:
        for name in names:
            json_path(name)

        def read(database: sqlite3.Connection) -> list[tuple]:
            header = read_header(database)
            texts = database.execute(
                "SELECT (SELECT metadata FROM sequences "
                f"WHERE key = listed.value AND {is_intact(header)}) FROM json_each(?) AS listed",
                [json.dumps(self.keys.tolist())],
            ).fetchall()
            if (None,) in texts:
                check_entries(database, header)
                if header.oldest_version > self.version:
                    raise ReclaimedError.of(self.path)
                raise unreadable(int(self.ids[texts.index((None,))]), "its entry is missing")
            return [tuple(map(json.loads(text).get, names)) for (text,) in texts]

        rows = self.contents.readers.run(read, READ)
        return {name: self._column(name, [row[i] for row in rows]) for i, name in enumerate(names)}

    def _column(self, name: str, values: list[Any]) -> NDArray:
        if None in values:
            raise InputError(
                f"sequence {self.ids[values.index(None)]} has no {name!r:.60}; "
                f"select({name:.60}__ne=None) leaves such sequences out"
            )
        return as_column(values, f"the metadata {name!r:.60} has")


LAYOUTS = ("padded", "ragged", "windows")
_BUFFERS, _BUFFER_BYTES = BATCHES_AHEAD + 4, 32 << 20  # More or larger batches come from `malloc`.
_Columns = dict[str, NDArray]  # For each field, a value per sequence.


@dataclass(frozen=True)
class BatchOptions:
    """The options of `Selection.batches` that only a store has."""

    layout: str
    window: int | None
    fields: Any
    pad_value: float
    follow: bool


class _BatchRequest(NamedTuple):
    ranges: RowRanges
    width: int | None  # The rows to pad to. None for ragged.
    columns: _Columns


class SequenceSource(Source):
    def __init__(
        self, snapshot: Snapshot, options: BatchOptions, serving: Serving, earlier: _Columns
    ) -> None:
        # `earlier` holds the previous snapshot's metadata, whose shapes and dtypes must not change.
        if not len(snapshot.keys):
            raise InputError(f"the selection has no sequences of {snapshot.path!r}")
        self._snapshot, self._batch_options = snapshot, options
        self.serving, self.follows = serving, options.follow
        self._share = serving.round_robin_share(len(snapshot.keys), "sequences")
        self.steps = self._share.steps
        names = {*optree.tree_leaves(options.fields)} - {VALUES}
        self._columns = snapshot.columns(sorted(names))
        for name, like in earlier.items():
            self._columns[name] = _cast_like(name, self._columns[name], like)

        rows = snapshot.contents.rows
        try:
            [padding] = rows._replace(rounds=True).cast(np.array([options.pad_value]))
        except InputError:
            got = f"{options.pad_value!s:.60}"
            raise InputError(f"pad_value must fit {rows.dtype}, got {got}") from None
        largest = (options.window or int(snapshot.lengths.max())) * rows.row_bytes
        pool = BufferPool(min(largest * serving.batch_size, _BUFFER_BYTES), _BUFFERS)
        self.read = _BatchReader(snapshot.contents, options.fields, padding, pool)
        row_shape, dtype = rows.shape or (), padding.dtype.name
        ragged = Ragged(Spec((None, *row_shape), dtype), Spec((None,), "int64"))
        padded = Spec((None, options.window, *row_shape), dtype)
        values = ragged if options.layout == "ragged" else padded
        specs = {name: Spec.of(column) for name, column in self._columns.items()}
        self.spec = optree.tree_map((specs | {VALUES: values}).get, options.fields)
        self.options = {"layout": options.layout, "window": options.window}
        self.snapshot = {"store_version": snapshot.version, "data": snapshot.describe()}

    def newest(self) -> Source:
        return self._at(None, self._columns)

    def as_recorded(self, snapshot: Record) -> Source:
        if "store_version" not in snapshot:
            return self
        version = check_integer("store_version", snapshot["store_version"], 0, (1 << 63) - 1)
        source = self._at(version, earlier={})
        if source.snapshot != snapshot and not source._snapshot.is_complete:
            raise InputError(
                f"cannot resume: {self._snapshot.path!r} no longer has version {version}, as after "
                "reclaim(); begin an epoch with set_epoch"
            )
        return source

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        return read_all(self._tasks(epoch, first_step), BATCHES_AHEAD)

    def _tasks(self, epoch: int, first_step: int) -> Iterator[_BatchRequest]:
        serving, snapshot, window = self.serving, self._snapshot, self._batch_options.window
        order, steps = np.arange(len(snapshot.keys)), np.arange(self.steps)
        widths = (
            _bucket_widths(snapshot.lengths) if self._batch_options.layout == "padded" else None
        )
        if serving.shuffle:
            order = permutation(len(order), serving.seed_for(epoch, "order"))
        if serving.shuffle and widths is not None:
            order = order[np.argsort(widths[order], kind="stable")]
            # All ranks take their steps in one order, so that none waits for another's long batch.
            steps = permutation(self.steps, serving.seed_for(epoch, "steps"))
        mine = order[serving.rank :: serving.world_size]
        starts_seed = serving.seed_for(epoch, "starts")

        for step in steps[first_step:].tolist():
            chosen = mine[self._share.batch(step)]
            ranges = snapshot.whole(chosen)
            if window is not None:
                sizes = np.minimum(ranges.lengths, window)
                fractions = chances(snapshot.ids[chosen], starts_seed)
                starts = (fractions * (ranges.lengths - sizes + 1)).astype(np.int64)
                ranges = ranges._replace(starts=starts, sizes=sizes)
            width = window if widths is None else int(widths[chosen].max())
            columns = {name: column[chosen] for name, column in self._columns.items()}
            yield _BatchRequest(ranges, width, columns)

    def _at(self, version: int | None, earlier: _Columns) -> "SequenceSource":
        snapshot = Snapshot.take(self._snapshot.contents.readers, self._snapshot.condition, version)
        return SequenceSource(snapshot, self._batch_options, self.serving, earlier)


def _cast_like(name: str, column: NDArray, like: NDArray) -> NDArray:
    if column.shape[1:] != like.shape[1:] or not (
        np.can_cast(column.dtype, like.dtype) and column.dtype.hasobject == like.dtype.hasobject
    ):
        raise InputError(
            f"the metadata {name!r:.60} was {Spec.of(like)} when the batches were made, and is now "
            f"{Spec.of(column)}; write it in one type, such as 0.0 for 0"
        )
    return column.astype(like.dtype)


@dataclass(frozen=True)
class _BatchReader:
    """Reads a batch of sequences, and lays it out as ragged, padded or windows."""

    contents: Contents
    fields: Any
    padding: np.generic
    pool: BufferPool

    def __call__(self, request: _BatchRequest) -> Batch:
        ranges, width, columns = request
        values = self._ragged(ranges) if width is None else self._padded(ranges, width)
        by_name = columns | {VALUES: values, "length": ranges.sizes}
        return optree.tree_map(by_name.get, self.fields)

    def _ragged(self, ranges: RowRanges) -> Ragged:
        edges = edges_of(ranges.sizes)
        values = self._empty(int(edges[-1]))
        self.contents.read_into(values, edges[:-1], ranges)
        return Ragged(values, edges)

    def _padded(self, ranges: RowRanges, width: int) -> NDArray:
        padded = self._empty(len(ranges.keys), width)
        padded[:, ranges.sizes.min() :] = self.padding
        self.contents.read_into(padded, np.arange(len(padded)) * width, ranges)
        return padded

    def _empty(self, *shape: int) -> NDArray:
        rows = self.contents.rows
        return self.pool.new_allocator()((*shape, *(rows.shape or ())), rows.stored_dtype)


def _bucket_widths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds lengths up to three significant bits: few shapes, and under a fifth of padding."""
    step = np.int64(1) << np.maximum(0, np.frexp(lengths)[1] - 3)
    return np.minimum(-(-lengths // step) * step, lengths.max())
