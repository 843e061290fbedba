"""`stage`: reads a corpus as ids (a `Draft`), and samples its shards from them (a `Job`).

The ids and each finished band are kept in a hidden folder, for a next try after an interruption.
Nothing there is trusted. It is used only if it matches its checksums and belongs to the same job,
so it needs no format version, and whatever is not understood is done again.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.corpus import OpenCorpus, TextFiles, open_corpus
from .._corpus.options import ReadingOptions
from .._corpus.vocabulary import Phrase, Vocabulary
from .._corpus.word_ids import encode
from .._io import paths
from .._io.defaults import __version__
from .._io.errors import InputError
from .._io.files import scratch_folder
from .._io.folders import MANIFEST, PART, STAGING, writing_into
from .._io.limits import check_disk, memory_limited
from .._io.options import with_signature
from .._io.paths import entries, is_local, join
from .._io.process import background_queue, thread_count
from .._io.progress import logging_interruption, progress_bar
from .manifest import (
    File,
    Manifest,
    Shard,
    checksum,
    read_manifest,
    read_signed,
    write_manifest,
    write_signed,
)
from .options import Part, StageArguments, StagingOptions
from .parts import write_part
from .plan import make_plan
from .sampling import PositiveSampler, sample_negatives
from .shards import (
    Band,
    Tiling,
    describe_file,
    file_problem,
    is_staged_file,
    read_vocabulary,
    write_vocabulary,
)

_IDS, _CORPUS = ".ids", "corpus.json"  # The corpus as ids, and their vocabulary and origin.
_DIRECTIONS = {"positive": 1, "reverse": -1}


class Sizes(NamedTuple):
    """What a caller must know to tell whether it has room for a staged folder."""

    vocabulary: Vocabulary
    rows: int  # Of both matrices.
    columns: int
    bytes_to_write: int = 0


@with_signature(StageArguments)
def stage(*args: Any, **kwargs: Any) -> str:
    """Samples a corpus's training pairs into TFRecord shards, and returns their folder.

        staged = stage("corpus.txt", "staged", min_count=10)

    The corpus is read once. After an interruption, the same call resumes.
    """
    arguments = StageArguments(*args, **kwargs)
    folder = paths.folder_name(arguments.path)
    with (
        memory_limited(arguments.memory),
        logging_interruption("interrupted; to go on, call stage in the same way"),
    ):
        corpus = open_corpus(arguments.corpus, arguments, folder)
        marker = PART if arguments.part else MANIFEST
        with drafting(corpus, folder, arguments, marker=marker) as draft:
            Job(draft, arguments, arguments.part).run()
    return folder


@contextmanager
def drafting(
    corpus: OpenCorpus,
    folder: str,
    options: StagingOptions,
    inherited: Sequence[Phrase] = (),
    marker: str = MANIFEST,
) -> Iterator["Draft"]:
    """Locks the folder and reads the corpus. What a `Job` then writes is put in place on exit."""
    kept = join(folder, STAGING)
    with (
        writing_into(
            folder,
            is_ours=is_staged_file,
            marker=marker,
            overwrite=options.overwrite,
            discard=[STAGING],
        ) as work,
        # Beside the shards if possible: the system's temporary folder is often held in memory.
        nullcontext(work) if is_local(work) else scratch_folder() as scratch,
    ):
        try:
            yield Draft(corpus, options, inherited, work, scratch, kept)
        finally:
            receipts = [name for job in entries(kept) for name in entries(join(kept, job))]
            if not any(name.endswith(".json") for name in entries(kept) + receipts):
                paths.remove(kept)  # It holds nothing to resume from.


class Draft:
    """A corpus as ids, and the folders in which it is staged.

    Attributes:
        work: Where the result is gathered. An interruption loses it.
        scratch: A local folder for temporary files.
        kept: What outlives an interruption: the ids, and a folder with a job's finished bands.
    """

    def __init__(
        self,
        corpus: OpenCorpus,
        options: StagingOptions,
        inherited: Sequence[Phrase],
        work: str,
        scratch: str,
        kept: str,
    ) -> None:
        """Takes the ids that an earlier try has kept, or else tokenizes the corpus."""
        self.work, self.scratch, self.kept = work, scratch, kept
        phrases = options.wanted_phrases(inherited)
        limits = options.min_count or 0, options.max_final_vocab
        reading = options.values_of(ReadingOptions), options.seed * options.is_graph
        settings = [__version__, reading, limits, phrases]
        # Only of plain files can it be told without tokenizing that they would give the same ids.
        can_keep_ids = isinstance(corpus, TextFiles) and corpus.can_be_read_again and is_local(kept)
        with suppress(InputError, KeyError):
            saved = read_signed(kept, _CORPUS)
            self.ids_file, self._ids_folder = File(_IDS, saved["size"], saved["ids"]), kept
            is_same = can_keep_ids and saved["origin"] == checksum([corpus.describe(), settings])
            if is_same and not file_problem(kept, self.ids_file):
                counts, joined = np.array(saved["counts"], np.int64), map(tuple, saved["phrases"])
                self.vocabulary = Vocabulary(saved["words"], counts, list(joined))
                return
        with open(join(scratch, _IDS), "w+b") as file:
            threads = thread_count(options.threads)
            self.vocabulary = encode(corpus, file, *limits, threads, corpus.summary, phrases)
        self.ids_file, self._ids_folder = describe_file(scratch, _IDS), scratch
        self._origin = checksum([corpus.describe(), settings]) if can_keep_ids else None

    def map_ids(self) -> NDArray[np.int32]:
        """Maps the ids into memory. Their file must not be moved while the array lives."""
        return np.memmap(join(self._ids_folder, _IDS), np.int32, "r").view(np.ndarray)

    def keep_for(self, job: str) -> None:
        """Removes the bands of any other job, and keeps new ids if their origin is known."""
        are_ids_new = self._ids_folder != self.kept
        for name in entries(self.kept, hidden=True):
            if name != job and (are_ids_new or name not in (_IDS, _CORPUS)):
                paths.remove(join(self.kept, name))
        paths.make_folders(join(self.kept, job))
        if are_ids_new and self._origin:
            paths.rename(join(self.scratch, _IDS), join(self.kept, _IDS))
            self._ids_folder = self.kept
            saved = vars(self.vocabulary) | {"counts": self.vocabulary.counts.tolist()}
            saved |= {"origin": self._origin, "size": self.ids_file.size}
            write_signed(self.kept, _CORPUS, saved | {"ids": self.ids_file.sha256}, indent=None)


class Job:
    """Samples a draft's matrices, less the bands that an earlier try at the same job finished."""

    def __init__(self, draft: Draft, options: StagingOptions, part: Part | None = None) -> None:
        """Plans the work, and refuses it if it does not fit in memory or on the disk."""
        self._draft, self._options, self._part = draft, options, part
        vocabulary, size = draft.vocabulary, len(draft.vocabulary)
        plan = self._plan = make_plan(vocabulary.counts, options)
        layout, rows = plan.layout, plan.positive_rows
        self._settings = options.staging_settings() | {"sample": plan.sample, "rows": rows}
        del self._settings["effort"]  # It only sets the defaults of those two.
        self._vocabulary_file = write_vocabulary(draft.work, vocabulary, layout)
        directions = _DIRECTIONS if options.recipe.is_ordered else {"positive": 0}
        tilings = [Tiling(name, rows, layout.word_edges, size) for name in directions]
        tilings.append(Tiling("negative", plan.negative_rows, layout.cohort_edges, size))
        self._tilings = {each.name: each for each in tilings}

        reading = options.reading_settings()  # The ids' checksum covers these.
        sampling = {name: value for name, value in self._settings.items() if name not in reading}
        inputs = draft.ids_file.sha256, self._vocabulary_file.sha256, sampling, directions
        self._name = checksum([__version__, *inputs, [list(each.bands) for each in tilings]])[:16]
        self._bands_folder = join(draft.kept, self._name)
        self._left = {each.name: self._find_bands_left(each) for each in tilings}

        cells = [each.cells(band) for each in tilings for band in self._left[each.name]]
        shard_bytes = sum(cells) * tilings[0].dtype.itemsize
        needed = shard_bytes if is_local(draft.work) else 0
        advice = "lower --rows or --max-final-vocab, or choose a folder on another disk"
        check_disk(f"shards of {rows:,} rows", needed, draft.scratch, advice)
        given = draft.map_ids(), vocabulary.counts, plan, options.window, options.seed
        self._samplers = {}
        for name, direction in directions.items():  # A comprehension's error would keep the map.
            self._samplers[name] = PositiveSampler(*given, direction)
        left = sorted({band for name in directions for band in self._left[name]})
        largest, threads = max(cells, default=1), thread_count(options.threads)
        self._budget = self._samplers["positive"].budget(left, largest, threads)
        what = "the shards, and the contexts that memory cannot hold,"
        check_disk(what, needed + self._budget.scratch_bytes, draft.scratch, advice)
        self.sizes = Sizes(vocabulary, rows + plan.negative_rows, tilings[0].width, shard_bytes)

    def run(self) -> None:
        """Samples the bands that are left, and gathers all shards in the draft's work folder."""
        draft, plan = self._draft, self._plan
        draft.keep_for(self._name)
        with (
            ExitStack() as once_threads_end,
            background_queue() as self._later,  # So that no sampling thread waits for the disk.
            ThreadPoolExecutor(self._budget.threads) as pool,
        ):
            # First, as they are few bands, which would leave most threads idle at the end.
            draw = partial(sample_negatives, plan, self._options.seed)
            negatives = pool.map(partial(self._write, "negative", draw), self._left["negative"])
            for name, sampler in self._samplers.items():
                once_threads_end.callback(sampler.close)
                self._sample_contexts(name, pool)
                sampler.close()  # So that its index is freed before the next one is made.
            self._wait_for("negative", negatives)
        matrices = {name: tiling.matrix() for name, tiling in self._tilings.items()}
        size, cohort = len(draft.vocabulary), plan.layout.cohort_size
        manifest = Manifest(size, None, cohort, self._settings, self._vocabulary_file, **matrices)
        for shard in manifest.shards:
            source, target = join(self._bands_folder, shard.name), join(draft.work, shard.name)
            if not paths.try_link(source, target):  # A link keeps the band, in case of a kill.
                # A local copy would double the disk that is needed. A remote move copies anyway.
                (paths.rename if is_local(target) else paths.copy)(source, target)
        if self._part:
            write_part(draft.work, self._part, f"sha256 {draft.ids_file.sha256[:16]}", manifest)
        else:
            write_manifest(draft.work, manifest)

    def _find_bands_left(self, tiling: Tiling) -> list[Band]:
        """Returns this part's unfinished bands, and gives the tiling the shards of the others."""
        first, step = self._part or (0, 1)
        left = []
        for band in list(tiling.bands)[first::step]:
            with suppress(InputError):
                receipt = read_signed(self._bands_folder, _receipt(tiling, band))
                shards = list(map(Shard.parse, receipt["shards"]))
                if not any(file_problem(self._bands_folder, shard) for shard in shards):
                    tiling.shards += shards
                    continue
            left.append(band)
        return left

    def _sample_contexts(self, name: str, pool: Executor) -> None:
        """Samples the positive or the reverse matrix."""
        sampler, ids, bands = self._samplers[name], self._draft.map_ids(), self._left[name]
        with tempfile.TemporaryFile(dir=self._draft.scratch) as spill:
            with progress_bar("windows", len(ids), " tokens", self._options.progress) as bar:
                for tokens in sampler.read(ids, bands, self._budget.stretch, spill, pool):
                    bar.update(tokens)
            self._wait_for(name, pool.map(partial(self._write, name, sampler.sample), bands))

    def _write(self, name: str, sample: Callable[[Band], NDArray], band: Band) -> int:
        """Samples and writes one band of a matrix, and returns the number of its cells."""
        tiling = self._tilings[name]
        shards = tiling.write_band(self._bands_folder, band, sample(band))
        self._later(_keep_band, self._bands_folder, _receipt(tiling, band), shards)
        return tiling.cells(band)

    def _wait_for(self, name: str, written: Iterator[int]) -> None:
        total = sum(map(self._tilings[name].cells, self._left[name]))
        with progress_bar(f"{name}s", total, " cells", self._options.progress) as bar:
            for cells in written:
                bar.update(cells)


