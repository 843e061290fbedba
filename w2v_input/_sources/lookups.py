"""Converts a file of candidate lists into rows of the look-up table, and caches the result.

Draws the inputs of a batch of examples, and fetches their vectors.

`SampledLookups`: the source for examples whose vectors are looked up by id.
"""

import hashlib
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.fields import IdLines, read_id_lines
from .._corpus.files import NpyWriter, check_encoding, map_npy
from .._io.compiling import address_of, compiled, madvise, permuted, shuffle, stream, uniform
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, check_integer
from .._io.files import PathLike, replacing
from .._io.limits import memory_size
from .._io.paths import local_path
from .batches import Batches
from .cache import FileInfo, digest, entry_folder, locked, read_notes, write_notes
from .lookup_table import UNKNOWN, LookupTable
from .source import (
    BATCHES_AHEAD,
    Batch,
    ReadAll,
    Serving,
    Source,
    Spec,
    average,
    dtype_of_mean,
    gather,
)


class ListIndex(NamedTuple):
    """Example i is `rows[starts[i] : starts[i + 1]]`: its target, then its candidates."""

    starts: FileInfo
    rows: FileInfo
    examples: int
    sha256: str


def index_lists(
    candidates: FileInfo, table: LookupTable, encoding: str, cache_dir: PathLike | None
) -> ListIndex:
    sources = [file.path for file in (candidates, table.vectors_file, table.ids_file) if file]
    folder = entry_folder(cache_dir, "lists", sources, encoding)
    # New lists get new names, since an older source may still map the old index.
    inputs = digest([candidates, table.ids_file, table.rows])
    paths = folder / f"{inputs}-starts.npy", folder / f"{inputs}-rows.npy"

    def stamp() -> str:
        return digest([inputs, [FileInfo.at(path) for path in paths if path.exists()]])

    with locked(folder):
        notes = read_notes(folder)
        if notes.get("stamp") != stamp():
            with replacing(paths[0]) as starts, replacing(paths[1]) as rows:
                count, sha256 = _write_index(candidates, table, encoding, starts, rows)
            notes = {"stamp": stamp(), "count": count, "sha256": sha256}
            write_notes(folder, notes)
            for outdated in {*folder.glob("*.npy")} - {*paths}:
                with suppress(PermissionError):  # Windows keeps it while it is mapped.
                    outdated.unlink()
        starts_file, rows_file = map(FileInfo.at, paths)
        return ListIndex(starts_file, rows_file, notes["count"], notes["sha256"])


def _write_index(
    candidates: FileInfo, table: LookupTable, encoding: str, starts_path: Path, rows_path: Path
) -> tuple[int, str]:
    dtype = np.uint32 if table.rows <= 1 << 32 else np.int64
    checksum = hashlib.sha256()
    find_rows = table.row_finder(rows_path.parent)
    with starts_path.open("wb") as starts_file, rows_path.open("wb") as rows_file:
        starts, rows = NpyWriter(starts_file), NpyWriter(rows_file)
        starts.write(np.zeros(1, np.int64))
        for lines in read_id_lines(candidates.path, encoding, of_ids=True):
            ends = np.cumsum(lines.lengths + 1)
            ids = np.insert(lines.items, np.cumsum(lines.lengths) - lines.lengths, lines.ids)
            found = find_rows(ids)
            _check_known(lines, ends, ids, found, table)
            starts.write(rows.rows + ends)
            rows.write(found.astype(dtype))
            found[ends - 1] = ~found[ends - 1]  # So that the checksum shows where lists end.
            checksum.update(found.astype("<i8").data)
        if not rows.rows:
            raise InputError(f"there are no candidate lists in {candidates.path!r}")
        starts.finish()
        rows.finish()
    candidates.check_unchanged()
    return starts.rows - 1, checksum.hexdigest()[:16]


def _check_known(
    lines: IdLines, ends: NDArray, ids: NDArray, rows: NDArray, table: LookupTable
) -> None:
    if (is_unknown := rows == UNKNOWN).any():
        first = is_unknown.argmax()
        by_row = f"the table, whose ids are its rows, 0 to {table.rows - 1}, unless you give ids="
        known = repr(table.ids_file.path) if table.ids_file else by_row
        line = lines.numbers[np.searchsorted(ends, first, side="right")]
        raise InputError(
            f"line {line} of {lines.name!r} has the id {ids[first]}, which is not in {known}"
        )


_MEMORY_SHARE = 0.8  # Files larger than this share of memory will not stay in the page cache.
_PAGE, _WILL_NEED = mmap.PAGESIZE, getattr(mmap, "MADV_WILLNEED", None)


