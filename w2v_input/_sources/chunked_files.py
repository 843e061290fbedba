"""`ChunkedFiles`: the source for large files of text, `.npy` rows, WAV or any other format."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import find_files, naming_errors
from .._io.compiling import shuffle
from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError
from .._io.files import PathLike
from .._io.limits import parse_size
from .._io.paths import local_path
from .batches import Batches, ReadAll, Serving, Share, Source
from .cache import NOTES, FileInfo, digest, entry_folder, open_notes
from .chunk_order import (
    CHUNKS_IN_BUFFER,
    BufferPlan,
    Load,
    assign_groups,
    fill_batches,
    pack,
    plan_pieces,
)
from .chunk_readers import Chunk, Reader, Survey, choose_reader
from .columns import Batch, BufferPool, Empty, Samples, as_column, count_of, joined, spec_of

_CHUNKS_FOR_A_RANK = 16  # So that shares of whole chunks come out nearly even.
_ORDER_DTYPE = np.dtype(np.uint32)


class ChunkedFiles(Batches):
    """Serves shuffled batches from large files, reading each chunk once per epoch.

        files = ChunkedFiles("recordings/*.wav", "wav", window=16000, batch_size=32)
        model.fit(files.dataset(), epochs=10)

    A window of sound is float32, of shape (window, channels), with integers scaled to ±1.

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
        buffer_bytes: int | str = 512_000_000,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        cache_dir: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        serving = Serving(batch_size, shuffle, seed, rank, world_size)
        buffer_bytes = parse_size("buffer_bytes", buffer_bytes)
        found = _find(files)
        paths = [file.path for file in found]
        if label is not None and not callable(label):
            raise InputError(f"label must be a function of a file's path, got {label!r:.60}")
        labels = None if label is None else as_column(list(map(label, paths)), "label gives")

        limit = buffer_bytes // CHUNKS_IN_BUFFER
        if serving.world_size > 1:
            total = sum(file.size for file in found)
            limit = min(limit, total // (_CHUNKS_FOR_A_RANK * serving.world_size))

        options = {
            "encoding": encoding,
            "errors": errors,
            "window": window,
            "hop": hop,
            "pad_end": pad_end or None,
        }
        chosen = choose_reader(reader, paths, limit, options)
        source = _ChunkSource(found, labels, chosen, buffer_bytes, serving, cache_dir)
        super().__init__(source, threads)


def _find(files: Any) -> list[FileInfo]:
    is_many = isinstance(files, Iterable) and not isinstance(files, str | bytes)
    names = [str(local_path(each, "files")) for each in (files if is_many else [files])]
    if not names:
        raise InputError(f"files must be a path or a list of paths, got {files!r:.60}")
    return list(dict.fromkeys(map(FileInfo.at, find_files(names))))


class _FileChunk(NamedTuple):
    file: FileInfo
    chunk: Chunk
    label: NDArray | None  # The file's label, as an array of one row.


class _ChunkSource(Source):
    """Plans which chunks to load, and mixes their samples. `_LoadReader` reads them."""

    reads_whole_batches = False

    def __init__(
        self,
        files: list[FileInfo],
        labels: NDArray | None,
        reader: Reader,
        buffer_bytes: int,
        serving: Serving,
        cache_dir: PathLike | None,
    ) -> None:
        root = os.path.commonpath([os.path.dirname(file.path) for file in files])
        cache = entry_folder(cache_dir, "chunks", root, reader.key)
        surveys = _survey_all(files, reader, cache)
        self._chunks = [
            _FileChunk(file, Chunk(*chunk), None if labels is None else labels[index : index + 1])
            for index, file in enumerate(files)
            for chunk in surveys[index][1]
        ]

        first = self._chunks[0].file.path
        with naming_errors(first):
            spec = reader.spec(first)
        self.serving = serving
        self.read = _LoadReader(reader, spec, cache)
        self.spec = spec if labels is None else (spec, spec_of(labels))

        self._samples = np.array([chunk.samples for _, chunk, _ in self._chunks])
        self._nbytes = np.array([chunk.nbytes for _, chunk, _ in self._chunks])
        label_bytes = 0 if labels is None else labels[:1].nbytes
        self._nbytes += self._samples * (_ORDER_DTYPE.itemsize + label_bytes)

        largest_in = self._chunks[self._nbytes.argmax()].file.path
        plan = BufferPlan.for_size(buffer_bytes, self._nbytes, largest_in)
        self._plan = plan
        self.ahead = plan.ahead
        total = int(self._nbytes.sum())
        most_loads = min(2 * total // plan.load_bytes + 1, plan.window + 2 * plan.ahead)
        self._pool = BufferPool(min(plan.load_bytes, total), most_loads)
        self.steps = self._own_chunks(0)[1].steps

        # No absolute paths or dates, so that a run can also resume on a copy of the files.
        listing = [[os.path.relpath(file.path, root), file.size] for file in files]
        counts = f"{self._samples.sum():,} samples in {len(files):,} files"
        self.snapshot = {"data": f"{counts}, sha256 {digest([listing, surveys])}"}
        self.options = {"buffer_bytes": buffer_bytes, **reader.options}

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        serving = self.serving
        plan = self._plan
        chunks, share = self._own_chunks(epoch)
        loads = pack(chunks, self._nbytes, plan.load_bytes)
        samples = np.array([self._samples[load].sum() for load in loads])
        skip = share.batch(first_step).start
        pieces = plan_pieces(samples, plan, serving, epoch, skip)
        first = next(pieces)

        def task(load: int) -> tuple[list[_FileChunk], int | None, BufferPool]:
            seed = serving.seed_for(epoch, serving.rank, "load", load) if serving.shuffle else None
            return [self._chunks[chunk] for chunk in loads[load]], seed, self._pool

        return fill_batches(
            itertools.chain([first], pieces),
            read_all(map(task, range(first.window.start, len(loads)))),
            map(share.batch, range(first_step, self.steps)),
        )

    def _own_chunks(self, epoch: int) -> tuple[list[int], Share]:
        """Returns this rank's chunks, in the order to load them, and its share of the samples."""
        serving = self.serving
        ranks = serving.world_size
        order = serving.order(len(self._chunks), epoch, "chunks")
        group = serving.order(ranks, epoch, "hands")[serving.rank]
        group_of = assign_groups(order, self._samples, ranks)
        sizes = [int(self._samples[group_of == each].sum()) for each in range(ranks)]
        advice = f"a chunk is never split, and there are {len(order):,}; use fewer ranks"
        return order[group_of[order] == group].tolist(), serving.share(sizes, group, advice)


def _survey_all(files: list[FileInfo], reader: Reader, cache: Path) -> list[Survey]:
    """Returns each file's survey, without empty chunks. Reads only new and changed files."""
    surveys = []
    examples: dict[str, str] = {}  # A file for each kind of sample.
    with open_notes(cache) as notes:
        for file in files:
            size, modified, kind, chunks = notes.get(file.path, [None] * 4)
            # Reading checks the cached counts, but a file with no chunks would never be read.
            if (size, modified) != (file.size, file.modified) or not chunks:
                with naming_errors(file.path):
                    kind, chunks = reader.survey(file.path)
                chunks = [chunk for chunk in chunks if chunk.samples]
                file.check_unchanged()
                notes[file.path] = [file.size, file.modified, kind, chunks]
            surveys.append((kind, chunks))
            if chunks:
                examples.setdefault(kind, file.path)

    if not examples:
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        raise InputError(f"there are no samples in {files[0].path!r}{others}")
    if len(examples) > 1:
        found = [f"{path!r} has {kind}" for kind, path in examples.items()]
        raise InputError(f"the files' samples must be alike, but {' and '.join(found[:2])}")
    return surveys


@dataclass(frozen=True)
class _LoadReader:
    """Reads a load. DataLoader workers get a copy of it, so it holds no list of chunks."""

    reader: Reader
    spec: Batch
    cache: Path

    def __call__(self, task: tuple[list[_FileChunk], int | None, BufferPool]) -> Load:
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

    def _read(self, file_chunk: _FileChunk, empty: Empty) -> Samples:
        file, chunk, label = file_chunk
        with naming_errors(file.path):
            try:
                samples = self.reader.read(file.path, chunk.start, chunk.stop, empty)
            finally:
                file.check_unchanged()  # The better explanation, if the read has failed too.
        if (count_of(samples), spec_of(samples)) != (chunk.samples, self.spec):
            (self.cache / NOTES).unlink(missing_ok=True)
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
