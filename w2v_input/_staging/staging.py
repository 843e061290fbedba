"""Takes a corpus through the steps of staging, and skips those that an earlier try has done."""

import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

from numpy.typing import NDArray

from .._matrices.budget import make_budget
from .._matrices.negative import sample_negatives
from .._matrices.options import Sampling
from .._matrices.plan import make_plan
from .._matrices.positive import Band, PositiveSampler
from .._reading.text_files import Reading, TextFiles
from .._reading.tokens import Tokens
from .._shards.contents import describe_file, is_staged_file, write_vocabulary
from .._shards.manifest import Manifest, Shard, write_manifest
from .._shards.signed import checksum
from .._shards.tiles import Tiling
from .._util.arrays import narrowest_dtype
from .._util.limits import check_disk
from .._util.progress import progress_bar
from .._util.storage.folders import writing_into
from .._util.storage.names import MANIFEST, PART, STAGING
from .._util.storage.paths import gfile, is_local
from .._util.version import __version__
from .._vocabulary.word_ids import encode
from .parts import Part, write_part
from .resuming import IDS, Encoded, Unfinished

_WHOLE = Part(0, 1)


class Sizes(NamedTuple):
    words: int
    rows: int  # Of both matrices.
    columns: int
    bytes_to_write: int


@dataclass
class Staging:
    folder: str
    sampling: Sampling
    reading: Reading
    threads: int
    progress: bool
    overwrite: bool = False
    part: Part | None = None
    before_sampling: Callable[[Sizes], None] = lambda sizes: None  # It may still refuse the work.

    def run(self, tokens: Iterable[Tokens]) -> None:
        with ExitStack() as stack:
            work = stack.enter_context(
                writing_into(
                    self.folder,
                    is_ours=is_staged_file,
                    marker=PART if self.part else MANIFEST,
                    overwrite=self.overwrite,
                    discard=[STAGING],
                )
            )
            # Beside the shards if possible: the system's temporary folder is often held in memory.
            scratch = work if is_local(work) else stack.enter_context(tempfile.TemporaryDirectory())
            self._unfinished = Unfinished(self.folder)
            stack.callback(self._unfinished.drop_if_useless)
            corpus = self._encoded(tokens, scratch)
            manifest = self._sample(corpus, self._origin(tokens), work, scratch)
            for shard in manifest.shards:
                source = gfile.join(self._unfinished.bands_folder, shard.name)
                gfile.rename(source, gfile.join(work, shard.name))
            if self.part:
                write_part(work, self.part, f"sha256 {corpus.file.sha256[:16]}", manifest)
            else:
                write_manifest(work, manifest)

    def _origin(self, tokens: Iterable[Tokens]) -> str | None:
        """All that decides the ids, if that can be known without tokenizing."""
        if not (
            isinstance(tokens, TextFiles) and tokens.can_be_read_again and is_local(self.folder)
        ):
            return None
        limits = self.sampling.min_count, self.sampling.max_final_vocab
        return checksum([__version__, tokens.describe(), asdict(tokens.reading), limits])

    def _encoded(self, tokens: Iterable[Tokens], scratch: str) -> Encoded:
        origin = self._unfinished.has_corpus and self._origin(tokens)
        if kept := origin and self._unfinished.corpus(origin):
            return kept
        with open(os.path.join(scratch, IDS), "w+b") as file:
            vocabulary = encode(
                tokens, file, self.sampling.min_count, self.sampling.max_final_vocab
            )
        return Encoded(vocabulary, scratch, describe_file(scratch, IDS))

    def _sample(self, corpus: Encoded, origin: str | None, work: str, scratch: str) -> Manifest:
        sampling, vocabulary, ids = self.sampling, corpus.vocabulary, corpus.ids()
        plan = make_plan(
            vocabulary.counts,
            sample=sampling.sample,
            ns_exponent=sampling.ns_exponent,
            rows=sampling.rows,
            one_column_per_word=sampling.one_column_per_word,
        )
        used = {"sample": plan.sample, "rows": plan.positive_rows} | self.reading.settings()
        settings, size = asdict(sampling) | used, len(vocabulary)
        vocabulary_file = write_vocabulary(work, vocabulary, plan.layout)
        tilings = (
            Tiling("positive", plan.positive_rows, plan.layout.word_edges, size),
            Tiling("negative", plan.negative_rows, plan.layout.cohort_edges, size),
        )
        what = corpus.file.sha256, vocabulary_file.sha256, settings, [t.bands for t in tilings]
        job = checksum([__version__, *what])[:16]
        positive, negative = (
            _Bands(tiling, self.part or _WHOLE, self._unfinished, job) for tiling in tilings
        )

        cells = [*positive.cells_left(), *negative.cells_left()]
        shard_bytes = sum(cells) * narrowest_dtype(size).itemsize

        def check_room(what: str, scratch_bytes: int) -> None:
            advice = "lower --rows or --max-final-vocab, or choose a folder on another disk"
            check_disk(what, shard_bytes * is_local(work) + scratch_bytes, scratch, advice)

        check_room(f"shards of {plan.positive_rows:,} rows", 0)
        sampler = PositiveSampler(ids, vocabulary.counts, plan, sampling.window, sampling.seed)
        budget = make_budget(
            sampler,
            positive.left(),
            band_cells=max(cells, default=1),
            tokens=len(ids),
            vocab_size=size,
            threads=self.threads,
        )
        check_room("the shards, and the contexts that memory cannot hold,", budget.scratch_bytes)
        rows, columns = plan.positive_rows + plan.negative_rows, int(plan.layout.word_edges[-1])
        self.before_sampling(Sizes(size, rows, columns, shard_bytes))

        self._unfinished.begin(job)
        if origin:
            self._unfinished.keep_corpus(origin, corpus)
        with (
            tempfile.TemporaryFile(dir=scratch) as spill,
            ThreadPoolExecutor(budget.threads) as pool,
        ):
            with progress_bar("windows", len(ids), " tokens", self.progress) as bar:
                for tokens in sampler.read(positive.left(), budget.stretch, spill, pool):
                    bar.update(tokens)
            positive.write(sampler.sample, pool, self.progress)
            negative.write(partial(sample_negatives, plan, sampling.seed), pool, self.progress)
        matrices = (bands.tiling.matrix(bands.done.values()) for bands in (positive, negative))
        return Manifest(size, None, plan.layout.cohort_size, settings, vocabulary_file, *matrices)


class _Bands:
    """Those of one matrix that are this part's to write."""

    def __init__(self, tiling: Tiling, part: Part, unfinished: Unfinished, job: str) -> None:
        self.tiling, self._unfinished = tiling, unfinished
        kept = {i: unfinished.band(job, tiling.name, i) for i in part.of(len(tiling.bands))}
        self.done = {index: shards for index, shards in kept.items() if shards}
        self._left = sorted(kept.keys() - self.done.keys())

    def left(self) -> list[Band]:
        return [self.tiling.bands[index] for index in self._left]

    def cells_left(self) -> list[int]:
        return list(map(self.tiling.cells, self._left))

    def write(self, sample: Callable[[Band], NDArray], pool: Executor, progress: bool) -> None:
        def write_band(index: int) -> list[Shard]:
            band = sample(tiling.bands[index])
            shards = tiling.write_band(self._unfinished.bands_folder, index, band)
            self._unfinished.keep_band(tiling.name, index, shards)
            return shards

        tiling = self.tiling
        with progress_bar(f"{tiling.name}s", sum(self.cells_left()), " cells", progress) as bar:
            for index, shards in zip(self._left, pool.map(write_band, self._left), strict=True):
                self.done[index] = shards
                bar.update(tiling.cells(index))
