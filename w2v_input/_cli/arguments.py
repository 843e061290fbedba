"""The command line's grammar.

An option that is not given stays out of the result, so the library's default applies, and
`train` can tell which staging options the user chose.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from .._util.version import __version__

PROGRAM = "w2v-input"
TEXT_ROWS_PER_STEP = 6  # Two positive rows and four negative ones.


def flags(names: Iterable[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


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
    _add_common(train, f"{_TEXT}; or one staged folder")
    add = train.add_argument_group("training").add_argument
    add("--vector-size", **_WHOLE, help="dimensions of a vector (default: 100)")
    add("--epochs", **_WHOLE, help="passes over the sampled pairs (default: 2)")
    add("--learning-rate", **_REAL, help="the rate at the first step (usually 0.06)")
    add("--rows-per-step", **_WHOLE, help="more make fewer, larger steps (default: 6)")
    add(
        "--average-tables",
        action=argparse.BooleanOptionalAction,
        help="write the mean of the word and context tables (default: for baskets, or as in MODEL)",
    )
    add("--start-from", metavar="MODEL", help="go on from this model, or the folder that has it")
    add("--tables-on-disk", action="store_true", help="keep the vectors in mapped files, in DIR")
    add("--resume", action="store_true", help="continue the run in DIR, if there is one")
    add(
        "--checkpoint-every",
        type=float,
        metavar="SECONDS",
        help="(default: so as to take 2%% of the time)",
    )
    _add_staging(train).add_argument(
        "--keep-shards", action="store_true", help="keep the shards, in DIR/staged"
    )

    stage = command("stage", "sample a corpus's training pairs into TFRecord shards")
    _add_common(stage, _TEXT)
    _add_staging(stage).add_argument(
        "--part", type=_part, metavar="I/N", help="stage one of N shares, from 0/N, for seal"
    )

    seal = command("seal", "join the parts from stage --part into one staged folder")
    seal.add_argument("parts", nargs="+", metavar="PART_DIR")
    _add_output(seal)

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


def _add_common(parser: argparse.ArgumentParser, corpus_help: str) -> None:
    add = parser.add_argument
    add("corpus", nargs="+", metavar="CORPUS", help=corpus_help)
    _add_output(parser)
    add("--seed", **_WHOLE, help="the same seed gives the same result (default: 1)")
    add("--threads", **_WHOLE, help="does not change the result (default: one for each core)")
    add("--memory", metavar="SIZE", help="the most to use, such as 2G (default: all there is)")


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
    _add_overwrite(parser)


def _add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier result in DIR, on success"
    )


def _add_staging(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("staging")
    add = group.add_argument
    add("--window", **_WHOLE, help="the farthest a context may be from its word (default: 5)")
    add(
        "--min-count",
        **_WHOLE,
        help="leave out words seen less often (default: 5; for items and nodes, 1)",
    )
    add("--max-final-vocab", **_WHOLE, help="keep at most this many words, the most frequent")
    add("--sample", **_REAL, help="thin out words above this share; 0 keeps all (usually 0.0003)")
    add("--ns-exponent", **_REAL, help="negatives follow counts to this power (default: 0.75)")
    add("--rows", **_WHOLE, help="rows of the positive matrix (by default it follows the corpus)")
    add("--one-column-per-word", action="store_true", help="write the plain S x V matrix")
    add(
        "--tokenizer",
        metavar="NAME",
        help="words: lower-cased Unicode words; whitespace: tokens as written (default: words)",
    )
    add("--encoding", metavar="NAME", help="of files with no byte-order mark (default: utf-8)")
    add("--field", metavar="NAME", help="the CSV column or the JSON Lines key that holds the text")
    add(
        "--format",
        metavar="NAME",
        help="text, csv, tsv, jsonl, candidates, baskets or edges (default: auto, which never "
        "takes the last two)",
    )
    add = parser.add_argument_group("baskets and edges").add_argument
    add(
        "--separator",
        type=_character,
        metavar="CHARACTER",
        help="between names, or tab (default: by the first lines)",
    )
    add("--directed", action="store_true", help="follow edges from source to target only")
    add(
        "--walks",
        **_WHOLE,
        help="random walks from each node (default: 10; fewer in a large graph)",
    )
    add("--walk-length", **_WHOLE, help="the nodes in a walk (default: 40)")
    return group
