"""`stage`: from a corpus to a staged folder."""

from pathlib import Path

from .._matrices.options import Sampling
from .._reading.corpus import Corpus, read_corpus
from .._reading.text_files import Reading
from .._sources.store.store import SequenceStore
from .._util.limits import memory_limited
from .._util.seeds import DEFAULT_SEED
from .._util.storage.files import PathLike
from .._util.storage.paths import folder_name
from .._util.threads import thread_count
from .options import sort_options
from .parts import Part
from .staging import Staging


def stage(
    corpus: Corpus | SequenceStore,
    path: PathLike,
    *,
    window: int | None = None,
    min_count: int | None = None,
    sample: float | None = None,
    ns_exponent: float = Sampling.ns_exponent,
    max_final_vocab: int | None = None,
    rows: int | None = None,
    one_column_per_word: bool = False,
    tokenizer: str | None = None,
    encoding: str = Reading.encoding,
    field: str | int | None = None,
    format: str = Reading.format,
    separator: str | None = None,
    directed: bool = False,
    walks: int | None = None,
    walk_length: int | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    memory: int | str | None = None,
    part: tuple[int, int] | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> str:
    """Samples a corpus's training pairs into TFRecord shards, and returns their folder.

        staged = stage("corpus.txt", "staged", min_count=10)

    After an interruption, the same call goes on where that one stopped.

    Args:
        corpus: A file, folder or glob, a list of those, or an iterable of token lists or of
            integer arrays, such as a selection from a store. It is read once. In a file, a line
            is a sentence. "-" is standard input.
        path: The folder to write. It must be new or empty.
        window: The farthest that a context may be from its word; 5 by default.
        min_count: Words seen less often are left out. By default 5, and 1 for baskets and edges.
        sample: Words that make up more than about this share of the corpus are thinned out;
            0 keeps all. By default 3e-4, or 1 / V for a vocabulary of V words if that is more.
        ns_exponent: Negatives are drawn in proportion to the thinned counts to this power.
        max_final_vocab: Keep at most this many words, the most frequent.
        rows: S, the rows of the positive matrix. By default it follows the corpus's size.
        one_column_per_word: Write the plain S x V matrix. By default frequent words get
            several columns, which gives better vectors.
        tokenizer: For files. "words", the default, takes lower-cased Unicode words, in NFC;
            "whitespace" keeps tokens as written.
        encoding: For files with no byte-order mark.
        field: The column of a CSV file, or the key in a JSON Lines file, that holds the text.
        format: "text", "csv", "tsv", "jsonl" or "candidates", for files that "auto" takes for
            another. In "tsv", quotes are mere text. With "baskets", a line or a list is a set of
            items. With "edges", it is two nodes of a graph, and perhaps a weight.
        separator: What stands between items or nodes in a file. By default its first lines show.
        directed: Walks follow an edge from its source to its target only.
        walks: The random walks from each node. By default 10, and fewer in a large graph.
        walk_length: The nodes in a walk; 40 by default.
        seed: The same corpus, options and seed give the same bytes.
        threads: By default, one for each core.
        memory: The most that the whole process may hold, in bytes or as in "2G". By default,
            the machine's or the container's.
        part: (index, count), from 0. Stage only that share of the shards, for `seal` to join.
        overwrite: Replace a staged folder at `path`, once the new one is complete.
        progress: Show progress bars.
    """
    folder = folder_name(path)
    reading, sampling = sort_options(
        window=window,
        min_count=min_count,
        sample=sample,
        ns_exponent=ns_exponent,
        max_final_vocab=max_final_vocab,
        rows=rows,
        one_column_per_word=one_column_per_word,
        tokenizer=tokenizer,
        encoding=encoding,
        field=field,
        format=format,
        separator=separator,
        directed=directed,
        walks=walks,
        walk_length=walk_length,
        seed=seed,
    )
    share = None if part is None else Part.checked(part)
    staging = Staging(folder, sampling, reading, thread_count(threads), progress, overwrite, share)
    if isinstance(corpus, SequenceStore):
        corpus = corpus.select()
    with memory_limited(memory):
        staging.run(read_corpus(corpus, reading, Path(folder), progress))
    return folder
