"""Takes a corpus through the steps of staging, and skips those that an earlier try has done.

`stage`: from a corpus to a staged folder.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._corpus.corpus import OpenCorpus, TextFiles, open_corpus
from .._corpus.options import ReadingOptions
from .._corpus.vocabulary import Phrase, WantedPhrases
from .._corpus.word_ids import encode
from .._io.arrays import narrowest_dtype
from .._io.defaults import __version__
from .._io.files import closing_files_on_error, scratch_folder
from .._io.folders import MANIFEST, PART, STAGING, writing_into
from .._io.limits import check_disk, memory_limited
from .._io.options import with_signature
from .._io.paths import folder_name, is_local
from .._io.process import background_queue, thread_count
from .._io.progress import logging_interruption, progress_bar
from .manifest import Manifest, Shard, checksum, read_manifest, write_manifest
from .options import Part, StageArguments, StagingOptions
from .parts import Encoded, Unfinished, write_part
from .plan import make_plan
from .sampling import Band, PositiveSampler, make_budget, sample_negatives
from .shards import Tiling, describe_file, is_staged_file, read_vocabulary, write_vocabulary

_DIRECTIONS = {"positive": 1, "reverse": -1}


class Sizes(NamedTuple):
    words: list[str]
    counts: NDArray  # Of the corpus's words.
    rows: int  # Of both matrices.
    columns: int
    bytes_to_write: int


# The sizes of the shards, and a function that writes them and returns their folder.
Planned = tuple[Sizes, Callable[[], str]]


@contextmanager
def plan_staging(
    corpus: OpenCorpus,
    folder: str,
    options: StagingOptions,
    part: Part | None = None,
    inherited: Sequence[Phrase] = (),
) -> Iterator[Planned]:
    """Reads and counts the corpus. The caller can check the sizes before it writes the shards."""
    rules: dict[str, Any] = {"marker": PART if part else MANIFEST, "overwrite": options.overwrite}
    with (
        logging_interruption("interrupted; to go on, call stage in the same way"),
        writing_into(folder, is_ours=is_staged_file, discard=[STAGING], **rules) as work,
        # Beside the shards if possible: the system's temporary folder is often held in memory.
        nullcontext(work) if is_local(work) else scratch_folder() as scratch,
        closing(Unfinished(folder)) as unfinished,
        closing_files_on_error(),
    ):
        phrases = options.wanted_phrases(inherited)
        origin = partial(_origin, corpus, options, phrases, folder)
        encoded = unfinished.corpus(origin) or _encode(
            corpus, options, phrases, unfinished.new_ids_file(scratch)
        )
        job = _Job(encoded, options, part or (0, 1), unfinished, work)

        def write_shards() -> str:
            unfinished.begin(job.name, origin(), encoded)
            manifest = job.sample(scratch)
            for shard in manifest.shards:
                unfinished.hand_over(shard, work)
            if part:
                write_part(work, part, f"sha256 {encoded.file.sha256[:16]}", manifest)
            else:
                write_manifest(work, manifest)
            return folder

        with closing(job):
            yield job.check_room(scratch, is_local(work)), write_shards


def _origin(
    corpus: OpenCorpus, options: StagingOptions, phrases: WantedPhrases, folder: str
) -> str | None:
    """Returns a checksum of all that decides the ids, if it can be had without tokenizing."""
    if not (isinstance(corpus, TextFiles) and corpus.can_be_read_again and is_local(folder)):
        return None
    reading = options.values_of(ReadingOptions), options.seed * options.is_graph
    limits = options.min_count, options.max_final_vocab
    return checksum([__version__, corpus.describe(), reading, limits, phrases])


def _encode(
    corpus: OpenCorpus, options: StagingOptions, phrases: WantedPhrases, path: str
) -> Encoded:
    with open(path, "w+b") as file:
        limits = options.min_count or 0, options.max_final_vocab
        threads = thread_count(options.threads)
        vocabulary = encode(corpus, file, *limits, threads, corpus.summary, phrases)
    folder, name = os.path.split(path)
    return Encoded(vocabulary, folder, describe_file(folder, name))


class _Job:
    """The matrices to sample. Bands that an earlier job of the same `name` wrote are kept."""

    def __init__(
        self, corpus: Encoded, options: StagingOptions, part: Part, earlier: Unfinished, work: str
    ) -> None:
        self._ids, self._counts, self._options = corpus.ids(), corpus.vocabulary.counts, options
        self._words, self._samplers = corpus.vocabulary.words, dict[str, PositiveSampler]()
        plan = self._plan = make_plan(self._counts, options)
        chosen = {"sample": plan.sample, "rows": plan.positive_rows}
        self._settings = options.staging_settings() | chosen
        del self._settings["effort"]  # Those two say all of it.
        self._vocabulary_file = write_vocabulary(work, corpus.vocabulary, plan.layout)
        self._directions = _DIRECTIONS if options.recipe.is_ordered else {"positive": 0}
        size, layout = len(self._counts), plan.layout
        tilings = [Tiling(x, plan.positive_rows, layout.word_edges, size) for x in self._directions]
        tilings.append(Tiling("negative", plan.negative_rows, layout.cohort_edges, size))
        reading = options.reading_settings()  # The ids show all that these have done.
        sampling = {name: value for name, value in self._settings.items() if name not in reading}
        inputs = corpus.file.sha256, self._vocabulary_file.sha256, sampling, self._directions
        self.name = checksum([__version__, *inputs, [each.bands for each in tilings]])[:16]
        self._bands = {each.name: _Bands(each, part, earlier, self.name) for each in tilings}

    def check_room(self, scratch: str, has_shards: bool) -> Sizes:
        """Divides the memory, and checks the disk of `scratch`, which may also get the shards."""
        plan, options, size = self._plan, self._options, len(self._counts)
        cells = [each for bands in self._bands.values() for each in bands.cells_left()]
        shard_bytes = sum(cells) * narrowest_dtype(size).itemsize
        advice = "lower --rows or --max-final-vocab, or choose a folder on another disk"
        needed = shard_bytes * has_shards
        check_disk(f"shards of {plan.positive_rows:,} rows", needed, scratch, advice)
        given = self._ids, self._counts, plan, options.window, options.seed
        for name, direction in self._directions.items():
            self._samplers[name] = PositiveSampler(*given, direction)
        left = sorted({band for name in self._samplers for band in self._bands[name].left()})
        largest, threads = max(cells, default=1), thread_count(options.threads)
        self._budget = make_budget(self._samplers["positive"], left, largest, threads)
        needed += self._budget.scratch_bytes
        check_disk("the shards, and the contexts that memory cannot hold,", needed, scratch, advice)
        rows, columns = plan.positive_rows + plan.negative_rows, int(plan.layout.word_edges[-1])
        return Sizes(self._words, self._counts, rows, columns, shard_bytes)

    def sample(self, scratch: str) -> Manifest:
        plan, progress, negative = self._plan, self._options.progress, self._bands["negative"]
        with (
            background_queue() as later,  # So that no sampling thread waits for the disk.
            ThreadPoolExecutor(self._budget.threads) as pool,
        ):
            # First, as they are few bands, which would leave most threads idle at the end.
            drawn = negative.start(partial(sample_negatives, plan, self._options.seed), pool, later)
            for name in self._directions:
                self._sample_contexts(name, scratch, pool, later)
            negative.finish(drawn, progress)
        matrices = {name: b.tiling.matrix(b.done.values()) for name, b in self._bands.items()}
        size, cohort = len(self._counts), plan.layout.cohort_size
        return Manifest(size, None, cohort, self._settings, self._vocabulary_file, **matrices)

    def close(self) -> None:
        """Unmaps the ids, so that their file can be removed."""
        del self._ids
        for sampler in self._samplers.values():
            sampler.close()

    def _sample_contexts(
        self, name: str, scratch: str, pool: Executor, later: Callable[..., None]
    ) -> None:
        sampler, bands, shown = self._samplers[name], self._bands[name], self._options.progress
        with tempfile.TemporaryFile(dir=scratch) as spill:
            with progress_bar("windows", len(self._ids), " tokens", shown) as bar:
                for tokens in sampler.read(bands.left(), self._budget.stretch, spill, pool):
                    bar.update(tokens)
            bands.finish(bands.start(sampler.sample, pool, later), shown)
        sampler.close()  # So that its index of the corpus is freed before the next one is made.


class _Bands:
    """The bands of one matrix that this part writes, less those that are already done."""

    def __init__(self, tiling: Tiling, part: Part, unfinished: Unfinished, job: str) -> None:
        self.tiling, self._unfinished = tiling, unfinished
        own = range(len(tiling.bands))[part[0] :: part[1]]
        kept = {index: unfinished.band(job, tiling.name, index) for index in own}
        self.done = {index: shards for index, shards in kept.items() if shards}
        self._left = sorted(kept.keys() - self.done.keys())

    def left(self) -> list[Band]:
        return [self.tiling.bands[index] for index in self._left]

    def cells_left(self) -> list[int]:
        return list(map(self.tiling.cells, self._left))

    def start(
        self, sample: Callable[[Band], NDArray], pool: Executor, later: Callable[..., None]
    ) -> Iterator[list[Shard]]:
        def write_band(index: int) -> list[Shard]:
            band = sample(tiling.bands[index])
            shards = tiling.write_band(self._unfinished.bands_folder, index, band)
            later(self._unfinished.keep_band, tiling.name, index, shards)
            return shards

        tiling = self.tiling
        return pool.map(write_band, self._left)

    def finish(self, written: Iterator[list[Shard]], progress: bool | None) -> None:
        tiling = self.tiling
        with progress_bar(f"{tiling.name}s", sum(self.cells_left()), " cells", progress) as bar:
            for index, shards in zip(self._left, written, strict=True):
                self.done[index] = shards
                bar.update(tiling.cells(index))


@with_signature(StageArguments)
def stage(*args: Any, **kwargs: Any) -> str:
    """Samples a corpus's training pairs into TFRecord shards, and returns their folder.

        staged = stage("corpus.txt", "staged", min_count=10)

    The corpus is read once. After an interruption, the same call resumes.
    """
    arguments = StageArguments(*args, **kwargs)
    folder = folder_name(arguments.path)
    with memory_limited(arguments.memory):
        corpus = open_corpus(arguments.corpus, arguments, folder)
        with plan_staging(corpus, folder, arguments, arguments.part) as (_, write_shards):
            return write_shards()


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
