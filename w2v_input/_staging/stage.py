"""`stage`: reads a corpus as ids (a `Draft`), and samples its shards from them (a `Job`).

The ids and each finished band (a range of columns) are kept in a hidden folder, for a next try
after an interruption. A band counts as finished once it has a *receipt*, which lists its shards.
Nothing there is trusted. It is used only if it matches its checksums and belongs to the same job,
so it needs no format version, and whatever is not understood is done again.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.corpus import OpenCorpus, TextFiles, open_corpus
from .._corpus.options import ReadingOptions
from .._corpus.vocabulary import Phrase, Vocabulary, WantedPhrases
from .._corpus.word_ids import encode, encode_with
from .._io import paths
from .._io.defaults import __version__, derive_seed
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
from .sampling import SAMPLER_VERSION, PositiveSampler, sample_negatives
from .shards import (
    Band,
    Tiling,
    describe_file,
    file_problem,
    is_staged_file,
    read_vocabulary_file,
    write_vocabulary,
)
from .validation import TrainingSet, only_words

_IDS, _CORPUS = ".ids", "corpus.json"  # The corpus as ids, and their vocabulary and origin.
_DIRECTIONS = {"positive": 1, "reverse": -1}  # Whether a history is read forwards or backwards.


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
        training = None
        if arguments.vocabulary is not None:
            training = TrainingSet.read(arguments.vocabulary, folder)
            training.impose_on(arguments)
        corpus = open_corpus(arguments.corpus, arguments, folder)
        marker = PART if arguments.part else MANIFEST
        with drafting(corpus, folder, arguments, marker=marker, training=training) as draft:
            Job(draft, arguments, arguments.part).run()
    return folder


@contextmanager
def drafting(
    corpus: OpenCorpus,
    folder: str,
    options: StagingOptions,
    inherited: Sequence[Phrase] = (),
    marker: str = MANIFEST,
    training: TrainingSet | None = None,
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
            draft = Draft(work, scratch, kept, training)
            draft.read(corpus, options, options.wanted_phrases(inherited))
            yield draft
        finally:
            receipts = [name for job in entries(kept) for name in entries(join(kept, job))]
            if not any(name.endswith(".json") for name in entries(kept) + receipts):
                paths.remove(kept)  # It holds nothing to resume from.


@dataclass
class Draft:
    """The folders in which a corpus is staged, and once it is read, its vocabulary and ids."""

    work: str  # Where the result is gathered. An interruption loses it.
    scratch: str  # A local folder for temporary files.
    kept: str  # What outlives an interruption: the ids, and a job's finished bands.
    training: TrainingSet | None  # The folder that this corpus is a validation set for.

    def read(self, corpus: OpenCorpus, options: StagingOptions, phrases: WantedPhrases) -> None:
        """Takes the ids that an earlier try has kept, or else tokenizes the corpus."""
        limits = options.min_count or 0, options.max_final_vocab
        training = self.training and self.training.manifest.describe()

        def origin() -> str | None:
            """Returns a checksum of all that decides the ids, if that needs no tokenizing."""
            if isinstance(corpus, TextFiles) and corpus.can_be_read_again and is_local(self.kept):
                text = corpus.describe()  # This reads the files, unless they have been read.
                reading = options.values_of(ReadingOptions), options.seed if options.is_graph else 0
                return checksum([__version__, text, reading, limits, phrases, training])
            return None

        with suppress(InputError, KeyError):
            saved = read_signed(self.kept, _CORPUS)
            self.ids_file = File(_IDS, *saved["ids"])
            if saved["origin"] == origin() and not file_problem(self.kept, self.ids_file):
                counts = np.array(saved["counts"], np.int64)
                joined = list(map(tuple, saved["phrases"]))
                self.vocabulary = Vocabulary(saved["words"], counts, joined)
                self._ids_folder = self.kept
                return

        with open(join(self.scratch, _IDS), "w+b") as file:
            threads = thread_count(options.threads)
            if self.training:
                known = self.training.vocabulary
                always_joins = "phrases" not in self.training.manifest.settings
                vocabulary = encode_with(known, always_joins, corpus, file, threads, corpus.summary)
            else:
                vocabulary = encode(corpus, file, *limits, threads, corpus.summary, phrases)
        self.vocabulary, self.ids_file = vocabulary, describe_file(self.scratch, _IDS)
        self._ids_folder = self.scratch
        self._origin = origin()

    def map_ids(self) -> NDArray[np.int32]:
        """Maps the ids into memory. Their file must not be moved while the array lives."""
        return np.memmap(join(self._ids_folder, _IDS), np.int32, "r").view(np.ndarray)

    def keep_for(self, job: str) -> None:
        """Removes the bands of any other job, and keeps new ids if their origin is known."""
        are_ids_new = self._ids_folder != self.kept
        spared = {job} if are_ids_new else {job, _IDS, _CORPUS}
        for name in set(entries(self.kept, hidden=True)) - spared:
            paths.remove(join(self.kept, name))
        paths.make_folders(join(self.kept, job))
        if are_ids_new and self._origin:
            paths.rename(join(self.scratch, _IDS), join(self.kept, _IDS))
            self._ids_folder = self.kept
            saved = {
                "origin": self._origin,
                "ids": (self.ids_file.size, self.ids_file.sha256),
                "words": self.vocabulary.words,
                "counts": self.vocabulary.counts.tolist(),
                "phrases": self.vocabulary.phrases,
            }
            write_signed(self.kept, _CORPUS, saved, indent=None)


class Job:
    """Samples a draft's matrices, less the bands that an earlier try at the same job finished."""

    def __init__(self, draft: Draft, options: StagingOptions, part: Part | None = None) -> None:
        """Plans the work, and refuses it if it does not fit in memory or on the disk."""
        self._draft, self._options, self._part = draft, options, part
        self._settings, self._seed = options.staging_settings(), options.seed
        directions = _DIRECTIONS if options.recipe.is_ordered else {"positive": 0}
        if draft.training:
            self._plan_validation(draft.training, directions)
        else:
            self._plan = make_plan(draft.vocabulary.counts, options)
        plan, layout, rows = self._plan, self._plan.layout, self._plan.positive_rows
        self._settings |= {"sample": plan.sample, "rows": rows, "sampler": SAMPLER_VERSION}
        del self._settings["effort"]  # It only sets the defaults of those two.
        self._vocabulary_file = write_vocabulary(draft.work, draft.vocabulary, layout)

        size = len(draft.vocabulary)
        tilings = [Tiling(name, rows, layout.word_edges, size) for name in directions]
        tilings.append(Tiling("negative", plan.negative_rows, layout.cohort_edges, size))
        self._tilings = {each.name: each for each in tilings}

        reading = options.reading_settings()  # The ids' checksum covers these.
        sampling = {name: value for name, value in self._settings.items() if name not in reading}
        files = draft.ids_file.sha256, self._vocabulary_file.sha256
        bands = [list(each.bands) for each in tilings]
        self._name = checksum([__version__, files, sampling, directions, bands])[:16]
        self._bands_folder = join(draft.kept, self._name)
        self._left = {each.name: self._find_bands_left(each) for each in tilings}

        cells = [each.cells(band) for each in tilings for band in self._left[each.name]]
        shard_bytes = sum(cells) * tilings[0].dtype.itemsize
        all_rows = rows + plan.negative_rows
        self.sizes = Sizes(draft.vocabulary, all_rows, tilings[0].width, shard_bytes)

        # The shards alone come first: more memory would not help where they cannot be stored.
        needed = shard_bytes if is_local(draft.work) else 0
        advice = "lower --rows or --max-final-vocab, or choose a folder on another disk"
        check_disk(f"shards of {rows:,} rows", needed, draft.scratch, advice)
        self._samplers = {name: self._new_sampler(each) for name, each in directions.items()}
        left = sorted({band for name in directions for band in self._left[name]})
        threads = thread_count(options.threads)
        self._budget = self._samplers["positive"].budget(left, max(cells, default=1), threads)
        needed += self._budget.scratch_bytes
        check_disk("the shards and their scratch files", needed, draft.scratch, advice)

    def run(self) -> None:
        """Samples the bands that are left, and gathers all shards in the draft's work folder."""
        self._draft.keep_for(self._name)
        with (
            ExitStack() as once_threads_end,
            background_queue() as self._later,  # So that no sampling thread waits for the disk.
            ThreadPoolExecutor(self._budget.threads) as pool,
        ):
            # First, as they are few bands, which would leave most threads idle at the end.
            draw = partial(sample_negatives, self._plan, self._seed)
            negatives = pool.map(partial(self._write, "negative", draw), self._left["negative"])
            for name, sampler in self._samplers.items():
                once_threads_end.callback(sampler.close)
                self._sample_contexts(name, pool)
                sampler.close()  # So that its index is freed before the next one is made.
            self._wait_for("negative", negatives)
        self._gather()

    def _plan_validation(self, training: TrainingSet, directions: dict[str, int]) -> None:
        """Takes the training set's plan, less the words for which sampling will find nothing."""
        first = training.manifest
        self._settings = first.settings | self._settings
        self._settings["vocabulary"] = f"sha256 {first.vocabulary.sha256[:16]}"
        self._seed = derive_seed(self._seed, "validation")  # Or both would draw the same negatives.
        self._plan = training.plan_for(self._draft.vocabulary.counts, self._options)
        for direction in directions.values():
            found = self._new_sampler(direction).finds_contexts(self._draft.map_ids())
            self._plan = only_words(self._plan, found)

    def _new_sampler(self, direction: int) -> PositiveSampler:
        ids, counts = self._draft.map_ids(), self._draft.vocabulary.counts
        return PositiveSampler(ids, counts, self._plan, self._options.window, self._seed, direction)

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
        sampler, bands = self._samplers[name], self._left[name]
        ids = self._draft.map_ids()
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

    def _gather(self) -> None:
        """Puts all shards and their manifest into the work folder."""
        draft = self._draft
        manifest = Manifest(
            vocab_size=len(draft.vocabulary),
            context_size=None,
            cohort_size=self._plan.layout.cohort_size,
            settings=self._settings,
            vocabulary=self._vocabulary_file,
            **{name: tiling.matrix() for name, tiling in self._tilings.items()},
        )
        for shard in manifest.shards:
            source = join(self._bands_folder, shard.name)
            target = join(draft.work, shard.name)
            if not paths.try_link(source, target):  # A link keeps the band, in case of a kill.
                # A local copy would double the disk that is needed. A remote move copies anyway.
                move = paths.rename if is_local(target) else paths.copy
                move(source, target)
        if self._part:
            write_part(draft.work, self._part, f"sha256 {draft.ids_file.sha256[:16]}", manifest)
        else:
            write_manifest(draft.work, manifest)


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
    vocabulary, _ = read_vocabulary_file(folder, manifest)
    rows, columns = manifest.positive.shape
    return Sizes(vocabulary, rows + manifest.negative.shape[0], columns)


def summarize(folder: str) -> str:
    """Returns a line with a staged folder's sizes."""
    manifest = read_manifest(folder)
    vocabulary, _ = read_vocabulary_file(folder, manifest)
    rows, columns = manifest.positive.shape
    size = sum(shard.size for shard in manifest.shards)
    phrases = f", {len(vocabulary.phrases):,} of them phrases," if vocabulary.phrases else ""
    return (
        f"staged {vocabulary.counts.sum():,} tokens of {len(vocabulary):,} words{phrases} "
        f"as {rows:,} x {columns:,} pairs, in {size / 1e6:,.1f} MB"
    )