def _receipt(tiling: Tiling, band: Band) -> str:
    return f"{tiling.name}-{tiling.bands[band]}.json"


def _keep_band(folder: str, receipt: str, shards: list[Shard]) -> None:
    """Syncs a band's shards, and then writes the receipt that declares it finished."""
    for shard in shards:
        paths.sync(join(folder, shard.name))
    write_signed(folder, receipt, {"shards": list(map(asdict, shards))}, indent=None)
    paths.sync(join(folder, receipt))
    paths.sync(folder)


def read_sizes(folder: str) -> Sizes:
    manifest = read_manifest(folder)
    vocabulary, _ = read_vocabulary(folder, manifest)
    rows, columns = manifest.positive.shape
    return Sizes(vocabulary, rows + manifest.negative.shape[0], columns)


def summarize(folder: str) -> str:
    """Returns a line with a staged folder's sizes."""
    manifest = read_manifest(folder)
    vocabulary, _ = read_vocabulary(folder, manifest)
    rows, columns = manifest.positive.shape
    size = sum(shard.size for shard in manifest.shards)
    phrases = f", {len(vocabulary.phrases):,} of them phrases," * bool(vocabulary.phrases)
    return (
        f"staged {vocabulary.counts.sum():,} tokens of {len(vocabulary):,} words{phrases} "
        f"as {rows:,} x {columns:,} pairs, in {size / 1e6:,.1f} MB"
    )
