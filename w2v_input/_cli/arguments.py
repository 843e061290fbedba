"""The command line's grammar.

An option that is not given stays out of the result, so the library's default applies, and
`train` can tell which staging options the user chose.
"""

import argparse
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from .._staging.options import StageArguments
from .._training.options import TrainArguments
from .._util.options import Options, declared_options, flags
from .._util.version import __version__

PROGRAM = "w2v-input"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a similar option is added.
        super().__init__(**options, allow_abbrev=False, argument_default=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = _Parser(prog=PROGRAM, description="Text in, word vectors out.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = command("train", "train vectors; writes DIR/vectors.bin and DIR/model.keras")
    _add_declared(train, TrainArguments, f"{_TEXT}; or one staged folder")
    stage = command("stage", "sample a corpus's training pairs into TFRecord shards")
    _add_declared(stage, StageArguments, _TEXT)

    seal = command("seal", "join the parts from stage --part into one staged folder")
    seal.add_argument("parts", nargs="+", metavar="PART_DIR")
    _add_output(seal)
    _add_overwrite(seal)

    verify = command("verify", "check a staged folder's checksums, and print what it holds")
    verify.add_argument("path", metavar="DIR")

    similar = command("similar", "print a word's nearest neighbours, with their cosines")
    _add_vectors(similar)
    similar.add_argument("word", metavar="WORD")
    similar.add_argument("--topn", **_WHOLE, help="how many to print (default: 10)")

    _add_evaluate(command("evaluate", "score vectors on files of word pairs and of analogies"))
    _add_export(command("export", "write vectors for TensorBoard's projector, or convert them"))
    _add_plot(command("plot", "draw words with their nearest neighbours"))
    _add_profile(command("profile", "compare inputs and models in TensorBoard's profiler"))

    demo = command("demo", "train on this Python's docstrings and print some neighbours")
    demo.add_argument("-o", "--output", metavar="DIR", help="keep the result here")
    _add_overwrite(demo)
    return vars(parser.parse_args(argv))


_TEXT = "text files, folders or globs, plain or compressed, or - for standard input"
_WHOLE: dict[str, Any] = {"type": int, "metavar": "N"}
_REAL: dict[str, Any] = {"type": float, "metavar": "X"}


def _part(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"must be like 0/4, got {text!r}")
    return int(index), int(count)


def _character(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


_BY_NAME: dict[str, dict[str, Any]] = {
    "checkpoint_every": _REAL | {"metavar": "SECONDS"},
    "memory": {"metavar": "SIZE"},
    "part": {"type": _part, "metavar": "I/N"},
    "separator": {"type": _character, "metavar": "CHARACTER|tab"},
    "start_from": {"metavar": "MODEL"},
}
_BY_TYPE: dict[Any, dict[str, Any]] = {
    bool: {"action": "store_true"},
    bool | None: {"action": argparse.BooleanOptionalAction},
    int: _WHOLE,
    int | None: _WHOLE,
    float: _REAL,
    float | None: _REAL,
}


def _add_declared(parser: argparse.ArgumentParser, kind: type[Options], corpus_help: str) -> None:
    """Adds a flag for each of the library's options, grouped by the class that declares it."""
    parser.add_argument("corpus", nargs="+", metavar="CORPUS", help=corpus_help)
    _add_output(parser)
    group_named = cache(parser.add_argument_group)
    for option in declared_options(kind):
        if option.name not in ("corpus", "output", "path", "callbacks", "progress"):
            text = re.sub(r"`(\w+_\w+)`", lambda name: flags([name[1]]), option.help)
            text = text.replace("%", "%%") + f" By default {option.default}." * bool(option.default)
            how = _BY_NAME.get(option.name) or _BY_TYPE.get(option.type, {"metavar": "NAME"})
            group_named(option.group.lower()).add_argument(flags([option.name]), help=text, **how)


def _add_vectors(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="VECTORS", help="the folder that train wrote, or a word2vec or GloVe file"
    )
    add = parser.add_argument_group("reading the vectors").add_argument
    add("--limit", **_WHOLE, help="read only this many words, the first")
    add("--encoding", metavar="NAME", help="of the words (default: utf-8)")
    add("--unicode-errors", metavar="HOW", help="strict, replace or ignore (default: strict)")


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    _add_vectors(parser)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="lines of two words and a rating, or four words")
    add("--restrict-vocab", **_WHOLE, help="know only the first N words (default: 300000)")
    add("--case-sensitive", action="store_true", help="do not take King for king")
    add("--sections", action="store_true", help="also score each section of the analogies")
    add("--files-encoding", metavar="NAME", help="of those files (default: utf-8)")


def _add_export(parser: argparse.ArgumentParser) -> None:
    _add_vectors(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="PATH", help="the projector's folder, or a file")
    add("--format", metavar="NAME", help="projector, text or binary (default: by the suffix)")
    add("--overwrite", action="store_true", help="replace an earlier export, on success")


def _add_plot(parser: argparse.ArgumentParser) -> None:
    _add_vectors(parser)
    add = parser.add_argument
    add("words", nargs="+", metavar="WORD")
    add("-o", "--output", required=True, metavar="FILE", help="a .png, .svg, .pdf or .jpg file")
    add("--topn", **_WHOLE, help="the neighbours of each word (default: 6)")
    add("--overwrite", action="store_true", help="replace FILE, on success")


def _add_profile(parser: argparse.ArgumentParser) -> None:
    _add_output(parser)
    _add_overwrite(parser)
    add = parser.add_argument
    add("--shards", metavar="DIR", help="a staged folder to use in place of random matrices")
    add("--num-ns", **_WHOLE, help="passes over the negatives (default: 7; with --shards, 1)")
    add("--vector-size", **_WHOLE, help="dimensions of a vector (default: 128)")
    add("--rows-per-step", **_WHOLE, help="the stock model takes 1 (default: 64; staged text, 6)")
    add("--steps", **_WHOLE, help="steps measured in each run (default: 50)")
    add = parser.add_argument_group("random matrices").add_argument
    add("--vocab-size", **_WHOLE, help="V (default: 4096)")
    add("--positive-rows", **_WHOLE, help="(default: 16384)")
    add("--negative-rows", **_WHOLE, help="(default: 4096)")


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="a new or empty folder"
    )


def _add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier result in DIR, on success"
    )
