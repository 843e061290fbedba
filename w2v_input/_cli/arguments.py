"""The command line's grammar.

An option that is not given stays out of the result, so the library's default applies, and
`train` can tell which staging options the user chose.
"""

import argparse
import csv
import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, NoReturn

from .._corpus.options import ReadingOptions
from .._io.defaults import MAX_VECTOR_SIZE, __version__
from .._io.errors import MAX_IDS, check_integer
from .._io.options import Options, declared_options, flags, within
from .._staging.options import StageArguments
from .._train.options import TrainArguments

PROGRAM = "w2v-input"
_TEXT = "text files, folders or globs, plain or compressed, or - for standard input"
_WHOLE: dict[str, Any] = {"type": int, "metavar": "N"}
_REAL: dict[str, Any] = {"type": float, "metavar": "X"}
_VECTORS = "the folder that train wrote, or a word2vec, GloVe or fastText file"
_FOLDER = "a new or empty folder"
_WITHOUT_A_FLAG = "corpus", "output", "path", "callbacks", "progress"
_FOR_A_LOG = ["user", "item", "time", "weight", "dayfirst", "time_format"]
_FOR_A_LOG += "format", "columns", "separator", "header", "encoding", "errors"
_FOR_A_BACKTEST = [*_FOR_A_LOG, "gap", "effort", "window", "min_count", "rows"]
_FOR_A_BACKTEST += "ns_exponent", "vector_size", "epochs", "learning_rate", "step", "seed"
_FOR_A_BACKTEST += "threads", "memory"


@dataclass(kw_only=True)
class ProfileOptions(Options):
    """What to measure"""

    shards: str = ""
    """A staged folder to use in place of random matrices."""
    num_ns: Annotated[int, within(1, MAX_IDS)] = 7
    """Passes over the negatives, or 1 with --shards."""
    vector_size: Annotated[int, within(1, MAX_VECTOR_SIZE)] = 128
    """Dimensions of a vector."""
    rows_per_step: Annotated[int, within(1, MAX_IDS)] = 64
    """Rows a step, or 6 for staged text. The stock model takes 1."""
    steps: Annotated[int, check_integer] = 50
    """Steps measured in each run."""
    vocab_size: Annotated[int, within(1, MAX_IDS)] = 4096
    """Columns of the random matrices."""
    positive_rows: Annotated[int, within(1, MAX_IDS)] = 16_384
    """Rows of the random positive matrix."""
    negative_rows: Annotated[int, within(1, MAX_IDS)] = 4096
    """Rows of the random negative matrix."""


