"""Turns the parameters of a benchmark's `run` into command-line options."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

Corpus = Annotated[Path, "plain lower-case words, a paragraph a line, not compressed"]
Pairs = Annotated[Sequence[Path], "more word-pair sets for the mean similarity"]
Analogies = Annotated[Path, "in the format of the Google questions"]
Others = Annotated[Sequence[Path], "word-pair or analogy sets, each scored on its own"]
Seeds = Annotated[Sequence[int], "one run for each"]
Rounds = Annotated[int, "a figure is the median of this many"]
Cgroup = Annotated[Path, "a writable folder under /sys/fs/cgroup, to make a control group in"]


def add_options(parser: argparse.ArgumentParser, run: Callable[..., object]) -> None:
    """Each parameter is `Annotated[type, help]`. One without a default is positional."""
    for name, parameter in inspect.signature(run).parameters.items():
        kind, description = get_args(parameter.annotation)
        default = parameter.default
        settings: dict[str, Any] = {"help": description}
        if get_origin(kind) is Sequence:
            (kind,), settings["nargs"] = get_args(kind), "+"
        if kind is bool:
            settings["action"] = "store_true"
        elif get_origin(kind) is Literal:
            settings["choices"] = get_args(kind)
        else:
            settings["type"] = _existing_path if kind is Path else kind
        if default is parameter.empty:
            parser.add_argument(name, **settings)
            continue
        if default:
            values = default if "nargs" in settings else [default]
            settings["help"] += f" (default: {' '.join(map(str, values))})"
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, **settings)


def _existing_path(text: str) -> Path:
    """Fails at once, not after minutes of training."""
    path = Path(text)
    if not path.exists():
        raise argparse.ArgumentTypeError(f"no such file: {text}")
    if path.is_file() and not path.stat().st_size:
        raise argparse.ArgumentTypeError(f"{text} is empty")
    return path
