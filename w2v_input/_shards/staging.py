"""`stage`: from a corpus to a staged folder."""

import tempfile
from functools import partial
from pathlib import Path

from .._errors import check_choice, check_integer, check_number
from .._matrices.negative import sample_negatives
from .._matrices.plan import make_plan
from .._matrices.positive import PositiveSampler
from .._seeds import DEFAULT_SEED
from .._text.corpus import Corpus, PathLike, read_corpus
from .._text.files import check_encoding
from .._text.tokenizers import TOKENIZERS
from .._text.word_ids import encode
from .._threads import thread_count
from .folders import folder_name, is_local, writing_into
from .manifest import MANIFEST, Manifest, is_staged_file, write_manifest, write_vocabulary
from .tiles import write_matrix


def stage(
    corpus: Corpus,
    path: PathLike,
    *,
    window: int = 5,
    min_count: int = 5,
    sample: float | None = None,
    ns_exponent: float = 0.75,
    max_final_vocab: int | None = None,
    rows: int | None = None,
    one_column_per_word: bool = False,
    tokenizer: str = "words",
    encoding: str = "utf-8",
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> str:
    """Samples a corpus's training pairs into TFRecord shards, and returns their folder.

        staged = stage("corpus.txt", "staged", min_count=10)

    Args:
        corpus: A file, folder or glob, a list of those, or an iterable of token lists. It is
            read once. In a file, a line is a sentence.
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
        seed: The same corpus, options and seed give the same bytes.
        threads: By default, one for each core.
        overwrite: Replace a staged folder at `path`, once the new one is complete.
        progress: Show progress bars.
    """
    folder = folder_name(path)
    window = check_integer("window", window, maximum=2**31 - 1)
    min_count = check_integer("min_count", min_count, minimum=0)
    ns_exponent = check_number("ns_exponent", ns_exponent, -1, 2)
    seed = check_integer("seed", seed, minimum=0)
    if sample is not None:
        sample = check_number("sample", sample, 0, 1)
    if max_final_vocab is not None:
        max_final_vocab = check_integer("max_final_vocab", max_final_vocab, minimum=2)
    if rows is not None:
        rows = check_integer("rows", rows, maximum=2**31 - 1)
    check_choice("tokenizer", tokenizer, TOKENIZERS)
    check_encoding(encoding)
    threads = thread_count(threads)

    with (
        writing_into(folder, is_ours=is_staged_file, seal=MANIFEST, overwrite=overwrite) as work,
        # Beside the shards if possible: the system's temporary folder is often held in memory.
        tempfile.TemporaryFile(dir=work if is_local(work) else None) as ids_file,
        tempfile.TemporaryFile(dir=work if is_local(work) else None) as positions_file,
    ):
        tokens = read_corpus(
            corpus, tokenizer=tokenizer, encoding=encoding, skip=Path(folder), progress=progress
        )
        vocabulary, ids = encode(tokens, ids_file, min_count, max_final_vocab)
        plan = make_plan(
            vocabulary.counts,
            sample=sample,
            ns_exponent=ns_exponent,
            rows=rows,
            one_column_per_word=one_column_per_word,
        )
        positives = PositiveSampler(ids, vocabulary.counts, plan, window, seed, positions_file)
        write = partial(
            write_matrix, work, context_size=len(vocabulary), threads=threads, progress=progress
        )
        manifest = Manifest(
            vocab_size=len(vocabulary),
            context_size=None,
            run=plan.layout.run,
            settings={
                "window": window,
                "min_count": min_count,
                "sample": plan.sample,
                "ns_exponent": ns_exponent,
                "max_final_vocab": max_final_vocab,
                "one_column_per_word": bool(one_column_per_word),
                "tokenizer": tokenizer,
                "seed": seed,
            },
            vocabulary=write_vocabulary(work, vocabulary, plan.layout),
            positive=write(
                "positive", positives.sample, rows=plan.positive_rows, edges=plan.layout.word_edges
            ),
            negative=write(
                "negative",
                partial(sample_negatives, plan, seed),
                rows=plan.negative_rows,
                edges=plan.layout.run_edges,
            ),
        )
        write_manifest(work, manifest)
    return folder
