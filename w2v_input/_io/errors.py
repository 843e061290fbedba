"""The package's errors, the checks that raise them, and the escaping of words for display."""

import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_IDS = 2**31 - 1  # Ids are served as int32.
MAX_PATH = 4096  # A longer string is a text that was given for a path.
_MAX_FACTOR = 1e30  # A step multiplies in float32, which ends at 3e38.

# Control characters, line ends, marks that reverse the text after them, and what XML cannot hold.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"['\s]*[-+=@].")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'"|[,;]\s*[-+=@]')  # A spreadsheet may also split at those two.


class InputError(ValueError):
    """A file or an argument cannot be used. The message is one line that names the cause."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message if len(message) < 2000 else f"{message[:500]}...{message[-500:]}")


class UnknownKeyError(InputError, KeyError):
    """A word or an id is unknown. It is also the `KeyError` that code for gensim catches."""

    def __init__(self, message: str, hint: Callable[[], str] = str) -> None:
        super().__init__(message)
        self._hint = hint  # Computed only when shown, since it may be slow.

    def __str__(self) -> str:
        return f"{self.args[0]}{self._hint()}"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (str(self),)  # The hint may hold a whole vocabulary.


class DivergedError(InputError):
    """Training has diverged, so the run cannot be resumed."""


def warn(message: str) -> None:
    """Warns of input that is used, but perhaps not as it was meant."""
    warnings.warn(message, stacklevel=2)


@contextmanager
def importing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into advice on which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install "w2v_input[{extra}]"'
        raise InputError(f"{purpose} needs {error.name}; run: {command}") from error


def check_integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r:.60}")
    if int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, got {value!r:.60}")
    return int(value)


def check_number(name: str, value: object, minimum: float, maximum: float) -> float:
    if not minimum <= _as_float(value) <= maximum:
        raise InputError(f"{name} must be a number from {minimum} to {maximum}, got {value!r:.60}")
    return _as_float(value)


def check_factor(name: str, value: object) -> float:
    if not (factor := _as_float(value)) > 0:
        raise InputError(f"{name} must be a number above 0, got {value!r:.60}")
    if factor > _MAX_FACTOR:
        raise InputError(f"{name} must be at most {_MAX_FACTOR}, got {factor}")
    return factor


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be one of {listed}, got {value!r:.60}")
    return value


def check_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, got {value!r:.60}")
    return bool(value)


def check_switch(name: str, value: object) -> bool:
    """Takes a value by its truth, but refuses a string, since "no" and "False" are true."""
    return check_bool(name, value) if isinstance(value, str) else bool(value)


def check_backend(backend: str) -> None:
    if backend != "tensorflow":
        raise InputError(f"Word2Vec needs KERAS_BACKEND=tensorflow, got {backend!r}")


def check_ids(name: str, ids: NDArray, vocab_size: int) -> None:
    if ids.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integer ids, got {ids.dtype}")
    for extreme in (ids.min(initial=0), ids.max(initial=0)):
        check_id(name, extreme, vocab_size)


def check_id(name: str, value: int, id_count: int) -> None:
    if not 0 <= value < id_count:
        raise InputError(f"{name} must hold ids from 0 to {id_count - 1}, got {value}")


def check_version(what: str, found: object, supported: int) -> None:
    if found not in range(1, supported + 1):
        is_newer = isinstance(found, int) and found > supported
        raise InputError(
            f"{what} has format version {found!r:.20}, and this w2v_input reads up to version "
            f"{supported}; {'upgrade it' if is_newer else 'the file is damaged'}"
        )


def check_keys(
    what: str, content: Any, required: Mapping[str, Any], optional: Mapping[str, Any]
) -> None:
    """Refuses a stored JSON object unless it has just these keys, with values of these types."""
    if not isinstance(content, dict):
        raise InputError(f"{what} is damaged: it has {content!r:.60} for an object")
    if missing := sorted(required.keys() - content.keys()):
        raise InputError(f"{what} is damaged: it lacks {missing[0]!r}")
    for key, value in content.items():
        if (kind := required.get(key) or optional.get(key)) is None:
            raise InputError(f"{what} has the unknown key {key!r:.60}")
        if not isinstance(value, kind):
            raise InputError(f"{what} is damaged: its {key} is {value!r:.60}")


def check_same_run(path: str, saved: Mapping[str, object], given: Mapping[str, object]) -> None:
    if changes := describe_changes(saved, given):
        raise InputError(other_run(path, changes))


def other_run(path: str, changes: str) -> str:
    advice = "give what it began with, or start in another folder"
    return f"{path!r} holds another run: {changes}; {advice}"


def describe_changes(saved: Mapping[str, object], given: Mapping[str, object]) -> str:
    """Lists the settings that differ, or returns an empty string."""

    def spell(value: object) -> str:
        return "not set" if value is None else f"{value!s:.200}"

    return "; ".join(
        f"{name} was {spell(value)} and is now {spell(given.get(name))}"
        for name, value in saved.items()
        if given.get(name) != value
    )


def _as_float(value: object) -> float:
    """Returns NaN, which fails every comparison, for anything that a float cannot hold."""
    with suppress(OverflowError):
        if isinstance(value, Real) and not isinstance(value, bool):
            return float(value)
    return math.nan


def printable(word: str) -> str:
    r"""Returns the word as one field on one line, with escapes such as \t, \n and \x1b."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), word)


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it, even if only without its leading apostrophes."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def as_text_cell(word: str) -> str:
    """Returns a tab-separated table's cell that a CSV reader and a spreadsheet both take for text.

    A formula gets one more apostrophe in front, so the word can always be told from the cell.
    """
    text = printable(word)
    text = f"'{text}" if is_formula(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
