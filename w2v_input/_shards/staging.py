"""`stage`: from a corpus to a staged folder."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from .._errors import MAX_IDS, check_integer, check_number
from .._limits import check_disk
from .._matrices.arrays import narrowest_dtype
from .._matrices.negative import sample_negatives
from .._matrices.plan import make_plan
from .._matrices.positive import POSITION_BYTES, PositiveSampler
from .._seeds import DEFAULT_SEED
from .._sources.store.store import SequenceStore
from .._storage.folders import writing_into
from .._storage.names import MANIFEST
from .._storage.paths import folder_name, is_local
from .._text.corpus import Corpus, PathLike, read_corpus
from .._text.texts import Reading
from .._text.tokenizers import Tokens
from .._text.word_ids import encode
from .._threads import thread_count
from .contents import is_staged_file, write_vocabulary
from .manifest import Manifest, write_manifest
from .tiles import write_matrix


@dataclass
class Sampling:
    """The options of `stage` that decide the pairs."""

    window: int = 5
    min_count: int = 5
    sample: float | None = None
    ns_exponent: float = 0.75
    max_final_vocab: int | None = None
    rows: int | None = None
    one_column_per_word: bool = False
    seed: int = DEFAULT_SEED

    def __post_init__(self) -> None:
        self.window = check_integer("window", self.window, maximum=MAX_IDS)
        self.min_count = check_integer("min_count", self.min_count, minimum=0)
        self.ns_exponent = check_number("ns_exponent", self.ns_exponent, -1, 2)
        self.one_column_per_word = bool(self.one_column_per_word)
        self.seed = check_integer("seed", self.seed, minimum=0)
        if self.sample is not None:
            self.sample = check_number("sample", self.sample, 0, 1)
        if self.max_final_vocab is not None:
            self.max_final_vocab = check_integer("max_final_vocab", self.max_final_vocab, minimum=2)
        if self.rows is not None:
            self.rows = check_integer("rows", self.rows, maximum=MAX_IDS // 2)


def stage(
    corpus: Corpus | SequenceStore,
    path: PathLike,
    *,
    window: int = Sampling.window,
    min_count: int = Sampling.min_count,
    sample: float | None = None,
    ns_exponent: float = Sampling.ns_exponent,
    max_final_vocab: int | None = None,
    rows: int | None = None,
    one_column_per_word: bool = False,
    tokenizer: str = Reading.tokenizer,
    encoding: str = Reading.encoding,
    field: str | int | None = None,
    format: str = Reading.format,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> str:
    """Samples a corpus's training pairs into TFRecord shards, and returns their folder.

        staged = stage("corpus.txt", "staged", min_count=10)

    Args:
        corpus: A file, folder or glob, a list of those, or an iterable of token lists or of
            integer arrays, such as a selection from a store. It is read once. In a file, a line
            is a sentence. "-" is standard input.
        path: The folder to write. It must be new or empty.
        window: The farthest that a context may be from its word.
        min_count: Words seen less often are left out.
        sample: Words that make up more than about this share of the corpus are thinned out;
            0 keeps all. By default 1e-3, or 1 / V in a vocabulary of under 1,000 words.
        ns_exponent: Negatives are drawn in proportion to the thinned counts to this power.
        max_final_vocab: Keep at most this many words, the most frequent.
        rows: S, the rows of the positive matrix. By default it follows the corpus's size.
        one_column_per_word: Write the plain S x V matrix. By default frequent words get
            several columns, which gives better vectors.
        tokenizer: For files. "words" takes lower-cased Unicode words, in NFC; "whitespace"
            keeps tokens as written.
        encoding: For files with no byte-order mark.
        field: The column of a CSV file, or the key in a JSON Lines file, that holds the text.
        format: "text", "csv", "tsv", "jsonl" or "candidates", for files that "auto" takes for
            another. In "tsv", quotes are mere text.
        seed: The same corpus, options and seed give the same bytes.
        threads: By default, one for each core.
        overwrite: Replace a staged folder at `path`, once the new one is complete.
        progress: Show progress bars.
    """
    folder = folder_name(path)
    sampling = Sampling(
        window, min_count, sample, ns_exponent, max_final_vocab, rows, one_column_per_word, seed
    )
    workers = thread_count(threads)
    if isinstance(corpus, SequenceStore):
        corpus = corpus.select()
    tokens = read_corpus(
        corpus, Reading(tokenizer, encoding, field, format), Path(folder), progress
    )
    write_staged(
        tokens,
        folder,
        sampling,
        tokenizer=tokenizer,
        threads=workers,
        overwrite=overwrite,
        progress=progress,
    )
    return folder


def write_staged(
    tokens: Iterable[Tokens],
    folder: str,
    sampling: Sampling,
    *,
    tokenizer: str,
    threads: int,
    progress: bool,
    overwrite: bool = False,
    before_sampling: Callable[[int, int], None] = lambda vocab_size, shard_bytes: None,
) -> None:
    """`before_sampling` may still refuse the work, once the corpus is read and counted."""
    with (
        writing_into(folder, is_ours=is_staged_file, seal=MANIFEST, overwrite=overwrite) as work,
        # Beside the shards if possible: the system's temporary folder is often held in memory.
        tempfile.TemporaryFile(dir=work if is_local(work) else None) as ids_file,
        tempfile.TemporaryFile(dir=work if is_local(work) else None) as positions_file,
    ):
        vocabulary, ids = encode(tokens, ids_file, sampling.min_count, sampling.max_final_vocab)
        plan = make_plan(
            vocabulary.counts,
            sample=sampling.sample,
            ns_exponent=sampling.ns_exponent,
            rows=sampling.rows,
            one_column_per_word=sampling.one_column_per_word,
        )
        shard_bytes = plan.stored_cells * narrowest_dtype(len(vocabulary)).itemsize
        if is_local(work):
            check_disk(
                f"shards of {plan.positive_rows:,} rows and their scratch file",
                shard_bytes + POSITION_BYTES * len(ids),
                work,
                "lower --rows or --max-final-vocab, or choose a folder on another disk",
            )
        before_sampling(len(vocabulary), shard_bytes)

        positives = PositiveSampler(
            ids, vocabulary.counts, plan, sampling.window, sampling.seed, positions_file
        )
        write = partial(
            write_matrix, work, context_size=len(vocabulary), threads=threads, progress=progress
        )
        used = {"sample": plan.sample, "rows": plan.positive_rows, "tokenizer": tokenizer}
        manifest = Manifest(
            vocab_size=len(vocabulary),
            context_size=None,
            run=plan.layout.run,
            settings=asdict(sampling) | used,
            vocabulary=write_vocabulary(work, vocabulary, plan.layout),
            positive=write(
                "positive", positives.sample, rows=plan.positive_rows, edges=plan.layout.word_edges
            ),
            negative=write(
                "negative",
                partial(sample_negatives, plan, sampling.seed),
                rows=plan.negative_rows,
                edges=plan.layout.run_edges,
            ),
        )
        write_manifest(work, manifest)
