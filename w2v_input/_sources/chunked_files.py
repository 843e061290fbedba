"""Serves the chunks of files as shuffled batches, in the order that `schedule` decides.

`ChunkedFiles`: the source for large files of text, `.npy` rows, WAV or any other format.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import check_encoding, check_errors, find_files, naming_errors
from .._io.compiling import permutation, shuffle
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, check_choice, check_integer
from .._io.files import PathLike
from .._io.paths import local_path
from . import chunk_order as schedule
from .batches import Batches
from .cache import FileInfo, delete_notes, digest, entry_folder, locked, read_notes, write_notes
from .chunk_order import (
    CHUNKS_IN_BUFFER,
    BufferPlan,
    Load,
    Piece,
    Samples,
    count_of,
    joined,
    pick,
    spec_of,
)
from .chunk_readers import Chunk, FunctionReader, NpyReader, Reader, Survey, TextReader
from .source import (
    Batch,
    BufferPool,
    Empty,
    ReadAll,
    Record,
    Serving,
    Share,
    Source,
    Spec,
    as_column,
)

_ORDER_DTYPE = np.dtype(np.uint32)


class FileChunk(NamedTuple):
    file: FileInfo
    chunk: Chunk
    label: NDArray | None  # The file's label, as an array of one row.


@dataclass(frozen=True)
class LoadReader:
    """Reads a load. DataLoader workers get a copy of it, so it holds no list of chunks."""

    reader: Reader
    spec: Batch
    cache: Path

    def __call__(self, task: tuple[list[FileChunk], int | None, BufferPool]) -> Load:
        file_chunks, seed, pool = task
        empty = pool.new_allocator()
        if len(file_chunks) == 1:
            samples = self._read(file_chunks[0], empty)
        else:
            samples = joined([self._read(each, np.empty) for each in file_chunks], empty)
        order = empty((count_of(samples),), _ORDER_DTYPE)
        order[:] = np.arange(len(order), dtype=_ORDER_DTYPE)
        if seed is not None:
            shuffle(np.uint64(seed), order)
        return samples, order

    def _read(self, file_chunk: FileChunk, empty: Empty) -> Samples:
        file, chunk, label = file_chunk
        with naming_errors(file.path):
            try:
                samples = self.reader.read(file.path, chunk.start, chunk.stop, empty)
            finally:
                file.check_unchanged()  # The better explanation, if the read has failed too.
        if (count_of(samples), spec_of(samples)) != (chunk.samples, self.spec):
            delete_notes(self.cache)
            raise InputError(
                f"{file.path!r} gives {count_of(samples):,} samples of {spec_of(samples)}, and "
                f"gave {chunk.samples:,} of {self.spec} when they were counted; open the files "
                "again to count anew, with a reader that gives as many every time"
            )
        if label is None:
            return samples
        labels = empty((chunk.samples, *label.shape[1:]), label.dtype)
        labels[:] = label
        return samples, labels


class ChunkSource(Source):
    reads_whole_batches = False

    def __init__(
        self, found: list[FileChunk], read: LoadReader, serving: Serving, options: Record, data: str
    ) -> None:
        self._chunks, self.read, self.serving = found, read, serving
        self.options, self.snapshot = options, {"data": data}
        label, buffer_bytes = found[0].label, options["buffer_bytes"]
        self.spec = read.spec if label is None else (read.spec, Spec.of(label))
        self._samples = np.array([each.chunk.samples for each in found])
        overhead = _ORDER_DTYPE.itemsize + (0 if label is None else label.nbytes)  # Per sample.
        self._nbytes = np.array([each.chunk.nbytes for each in found]) + self._samples * overhead
        largest_in = found[self._nbytes.argmax()].file.path
        plan = BufferPlan.for_size(buffer_bytes, self._nbytes, largest_in)
        self._plan = plan if serving.shuffle else replace(plan, window=1)
        total = int(self._nbytes.sum())
        most_loads = min(2 * total // plan.load_bytes + 1, plan.window + 2 * plan.ahead)
        self._pool = BufferPool(min(plan.load_bytes, total), most_loads)
        self.steps = self._own_chunks(0)[1].steps

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        serving, plan = self.serving, self._plan
        chunks, share = self._own_chunks(epoch)
        loads = schedule.pack(chunks, self._nbytes, plan.load_bytes)
        samples = np.array([self._samples[load].sum() for load in loads])
        skip = share.batch(first_step).start
        phases = serving.seed_for(epoch, "phases", serving.rank)
        pieces = schedule.pieces(samples, plan, phases, skip)
        first = next(pieces)

        def seed(*purpose: str | int) -> int | None:
            return serving.seed_for(epoch, serving.rank, *purpose) if serving.shuffle else None

        def order_of(piece: Piece) -> NDArray:
            return _order(int((piece.stops - piece.starts).sum()), seed("piece", piece.before))

        tasks = (
            ([self._chunks[chunk] for chunk in loads[index]], seed("load", index), self._pool)
            for index in range(first.first_load, len(loads))
        )
        return pick(
            itertools.chain([first], pieces),
            read_all(tasks, plan.ahead),
            order_of,
            map(share.batch, range(first_step, self.steps)),
        )

    def _own_chunks(self, epoch: int) -> tuple[list[int], Share]:
        """Returns this rank's chunks, in the order to load them, and its share of the samples."""
        serving, ranks = self.serving, self.serving.world_size
        seeds = [serving.seed_for(epoch, each) for each in ("chunks", "hands")]
        order = _order(len(self._chunks), seeds[0] if serving.shuffle else None)
        group = _order(ranks, seeds[1] if serving.shuffle else None)[serving.rank]
        group_of = schedule.assign_groups(order, self._samples, ranks)
        sizes = [int(self._samples[group_of == each].sum()) for each in range(ranks)]
        advice = f"a chunk is never split, and there are {len(order):,}; use fewer ranks"
        return order[group_of[order] == group].tolist(), serving.share(sizes, group, advice)


