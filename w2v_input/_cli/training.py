"""The commands that stage and train, and `demo`, whose corpus is the docstrings at hand."""

import os
import re
import signal
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._corpus.options import FileNames
from .._io.errors import InputError, printable
from .._io.folders import MODEL, SHARD, UNFINISHED, VECTORS
from .._io.paths import entries, folder_name
from .._staging.manifest import Matrix, read_manifest
from .._staging.parts import seal
from .._staging.shards import file_problems, read_vocabulary_file
from .._staging.stage import stage, summarize
from .._train.options import TrainArguments
from .._train.output import check_result
from .._train.train import find_cluster, run_training, train
from .output import detach_stderr, import_tensorflow_quietly, report

_DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_PLAIN_WORD = re.compile(r"(?<!\S)[A-Za-z]+[.,:;]?(?!\S)")
_MIN_WORDS = 5
_MIN_PLAIN_SHARE = 0.7  # Below it are code samples, tables and formulas.
_MAX_DEMO_WORDS = 4_000_000  # Keeps it to about a minute, however much is installed.
_WORDS_SHOWN = ("file", "error", "three", "integer", "larger", "quickly", "thread", "matrix")


def run_train(corpus: list[str], **options: Any) -> None:
    detach_stderr()
    if os.getenv("TF_CONFIG"):
        _let_signals_kill_a_worker()
    _, cluster = find_cluster(import_tensorflow_quietly, options.get("listen_everywhere", False))
    with cluster.fail_together():
        arguments = TrainArguments(FileNames(corpus), **options)
    run_training(arguments, importer=import_tensorflow_quietly)


def _let_signals_kill_a_worker() -> None:
    """Restores the system's handlers, as Python's cannot run while a worker waits for others."""
    import_tensorflow_quietly()
    from .._cluster.joining import configured_place

    if configured_place().size > 1:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)


def run_backtest(log: list[str], **options: Any) -> None:
    from .._train.backtest import backtest  # Only now, since it needs SciPy.

    print(backtest(log, **options))


def run_stage(corpus: list[str], output: str, **options: Any) -> None:
    folder = stage(FileNames(corpus), output, progress=sys.stderr.isatty(), **options)
    if "part" in options:
        report("staged part {}/{}; join all parts with seal".format(*options["part"]))
    else:
        report(summarize(folder))


def run_seal(parts: Sequence[str], output: str, overwrite: bool = False) -> None:
    report(summarize(seal(parts, output, overwrite=overwrite)))


def run_verify(path: str) -> None:
    """Checks a staged folder and prints what it holds, or checks a folder from `train`."""
    folder = folder_name(path)
    if {MODEL, VECTORS, UNFINISHED} & {*entries(folder, hidden=True)}:
        _verify_result(folder)
        return
    manifest = read_manifest(folder)
    problems = file_problems(folder, manifest.shards, progress=sys.stderr.isatty())
    try:
        vocabulary, _ = read_vocabulary_file(folder, manifest)
    except InputError as error:
        problems.append(str(error))
    if problems:
        first, *others = problems
        for problem in others:
            print(problem, file=sys.stderr)
        raise InputError(f"{first}, and the {len(others)} above" if others else first)

    listed = {shard.name for shard in manifest.shards}
    words = f"{manifest.vocab_size:,}"
    if manifest.is_from_corpus:
        words += f", from {vocabulary.counts.sum():,} tokens"
    facts = {
        "format": f"version {manifest.version}",
        "words": words,
        "context ids": manifest.context_size and f"{manifest.context_size:,}",
        **{name: _describe(matrix) for name, matrix in manifest.matrices.items()},
        "settings": ", ".join(f"{name}={value}" for name, value in manifest.settings.items()),
        "not listed": ", ".join(sorted({*filter(SHARD.fullmatch, entries(folder))} - listed)),
    }
    for label, fact in facts.items():
        if fact:
            print(f"{label:<12}{printable(str(fact))}")
    print(f"all {len(listed) + 2:,} files match their checksums")


def _verify_result(folder: str) -> None:
    if VECTORS in check_result(folder, with_shards=True).checksums:
        print("all files match their checksums")
    else:
        print(f"no damage was found, but {MODEL} has no checksum for {VECTORS}")


def _describe(matrix: Matrix) -> str:
    rows, columns = matrix.shape
    count = len(matrix.shards)
    size = sum(shard.size for shard in matrix.shards)
    shards = f"{count:,} shards" if count > 1 else f"{count} shard"
    return f"{rows:,} x {columns:,} {matrix.dtype}, {size / 1e6:,.1f} MB in {shards}"


def run_demo(output: str | None = None, overwrite: bool = False) -> None:
    report("reading the docstrings of Python and its installed packages")
    os.environ.pop("TF_CONFIG", None)  # The demo never waits for a cluster.
    texts = paragraphs(_MAX_DEMO_WORDS)
    vectors = train(texts, output, format="documents", overwrite=overwrite).vectors
    print("\nnearest neighbours:")
    for word in filter(vectors.__contains__, _WORDS_SHOWN):
        neighbours = (printable(other) for other, _ in vectors.most_similar(word, topn=6))
        print(f"{word:>9}: {', '.join(neighbours)}")


def paragraphs(max_words: int) -> Iterator[str]:
    """Yields each distinct paragraph of prose in the docstrings. No file is imported."""
    seen: set[str] = set()
    for file in _source_files():
        try:
            source = file.read_text("utf-8")
        except (OSError, UnicodeError):
            continue
        for paragraph in _PARAGRAPH_BREAK.split("\n\n".join(_DOCSTRING.findall(source))):
            words = paragraph.split()
            line = " ".join(words)
            if len(words) >= _MIN_WORDS and line not in seen and _is_prose(line, len(words)):
                seen.add(line)
                yield line
                max_words -= len(words)
        if max_words <= 0:
            return


def _is_prose(line: str, words: int) -> bool:
    return "\0" not in line and len(_PLAIN_WORD.findall(line)) >= _MIN_PLAIN_SHARE * words


def _source_files() -> Iterator[Path]:
    library = Path(sysconfig.get_path("stdlib"))
    # In a virtual environment, the packages under the base library belong to another one.
    yield from (file for file in sorted(library.rglob("*.py")) if "site-packages" not in file.parts)
    for folder in dict.fromkeys([*site.getsitepackages(), site.getusersitepackages()]):
        yield from sorted(Path(folder).rglob("*.py"))
