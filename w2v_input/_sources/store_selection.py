"""`Selection`: the sequences of a store that matched a query, and their batches.

Values are read only when they are needed, and verified against their checksums.
The names and values in a query reach SQLite as parameters only.
"""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import optree
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .._io.arrays import edges_of
from .._io.compiling import chances, compiled
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, check_choice, check_integer
from .batches import Batches, ReadAll, Record, Serving, Source
from .columns import Batch, BufferPool, Ragged, Spec, as_column, spec_of
from .store_connections import Database, unreadable
from .store_format import (
    COLUMNS,
    MAX_VERSION,
    NO_CHECKSUM,
    VALUES,
    Header,
    RowFormat,
    Tables,
    as_json,
    checked_sequence,
    json_path,
    json_value,
    read_header,
)

Condition = tuple[str, dict[str, Any]]  # SQL, and its parameters.
_Columns = dict[str, NDArray]  # For each field, a value per sequence.
_Task = tuple["RowRanges", int | None, _Columns]  # The int is the rows to pad to, unless ragged.

# What a selection holds of each entry.
SELECTED = np.dtype([(name, np.int64) for name in ("id", "key", "content", "checksum", "length")])
_COMPARISONS = {"eq": "IS", "ne": "IS NOT", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# A list or a dict would come out as its text. As a blob, it equals nothing.
_FIELD = """CASE WHEN json_type(metadata, {0}) IN ('array', 'object') THEN x'00'
    ELSE json_extract(metadata, {0}) END"""
# A row for each listed key, in the list's order. It is NULL if the values are missing.
_BLOBS = """SELECT data FROM json_each(?)
    LEFT JOIN contents ON content = value AND typeof(data) = 'blob'"""

_READ_BYTES = 1 << 22
_PARALLEL_BYTES = 1 << 16  # For shorter sequences, passing the GIL costs more than threads gain.
# The pool of memory for batches. More or larger ones come from `malloc`.
_BUFFERS = Source.ahead + 4
_BUFFER_BYTES = 32 << 20


def condition_for(query: Mapping[str, Any]) -> Condition:
    """Returns the SQL condition for the sequences that match all of `query`."""
    terms = ["1"]
    parameters: dict[str, Any] = {}

    def bind(value: str) -> str:
        name = f"p{len(parameters)}"
        parameters[name] = value
        return f":{name}"

    for key, wanted in query.items():
        name, test = key.rsplit("__", 1) if "__" in key else (key, "eq")
        check_choice(f"the test in {key!r:.60}", test, [*_COMPARISONS, "in"])
        # The "+" keeps SQLite from converting text to match an integer column.
        field = f"+{name}" if name in COLUMNS else _FIELD.format(bind(json_path(name)))

        # Both sides go through one JSON parser, so equal floats stay equal.
        if test == "in":
            if isinstance(wanted, str | bytes | Mapping) or not isinstance(wanted, Iterable):
                raise InputError(f"{key:.60} must be a list of values, got {wanted!r:.60}")
            options = [_comparable(key, each) for each in wanted]
            listed = f"{field} IN (SELECT value FROM json_each({bind(as_json(options))}))"
            terms.append(f"({listed} OR {field} IS NULL)" if None in options else listed)
            continue

        value = _comparable(key, wanted)
        terms.append(f"{field} {_COMPARISONS[test]} json_extract({bind(as_json(value))}, '$')")
        if test not in ("eq", "ne"):
            if value is None:
                raise InputError(f"{key:.60} must be a number or text, got None")
            # To SQLite, any text is greater than any number.
            types = "'text'" if isinstance(value, str) else "'integer', 'real'"
            terms.append(f"typeof({field}) IN ({types})")
    return " AND ".join(terms), parameters


def _comparable(key: str, value: Any) -> Any:
    if isinstance(plain := json_value(key, value), list | dict):
        raise InputError(
            f"{key:.60} must be one value, got {value!r:.60}; for several, use name__in"
        )
    return plain


def _missing(connection: sqlite3.Connection, version: int, id: int) -> Exception:
    """Returns the error for a sequence that was selected at `version`, and is gone."""
    if read_header(connection).oldest_version <= version:
        return unreadable(id, "it is missing")
    return InputError(
        f"reclaim() has removed sequence {id} of this selection; select again, and next time give "
        "reclaim the version to keep"
    )


class RowRanges(NamedTuple):
    """The rows to read from each of several sequences, with one query."""

    entries: NDArray  # Of the dtype `SELECTED`.
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    places: NDArray[np.int64]  # The row of the result at which each range begins.

    @classmethod
    def whole(cls, entries: NDArray) -> "RowRanges":
        sizes = entries["length"].copy()
        return cls(entries, np.zeros_like(sizes), sizes, np.cumsum(sizes) - sizes)

    def copy(self, values: NDArray, header: Header, connection: sqlite3.Connection) -> None:
        """Checks and copies each blob before fetching the next, while it is in the CPU's cache.

        `header` has the version at which the entries were selected.
        """
        entries, *spans = self
        rows = header.rows
        out = values.reshape(-1).view(np.uint8).data
        in_bytes = np.array([entries["length"], *spans]) * rows.row_bytes
        wanted = entries["id"].tolist(), entries["checksum"].tolist(), *in_bytes.tolist()

        with closing(connection.execute(_BLOBS, [str(entries["content"].tolist())])) as blobs:
            found = zip(blobs, *wanted, strict=True)
            for (blob,), id, checksum, length, start, size, place in found:
                if blob is None:
                    raise _missing(connection, header.version, id)
                if checksum != NO_CHECKSUM and crc32c(blob) != checksum:
                    raise unreadable(id, "its values do not match their checksum")
                try:
                    data = zlib.decompress(blob) if rows.compress else blob
                except zlib.error as error:
                    raise unreadable(id, error) from error
                if len(data) != length:
                    raise unreadable(id, "its values have the wrong size")

                if rows.compress:
                    _unshuffle(data, start, out[place : place + size], values.itemsize)
                else:
                    out[place : place + size] = data[start : start + size]


@compiled
def _unshuffle(data: bytes, start: int, out: memoryview, width: int) -> None:
    """Undoes `encode`'s byte shuffle. All numbers count bytes."""
    planes = np.frombuffer(data, np.uint8).reshape(width, -1)
    values = np.frombuffer(out, np.uint8).reshape(-1, width)
    for byte in range(width):
        plane = planes[byte, start // width :]
        for i in range(len(values)):
            values[i, byte] = plane[i]


class StoreBatches(Batches):
    """The `Batches` of a `Selection`."""

    @property
    def version(self) -> int:
        """The version of the store that was last served, which `reclaim` must keep."""
        return self._source.snapshot["store_version"]


class Selection:
    """A snapshot of the sequences that matched a query. Later writes do not change it."""

    def __init__(self, database: Database, condition: Condition, version: int | None) -> None:
        def read(connection: sqlite3.Connection) -> tuple[Header, NDArray]:
            tables = Tables(connection)
            tables.check_entries()
            where, parameters = condition
            found = tables.execute(
                f"SELECT id, key, content, {tables.content_checksum}, length FROM sequences "
                f"WHERE born <= :version AND (retired IS NULL OR retired > :version) AND {where}",
                parameters | {"version": tables.header.version if version is None else version},
            )
            return tables.header, np.fromiter(found, SELECTED)

        header, entries = database.read(read)
        self._database = database
        self._condition = condition
        self._entries = entries[entries["id"].argsort()]
        self._is_pinned = version is not None
        # Reclaiming may have taken sequences from an old version.
        self._is_complete = version is None or header.oldest_version <= version <= header.version
        self._header = header if version is None else replace(header, version=version)

    @property
    def version(self) -> int:
        """The version of the store that the sequences were selected from."""
        return self._header.version

    @property
    def ids(self) -> list[int]:
        """The ids of the selected sequences, in ascending order."""
        return self._entries["id"].tolist()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[NDArray]:
        """Yields the sequences as arrays, in the order of `ids`."""
        if not len(self):
            return
        rows = self._header.rows
        reads = np.cumsum(self._entries["length"]) * rows.row_bytes // _READ_BYTES
        for entries in np.split(self._entries, np.flatnonzero(np.diff(reads)) + 1):
            ranges = RowRanges.whole(entries)
            values = rows.empty(int(ranges.sizes.sum()))
            self._database.read(partial(ranges.copy, values, self._header), transaction=None)
            for start, stop in pairwise(edges_of(ranges.sizes).tolist()):
                yield values[start:stop]
            del values  # So that the next read can reuse the memory.

    def batches(
        self,
        batch_size: int,
        layout: str = "padded",
        *,
        window: int | None = None,
        fields: Any = VALUES,
        pad_value: float = 0,
        follow: bool = False,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
    ) -> StoreBatches:
        """Returns shuffled batches that serve each sequence once per epoch.

            model.fit(store.select().batches(64, fields=("values", "speaker")).dataset())

        Args:
            batch_size: The number of sequences in one rank's batch.
            layout: "padded" batches sequences of similar length. "ragged" has no padding.
                "windows" takes `window` rows of each sequence, from a fresh random start.
            window: The rows in a window. A shorter sequence is padded.
            fields: What a batch holds: "values", "length", "id" or the name of some metadata, or
                tuples and dicts of those.
            pad_value: The value to pad with.
            follow: Repeat the query for each epoch, to include what has been written since.
            shuffle: If false, sequences come in the order of `ids`.
            seed: The random seed. With the data, the epoch and the step, it determines a batch.
            rank: Which of the `world_size` shares to serve. Both default to those of
                `torch.distributed`, if that is set up.
            world_size: The number of processes that train together.
            threads: Reading threads. By default one per core, or just one for short sequences.
        """
        serving = Serving(batch_size, shuffle, seed, rank, world_size)
        if check_choice("layout", layout, ("padded", "ragged", "windows")) == "windows":
            window = check_integer("window", window)
        elif window is not None:
            raise InputError(f"window applies to layout='windows', and the layout is {layout!r}")
        if follow and self._is_pinned:
            raise InputError("follow takes the newest version, so give select() none")
        if serving.world_size > 1 and not self._is_pinned:
            raise InputError(
                "ranks must agree on the sequences, and a write may fall between their queries; "
                "give every rank's select() the same version"
            )

        fields = _checked_fields(fields)
        source = _SequenceSource(self, serving, layout, window, fields, pad_value, bool(follow))
        rows = self._header.rows
        is_short = self._entries["length"].mean() * rows.row_bytes < _PARALLEL_BYTES
        if threads is None and is_short and not rows.compress:
            threads = 1
        return StoreBatches(source, threads)

    def _snapshot(self) -> Record:
        """Identifies these sequences in a saved state."""
        keys = self._entries["key"].astype("<i8").tobytes()
        checksum = hashlib.sha256(self._header.name.encode() + keys).hexdigest()[:16]
        data = f"{len(self):,} sequences, sha256 {checksum}"
        return {"store_version": self.version, "data": data}

    def _at(self, version: int | None) -> "Selection":
        """Repeats the query at a version of the store, or with None, at the current one."""
        return Selection(self._database, self._condition, version)

    def _columns(self, names: list[str]) -> _Columns:
        """Returns these fields of the metadata."""

        def read(connection: sqlite3.Connection) -> list[tuple]:
            tables = Tables(connection)
            texts = tables.execute(
                "SELECT (SELECT metadata FROM sequences "
                f"WHERE key = listed.value AND {tables.is_intact}) FROM json_each(?) AS listed",
                [json.dumps(self._entries["key"].tolist())],
            ).fetchall()
            if (None,) in texts:
                tables.check_entries()
                raise _missing(connection, self.version, self.ids[texts.index((None,))])
            return [tuple(map(json.loads(text).get, names)) for (text,) in texts]

        rows = self._database.read(read) if names else []
        columns = {}
        for index, name in enumerate(names):
            values = [row[index] for row in rows]
            if None in values:
                raise InputError(
                    f"sequence {self.ids[values.index(None)]} has no {name!r:.60}; "
                    f"select({name:.60}__ne=None) leaves such sequences out"
                )
            columns[name] = as_column(values, f"the metadata {name!r:.60} has")
        return columns


def _checked_fields(fields: Any) -> Any:
    if isinstance(fields, str):
        json_path(fields)
        return fields
    if isinstance(fields, dict) and fields:
        return {name: _checked_fields(each) for name, each in fields.items()}
    if isinstance(fields, tuple | list) and fields:
        return tuple(map(_checked_fields, fields))
    raise InputError(f"fields must be names, or tuples and dicts of names, got {fields!r:.60}")


def _checked_padding(value: Any, rows: RowFormat) -> np.generic:
    if isinstance(value, Real):
        with suppress(InputError):
            return rows._replace(rounds=True).cast(checked_sequence([value]))[0]
    raise InputError(f"pad_value must be a number that fits {rows.dtype}, got {value!r:.60}")


@dataclass(eq=False)
class _SequenceSource(Source):
    """Plans a selection's batches. `_BatchReader` reads them."""

    selection: Selection
    serving: Serving
    layout: str
    window: int | None
    fields: Any
    pad_value: float
    follows: bool = False

    def __post_init__(self) -> None:
        selection = self.selection
        entries = selection._entries
        header = selection._header
        if not len(entries):
            raise InputError(f"the selection has no sequences of {selection._database.path!r}")
        self._share = self.serving.round_robin_share(len(entries), "sequences")
        self.steps = self._share.steps

        names = {*optree.tree_leaves(self.fields)} - {VALUES, *COLUMNS}
        self._metadata = selection._columns(sorted(names))

        rows = header.rows
        padding = _checked_padding(self.pad_value, rows)
        largest = (self.window or int(entries["length"].max())) * rows.row_bytes
        pool = BufferPool(min(largest * self.serving.batch_size, _BUFFER_BYTES), _BUFFERS)
        self.read = _BatchReader(selection._database, header, self.fields, padding, pool)

        specs = spec_of(self._metadata | {name: entries[name] for name in COLUMNS})
        if self.layout == "ragged":
            specs[VALUES] = spec_of(Ragged(rows.empty(0), entries["length"]))
        else:
            specs[VALUES] = Spec((None, self.window, *(rows.shape or ())), padding.dtype.name)
        self.spec = optree.tree_map(specs.get, self.fields)

        self.snapshot = selection._snapshot()
        self.options = {"layout": self.layout, "window": self.window}

    def newest(self) -> Source:
        """Repeats the query. The metadata keeps its shapes and dtypes."""
        source = replace(self, selection=self.selection._at(None))
        for name, earlier in self._metadata.items():
            source._metadata[name] = _cast_like(name, source._metadata[name], earlier)
        source.spec = self.spec
        return source

    def as_recorded(self, snapshot: Record) -> Source:
        if "store_version" not in snapshot:
            return self
        version = check_integer("store_version", snapshot["store_version"], 0, MAX_VERSION)
        selection = self.selection._at(version)
        if selection._snapshot() != snapshot and not selection._is_complete:
            raise InputError(
                f"cannot resume: {selection._database.path!r} no longer has version "
                f"{version}, as after reclaim(); begin an epoch with set_epoch"
            )
        return replace(self, selection=selection)

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        return read_all(self._tasks(epoch, first_step))

    def _tasks(self, epoch: int, first_step: int) -> Iterator[_Task]:
        serving = self.serving
        entries = self.selection._entries
        order = serving.order(len(entries), epoch, "order")
        steps = np.arange(self.steps)
        widths = _bucket_widths(entries["length"]) if self.layout == "padded" else None
        if serving.shuffle and widths is not None:
            order = order[np.argsort(widths[order], kind="stable")]
            # All ranks take their steps in one order, so that none waits for another's long batch.
            steps = serving.order(self.steps, epoch, "steps")
        mine = order[serving.rank :: serving.world_size]
        starts_seed = serving.seed_for(epoch, "starts")

        for step in steps[first_step:].tolist():
            chosen = mine[self._share.batch(step)]
            ranges = RowRanges.whole(entries.take(chosen))
            if self.window:
                sizes = np.minimum(ranges.sizes, self.window)
                fractions = chances(entries["id"][chosen], starts_seed)
                starts = (fractions * (ranges.sizes - sizes + 1)).astype(np.int64)
                ranges = ranges._replace(starts=starts, sizes=sizes)
            width = self.window if widths is None else int(widths[chosen].max())
            metadata = {name: column[chosen] for name, column in self._metadata.items()}
            yield ranges, width, metadata


def _cast_like(name: str, column: NDArray, like: NDArray) -> NDArray:
    if column.shape[1:] != like.shape[1:] or not (
        np.can_cast(column.dtype, like.dtype) and column.dtype.hasobject == like.dtype.hasobject
    ):
        raise InputError(
            f"the metadata {name!r:.60} was {spec_of(like)} when the batches were made, and is now "
            f"{spec_of(column)}; write it in one type, such as 0.0 for 0"
        )
    return column.astype(like.dtype)


def _bucket_widths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds lengths up to three significant bits: few shapes, and under a fifth of padding."""
    step = np.int64(1) << np.maximum(0, np.frexp(lengths)[1] - 3)
    return np.minimum(-(-lengths // step) * step, lengths.max())


@dataclass(frozen=True)
class _BatchReader:
    """Reads a batch of sequences, and lays it out as ragged, padded or windows."""

    database: Database
    header: Header
    fields: Any
    padding: np.generic
    pool: BufferPool

    def __call__(self, task: _Task) -> Batch:
        ranges, width, metadata = task
        sizes = ranges.sizes
        empty = partial(self.header.rows.empty, allocate=self.pool.new_allocator())
        by_name: Record = metadata | {"id": ranges.entries["id"].copy(), "length": sizes}
        if width is None:
            edges = edges_of(sizes)
            values = empty(int(edges[-1]))
            by_name[VALUES] = Ragged(values, edges)
        else:
            values = by_name[VALUES] = empty(len(sizes), width)
            values[:, sizes.min() :] = self.padding
            ranges = ranges._replace(places=np.arange(len(sizes)) * width)
        self.database.read(partial(ranges.copy, values, self.header), transaction=None)
        return optree.tree_map(by_name.get, self.fields)