@dataclass
class Fetcher:
    lists: ListIndex
    table: FileInfo
    k: int
    mean: bool
    serving: Serving

    def __call__(self, task: tuple[slice, int, int]) -> tuple[NDArray, NDArray]:
        """Returns `(inputs, targets)` for a slice of this rank's share and the epoch's seeds."""
        batch, order_seed, draw_seed = task
        self.table.check_unchanged()  # Reading the memory map of a shortened file would crash.
        starts, rows, vectors = self._mapped
        rank, ranks = self.serving.rank, self.serving.world_size
        examples = np.arange(rank + ranks * batch.start, rank + ranks * batch.stop, ranks)
        if self.serving.shuffle:
            examples = permuted(examples, self.lists.examples, order_seed)
        if self._exceeds_memory:
            _request_rows(starts, examples, examples + 2)
            _request_rows(rows, starts[examples], starts[examples + 1])
        inputs, targets = _draw(starts, rows, examples, self.k, draw_seed)
        if self._exceeds_memory:
            wanted = np.unique(np.append(inputs, targets))
            _request_rows(vectors, wanted, wanted + 1)
        return (average if self.mean else gather)(vectors, inputs), gather(vectors, targets)

    @property
    def _files(self) -> list[FileInfo]:
        return [self.lists.starts, self.lists.rows, self.table]

    @cached_property
    def _exceeds_memory(self) -> bool:
        size = sum(file.size for file in self._files)
        return _WILL_NEED is not None and size > _MEMORY_SHARE * memory_size()

    @cached_property
    def _mapped(self) -> list[NDArray]:
        mapped = [map_npy(file.path) for file in self._files]
        for file, array in zip(self._files, mapped, strict=True):
            file.check_unchanged()
            if self._exceeds_memory:  # The system's read-ahead would push the wanted pages out.
                array.base.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]
        return [array.view(np.ndarray) for array in mapped]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the memory maps out, since pickling one would copy its whole file."""
        return {name: value for name, value in vars(self).items() if name != "_mapped"}


@compiled
def _request_rows(array: NDArray, starts: NDArray, stops: NDArray) -> None:
    """Asks the disk for all these ranges of rows at once. Page faults would ask one at a time."""
    for i in range(len(starts)):
        first = (address_of(array) + starts[i] * array.strides[0]) // _PAGE * _PAGE
        madvise(first, address_of(array) + stops[i] * array.strides[0] - first, _WILL_NEED)


@compiled
def _draw(
    starts: NDArray, rows: NDArray, examples: NDArray, k: int, seed: int
) -> tuple[NDArray, NDArray]:
    """Samples k inputs per example. Returns their rows, (B, k), and those of the targets, (B,)."""
    inputs, targets = np.empty((len(examples), k), np.intp), np.empty(len(examples), np.intp)
    firsts, counts = starts[examples] + 1, starts[examples + 1] - starts[examples] - 1
    is_taken = np.zeros(counts.max(), np.bool_)
    for i, example in enumerate(examples):
        state, drawn, count = stream(np.uint64(seed), example), inputs[i], counts[i]
        # A short list is used whole as often as it fits. Floyd's algorithm draws the rest.
        whole = k - k % count
        for j in range(whole):
            drawn[j] = j % count
        for j in range(whole, k):
            last = count - (k - j)
            state, chance = uniform(state)
            choice = int(chance * (last + 1))
            drawn[j] = last if is_taken[choice] else choice
            is_taken[drawn[j]] = True
        shuffle(state, drawn)
        for j in range(k):
            is_taken[drawn[j]] = False
            drawn[j] += firsts[i]
    # A separate loop, so that the cache misses of many lists overlap.
    for i in range(len(examples)):
        targets[i] = rows[firsts[i] - 1]
        for j in range(k):
            inputs[i, j] = rows[inputs[i, j]]
    return inputs, targets


class SampledLookups(Batches):
    """Serves `(inputs, target)` vectors from a look-up table on disk, resampled each epoch.

        lookups = SampledLookups("candidates.txt", "vectors.npy", "ids.npy", k=5, batch_size=256)
        model.fit(lookups.dataset(), epochs=10)

    Args:
        candidates: A file of lines like `7 | 12, 905, 33`: a target and its candidates.
        table: The look-up table: a `.npy` file with one vector per row, or a `write_table` folder.
        ids: A `.npy` file with each row's id. Without one, the ids are the row numbers.
        k: How many candidates to draw for an example. They repeat only if it has fewer.
        batch_size: The number of examples in one rank's batch.
        mean: Average the k inputs, which gives the shape (batch, D) instead of (batch, k, D).
        shuffle: If false, examples come in the file's order. Their draws are still fresh.
        seed: The random seed. With the data, the epoch and the step, it determines a batch.
        rank: Which of the `world_size` shares to serve. Both default to those of
            `torch.distributed`, if that is set up.
        world_size: The number of processes that train together.
        encoding: The encoding of `candidates`, if it has no byte-order mark.
        cache_dir: Where to keep the lists' index. By default `~/.cache/w2v_input`.
        threads: Reading threads, by default one per core. They do not change the batches.
    """

    def __init__(
        self,
        candidates: PathLike,
        table: PathLike,
        ids: PathLike | None = None,
        *,
        k: int,
        batch_size: int,
        mean: bool = False,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        encoding: str = "utf-8",
        cache_dir: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        serving = Serving.checked(batch_size, shuffle, seed, rank, world_size)
        k = check_integer("k", k)
        check_encoding("encoding", encoding)
        candidates = str(local_path(candidates, "candidates"))
        vectors = LookupTable(table, ids)
        lists = index_lists(FileInfo.at(candidates), vectors, encoding, cache_dir)
        super().__init__(_LookupSource(lists, vectors, k, bool(mean), serving), threads)


class _LookupSource(Source):
    def __init__(
        self, lists: ListIndex, table: LookupTable, k: int, mean: bool, serving: Serving
    ) -> None:
        self._share = serving.round_robin_share(lists.examples, "examples")
        self.serving, self.steps = serving, self._share.steps
        self.read = Fetcher(lists, table.vectors_file, k, mean, serving)
        target = Spec((None, table.width), table.dtype.name)
        averaged = target._replace(dtype=dtype_of_mean(table.dtype).name)
        self.spec = averaged if mean else Spec((None, k, table.width), target.dtype), target
        data = f"{lists.examples:,} lists over {table.rows:,} vectors, sha256 {lists.sha256}"
        self.options, self.snapshot = {"k": k}, {"data": data}

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        seeds = [self.serving.seed_for(epoch, purpose) for purpose in ("order", "draws")]
        tasks = ((self._share.batch(step), *seeds) for step in range(first_step, self.steps))
        return read_all(tasks, BATCHES_AHEAD)