def _order(count: int, seed: int | None) -> NDArray:
    return np.arange(count, dtype=np.uint32) if seed is None else permutation(count, seed)


_OPTIONS = {"text": {"encoding", "errors"}, "npy": set(), "wav": {"window", "hop", "pad_end"}}
_CHUNKS_FOR_A_RANK = 16  # So that shares of whole chunks come out nearly even.


class ChunkedFiles(Batches):
    """Serves shuffled batches from large files, reading each chunk once per epoch.

        files = ChunkedFiles("recordings/*.wav", "wav", window=16000, batch_size=32)
        model.fit(files.dataset(), epochs=10)

    Args:
        files: A file, folder or glob, or a list of those.
        reader: "text" for lines, "npy" for rows, "wav" for windows, or a function from a path to
            all of that file's samples: an array, or a tuple or a dict of arrays.
        batch_size: The number of samples in one rank's batch.
        label: A function from a path to that file's label. Batches are then `(samples, labels)`.
        encoding: For "text", the encoding of files with no byte-order mark. By default UTF-8.
        errors: For "text", what to do with bytes that do not decode, as in `open`.
        window: For "wav", the frames in a sample.
        hop: For "wav", the frames from one window to the next. By default `window`.
        pad_end: For "wav", pad an incomplete last window with zeros, instead of dropping it.
        buffer_bytes: The size of the shuffle buffer. A larger one shuffles better.
        shuffle: If false, samples come in the files' order.
        seed: The random seed. With the data, the epoch and the step, it determines a batch.
        rank: Which of the `world_size` shares to serve. Both default to those of
            `torch.distributed`, if that is set up.
        world_size: The number of processes that train together.
        cache_dir: Where to keep the sample counts. By default `~/.cache/w2v_input`.
        threads: Reading threads, by default one per core. They do not change the batches.
    """

    def __init__(
        self,
        files: PathLike | Iterable[PathLike],
        reader: str | Callable[[str], Any],
        *,
        batch_size: int,
        label: Callable[[str], Any] | None = None,
        encoding: str | None = None,
        errors: str | None = None,
        window: int | None = None,
        hop: int | None = None,
        pad_end: bool = False,
        buffer_bytes: int = 512_000_000,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        cache_dir: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        serving = Serving.checked(batch_size, shuffle, seed, rank, world_size)
        buffer_bytes = check_integer("buffer_bytes", buffer_bytes)
        found = _find(files)
        paths = [file.path for file in found]
        labels = _labels(label, paths)
        given: dict[str, Any] = {"encoding": encoding, "errors": errors}
        given |= {"window": window, "hop": hop, "pad_end": pad_end or None}
        given = {name: value for name, value in given.items() if value is not None}
        chosen = _reader(reader, given, paths)

        limit = buffer_bytes // CHUNKS_IN_BUFFER
        if serving.world_size > 1:
            total = sum(file.size for file in found)
            limit = min(limit, total // (_CHUNKS_FOR_A_RANK * serving.world_size))
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        cache = entry_folder(cache_dir, "chunks", root, chosen.key(limit))
        surveys = _survey_all(found, chosen, limit, cache)

        file_chunks = [
            FileChunk(file, chunk, None if labels is None else labels[index : index + 1])
            for index, (file, survey) in enumerate(zip(found, surveys, strict=True))
            for chunk in survey.chunks
        ]
        # No absolute paths or dates, so that a run can also resume on a copy of the files.
        listing = [[os.path.relpath(file.path, root), file.size] for file in found]
        data = (
            f"{sum(each.chunk.samples for each in file_chunks):,} samples in {len(found):,} files, "
            f"sha256 {digest([listing, surveys])}"
        )
        with naming_errors(first := file_chunks[0].file.path):
            loader = LoadReader(chosen, chosen.spec(first), cache)
        options = {"buffer_bytes": buffer_bytes, **chosen.options}
        super().__init__(ChunkSource(file_chunks, loader, serving, options, data), threads)


def _find(files: Any) -> list[FileInfo]:
    is_many = isinstance(files, Iterable) and not isinstance(files, str)
    sources = list(files) if is_many else [files]
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError(f"files must be a path or a list of paths, got {files!r:.60}")
    names = [str(local_path(source, "files")) for source in sources]
    return list(dict.fromkeys(map(FileInfo.at, find_files(names))))


def _labels(label: Callable[[str], Any] | None, paths: list[str]) -> NDArray | None:
    if label is not None and not callable(label):
        raise InputError(f"label must be a function of a file's path, got {label!r:.60}")
    return None if label is None else as_column([label(path) for path in paths], "label gives")


def _reader(reader: Any, options: dict[str, Any], paths: list[str]) -> Reader:
    known = set() if callable(reader) else _OPTIONS[check_choice("reader", reader, _OPTIONS)]
    if unknown := sorted(options.keys() - known):
        kind = "a function" if callable(reader) else repr(reader)
        raise InputError(f"there is no option {unknown[0]!r} when the reader is {kind}")
    if callable(reader):
        return FunctionReader(reader, paths)
    if reader == "npy":
        return NpyReader()
    if reader == "text":
        check_encoding("encoding", encoding := options.get("encoding", "utf-8"))
        return TextReader(encoding, check_errors("errors", options.get("errors", "strict")))
    from .chunk_readers import WavReader  # It loads a native library.

    window = check_integer("window", options.get("window"))
    hop = check_integer("hop", options.get("hop", window))
    return WavReader(window, hop, bool(options.get("pad_end")))


def _survey_all(files: Sequence[FileInfo], reader: Reader, limit: int, cache: Path) -> list[Survey]:
    """Returns each file's survey, without empty chunks. Reads only new and changed files."""

    def survey(file: FileInfo) -> list:
        with naming_errors(file.path):
            kind, chunks = reader.survey(file.path, limit)
        file.check_unchanged()
        return [file.size, file.modified, kind, [chunk for chunk in chunks if chunk.samples]]

    with locked(cache):
        notes = read_notes(cache)
        new = [file for file in files if not _is_known(file, notes.get(file.path))]
        try:
            notes.update(zip((file.path for file in new), map(survey, new), strict=True))
        finally:
            if new:  # Keep the surveys made so far, even if a file is bad.
                write_notes(cache, notes)
    known = (notes[file.path] for file in files)
    surveys = [Survey(kind, [Chunk(*chunk) for chunk in chunks]) for _, _, kind, chunks in known]
    _check_one_kind(files, surveys)
    return surveys


def _is_known(file: FileInfo, note: list | None) -> bool:
    """Whether a cached survey is valid. Reads check the counts, but an empty file is never read."""
    return note is not None and note[:2] == [file.size, file.modified] and bool(note[3])


def _check_one_kind(files: Sequence[FileInfo], surveys: list[Survey]) -> None:
    examples: dict[str, str] = {}
    for file, survey in zip(files, surveys, strict=True):
        if survey.chunks:
            examples.setdefault(survey.kind, file.path)
    if not examples:
        others = f" and {len(files) - 1} more" * (len(files) > 1)
        raise InputError(f"there are no samples in {files[0].path!r}{others}")
    if len(examples) > 1:
        found = [f"{path!r} has {kind}" for kind, path in examples.items()]
        raise InputError(f"the files' samples must be alike, but {' and '.join(found[:2])}")
