"""Sorts the options of `stage`, whose defaults and use depend on the kind of corpus."""

from dataclasses import fields
from typing import Any

from .._matrices.options import Sampling
from .._reading.fields import FORMATS
from .._reading.items.walks import Walking
from .._reading.text_files import Reading
from .._util.errors import InputError, check_choice

_OF_TEXT, _OF_WALKS = ("tokenizer", "field"), ("directed", "walks", "walk_length")
_USELESS = {"baskets": ("window", *_OF_TEXT, *_OF_WALKS), "edges": _OF_TEXT}
_USELESS_FOR_TEXT = ("separator", *_OF_WALKS)
# A rare word is often a typo, but every item and node is meant.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "baskets": {"min_count": 1, "window": None},
    "edges": {"min_count": 1},
}


def sort_options(**options: Any) -> tuple[Reading, Sampling]:
    """None stands for an option that is not given."""
    given = {name: value for name, value in options.items() if value is not None}
    format = check_choice("format", given.get("format", Reading.format), FORMATS)
    for name in _USELESS.get(format, _USELESS_FOR_TEXT):
        if given.get(name, False) is not False:
            advice = "" if format in _USELESS else "; give the format 'baskets' or 'edges'"
            raise InputError(f"{name}={given[name]!r} has no use with format={format!r}{advice}")
    given = _DEFAULTS.get(format, {}) | given

    def made(kind: Any) -> Any:
        return kind(**{each.name: given[each.name] for each in fields(kind) if each.name in given})

    sampling = made(Sampling)
    if format == "edges":
        given["walking"] = made(Walking)
    return made(Reading), sampling