_FOR_A_PROFILE = list(ProfileOptions.__annotations__)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a similar option is added.
        super().__init__(**options, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


class _Globs(argparse.Action):
    """Expands patterns, which the shells of Windows leave to the program."""

    def __call__(self, _: Any, options: argparse.Namespace, names: Any, *__: Any) -> None:
        paths = []
        for name in names:
            matches = [] if os.path.exists(name) else sorted(glob.glob(name))
            paths += matches or [name]  # A name with no match is refused later, as a missing file.
        setattr(options, self.dest, paths)


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = _Parser(prog=PROGRAM, description="Text in, word vectors out.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *shared: Callable[..., None]) -> Callable[..., Any]:
        subparser = commands.add_parser(name, help=summary, description=summary)
        for add_shared in shared:
            add_shared(subparser)
        return subparser.add_argument

    summary = "train vectors; writes DIR/vectors.bin and DIR/model.keras"
    add = command("train", summary, partial(_add_declared, TrainArguments, None))
    add("-o", "--output", required=True, metavar="DIR", help=_FOLDER)
    add("corpus", nargs="+", metavar="CORPUS", help=f"{_TEXT}; or one staged folder")

    summary = "sample a corpus's training pairs into TFRecord shards"
    add = command("stage", summary, partial(_add_declared, StageArguments, None))
    add("-o", "--output", required=True, metavar="DIR", help=_FOLDER)
    add("corpus", nargs="+", metavar="CORPUS", help=_TEXT)

    add = command("seal", "join the parts from stage --part into one staged folder")
    _add_output(add, "DIR", _FOLDER)
    add("parts", nargs="+", action=_Globs, metavar="PART_DIR")

    add = command("verify", "check the checksums of a staged folder, or of one from train")
    add("path", metavar="DIR")

    add = command("similar", "print a word's nearest neighbours, with their cosines", _add_vectors)
    add("word", metavar="WORD")
    add("--topn", **_WHOLE, help="how many to print (default: 10)")
    add("--restrict-vocab", **_WHOLE, help="look among the first N words only")

    summary = "print the best items for one history, or for every user of a log"
    add = command("recommend", summary, partial(_add_declared, ReadingOptions, _FOR_A_LOG))
    add("path", metavar="MODEL", help="the folder that train wrote, or a .keras file")
    add("items", nargs="*", metavar="ITEM", help="oldest first (default: none, for the popular)")
    add("--log", nargs="+", metavar="FILE", help="recommend for every user of these event logs")
    add("--among", metavar="FILE", help="recommend only these items, one a line")
    add("--recency", **_REAL, help="the n-th latest order weighs n^-X (default: as fitted)")
    _add_ranking(add)

    summary = "train on a log up to a moment, and score the recommendations on the next orders"
    add = command("backtest", summary, partial(_add_declared, TrainArguments, _FOR_A_BACKTEST))
    add("log", nargs="+", metavar="FILE", help="event logs, or histories with --format")
    add("--cut", metavar="TIME", help="that moment, or last for each user's last order")
    _add_ranking(add)

    add = command("embed", "write a vector for each line or row of some files", _add_vectors)
    add("files", nargs="+", metavar="FILE", help=_TEXT)
    _add_output(add, "FILE", "a .npy or .tsv file")
    add("--field", metavar="NAME", help="the column, or the JSON Lines key, that holds the text")
    add("--format", metavar="NAME", help="text, csv, tsv or jsonl (default: detected)")
    add("--tokenizer", metavar="NAME", help="words or whitespace (default: as in training)")
    _add_layout(add)

    summary = "print the words whose meaning differs most in two models"
    add = command("compare", summary, _add_vectors)
    add("other", metavar="OTHER", help="the second model's vectors")
    add("--topn", **_WHOLE, help="how many to print (default: 10)")
    add("--restrict-vocab", **_WHOLE, help="compare the N most frequent words only (default: 5000)")

    add = command("evaluate", "score vectors on files of word pairs and of analogies", _add_vectors)
    lines = "lines of two words and a rating, or four words"
    add("files", nargs="+", action=_Globs, metavar="FILE", help=lines)
    add("--restrict-vocab", **_WHOLE, help="know only the first N words (default: 300000)")
    add("--case-sensitive", action="store_true", help="do not take King for king")
    add("--sections", action="store_true", help="also score each section of the analogies")
    _add_layout(add)
    add("--columns", **_BY_NAME["columns"], help="of two words and a rating, or of four words")

    add = command("export", "convert vectors, or write TensorBoard's projector files", _add_vectors)
    _add_output(add, "PATH", "a file, or the folder for the projector or model2vec")
    add(
        "--format",
        metavar="NAME",
        help="projector, text, binary, fasttext or model2vec (default: by suffix)",
    )
    add("--subwords", action="store_true", help="fit subwords first; only fasttext can hold them")
    add("--align-to", metavar="VECTORS", help="rotate them onto these vectors first")

    add = command("plot", "draw words with their nearest neighbours", _add_vectors)
    add("words", nargs="+", metavar="WORD")
    _add_output(add, "FILE", "a .png, .svg, .pdf or .jpg file")
    add("--topn", **_WHOLE, help="the neighbours of each word (default: 6)")

    summary = "compare inputs and models in TensorBoard's profiler"
    add = command("profile", summary, partial(_add_declared, ProfileOptions, _FOR_A_PROFILE))
    _add_output(add, "DIR", _FOLDER)

    add = command("demo", "train on this Python's docstrings and print some neighbours")
    _add_output(add, "DIR", "keep the result here", required=False)
    return vars(parser.parse_args(argv))


def _part(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"must be like 0/4, got {text!r}")
    return int(index), int(count)


def _character(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


# How `_add_declared` parses an option: by its name, or else by its type.
_BY_NAME: dict[str, dict[str, Any]] = {
    "add_phrases": {"metavar": "FILE"},
    "checkpoint_every": _REAL | {"metavar": "SECONDS"},
    "columns": {"type": lambda text: next(csv.reader([text])), "metavar": "A,B,..."},
    "memory": {"metavar": "SIZE"},
    "part": {"type": _part, "metavar": "I/N"},
    "separator": {"type": _character, "metavar": "TEXT|tab"},
    "shards": {"metavar": "DIR"},
    "start_from": {"metavar": "MODEL"},
    "time": {"action": "append", "metavar": "NAME"},
    "vocabulary": {"metavar": "DIR"},
}
_BY_TYPE: dict[Any, dict[str, Any]] = {
    bool: {"action": "store_true"},
    bool | None: {"action": argparse.BooleanOptionalAction},
    int: _WHOLE,
    int | None: _WHOLE,
    float: _REAL,
    float | None: _REAL,
}


def _add_declared(
    kind: type[Options], only: Sequence[str] | None, parser: argparse.ArgumentParser
) -> None:
    """Adds a flag for each of the library's options, grouped by the class that declares it."""
    group_named = cache(parser.add_argument_group)
    for option in declared_options(kind):
        if option.name in only if only else option.name not in _WITHOUT_A_FLAG:
            text = re.sub(r"`(\w+_\w+)`", lambda name: flags([name[1]]), option.help)
            text = text.partition(" In Python")[0].replace("%", "%%")
            text += f" (default: {option.default})" if option.default else ""
            how = _BY_NAME.get(option.name) or _BY_TYPE.get(option.type, {"metavar": "NAME"})
            group_named(option.group.lower()).add_argument(flags([option.name]), help=text, **how)


def _add_vectors(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="VECTORS", help=_VECTORS)
    add = parser.add_argument_group("reading the vectors").add_argument
    add("--limit", **_WHOLE, help="read only this many words, the first")
    add("--encoding", metavar="NAME", help="of the words (default: utf-8)")
    add("--unicode-errors", metavar="HOW", help="strict, replace or ignore (default: strict)")


def _add_layout(add: Callable[..., Any]) -> None:
    add("--files-encoding", metavar="NAME", help="of those files (default: utf-8)")
    add("--errors", metavar="NAME", help="ignore or replace their stray bytes (default: strict)")
    add("--separator", **_BY_NAME["separator"], help="between their cells (default: detected)")
    add("--header", **_BY_TYPE[bool | None], help="whether they have one (default: detected)")


def _add_ranking(add: Callable[..., Any]) -> None:
    add("--topn", **_WHOLE, help="the items for each user (default: 10)")
    add("--include-seen", action="store_true", help="also recommend items that the user has had")


def _add_output(add: Callable[..., Any], metavar: str, help: str, required: bool = True) -> None:
    add("-o", "--output", required=required, metavar=metavar, help=help)
    add("--overwrite", action="store_true", help="replace an earlier result")
