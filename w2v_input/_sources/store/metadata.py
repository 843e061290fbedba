"""Metadata as JSON, and queries over it. Names and values reach SQLite as parameters only."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..._util.errors import InputError, check_choice

COLUMNS = ("id", "length")
VALUES = "values"
_NAME = re.compile(r'(?!.*__)[^"\\\x00-\x1f\ud800-\udfff]+')  # What a JSON path can hold.
_MAX_DEPTH = 200  # Well within the recursion limits of Python and of SQLite.
_COMPARISONS = {"eq": "IS", "ne": "IS NOT", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# A list or a dict would come out as its text. As a blob, it equals nothing.
_FIELD = """CASE WHEN json_type(metadata, ?) IN ('array', 'object') THEN x'00'
    ELSE json_extract(metadata, ?) END"""
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode_metadata(metadata: Mapping[str, Any]) -> str:
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dict, got {metadata!r:.60}")
    for name in metadata:
        if name == "metadata":
            raise InputError("give metadata as keywords: append(array, **metadata)")
        if name in (*COLUMNS, VALUES, "version"):
            raise InputError(f"the store has its own {name!r}; give the metadata another name")
        json_path(name)
    return _as_json({name: _json_value(name, value) for name, value in metadata.items()})


def json_path(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            "a metadata name must be text with no double quote, backslash, control character or "
            f"double underscore, got {name!r:.60}"
        )
    return f'$."{name}"'


def condition(query: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Returns the SQL condition for the sequences that match all of `query`, with parameters."""
    terms = ["1"]
    parameters: list[Any] = []
    for key, wanted in query.items():
        name, test = key.rsplit("__", 1) if "__" in key else (key, "eq")
        check_choice(f"the test in {key!r:.60}", test, [*_COMPARISONS, "in"])
        # Both sides go through one JSON parser, so equal floats stay equal.
        if name in COLUMNS:
            field, path = f"+{name}", []  # The sign keeps SQLite from reading text as numbers.
        else:
            field, path = _FIELD, [json_path(name)] * 2
        if test == "in":
            if isinstance(wanted, str | bytes | Mapping) or not isinstance(wanted, Iterable):
                raise InputError(f"{key:.60} must be a list of values, got {wanted!r:.60}")
            options = [_comparable(key, each) for each in wanted]
            or_missing = f" OR {field} IS NULL" if None in options else ""
            terms.append(f"({field} IN (SELECT value FROM json_each(?)){or_missing})")
            parameters += [*path, _as_json(options), *path * bool(or_missing)]
            continue
        value = _comparable(key, wanted)
        terms.append(f"{field} {_COMPARISONS[test]} json_extract(?, '$')")
        parameters += [*path, _as_json(value)]
        if test not in ("eq", "ne"):
            if value is None:
                raise InputError(f"{key:.60} must be a number or text, got None")
            # To SQLite, any text is greater than any number.
            terms.append(f"typeof({field}) IN (?, ?)")
            parameters += path + (["text"] * 2 if isinstance(value, str) else ["integer", "real"])
    return " AND ".join(terms), parameters


def _comparable(key: str, value: Any) -> Any:
    if isinstance(plain := _json_value(key, value), list | dict):
        raise InputError(
            f"{key:.60} must be one value, got {value!r:.60}; for several, use name__in"
        )
    return plain


def _json_value(name: str, value: Any, depth: int = 0) -> Any:
    """Converts a value to JSON types. Refuses what would not round-trip, or no query could find."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{name!r:.60} contains itself, or is nested over {_MAX_DEPTH} deep")
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") != "M":
        value = value.tolist()  # Arrays and their scalars, NumPy's or PyTorch's.
    if isinstance(value, list | tuple):
        return [_json_value(name, each, depth + 1) for each in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {
            _json_value(name, key): _json_value(name, each, depth + 1)
            for key, each in value.items()
        }
    if (
        value is None
        or (isinstance(value, int) and -(1 << 63) <= value < 1 << 63)
        or (isinstance(value, float) and math.isfinite(value))
        or (isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value))
    ):
        return value
    raise InputError(
        f"{name!r:.60} must be None, a boolean, an int64, a finite float, valid text with no NUL, "
        f"or a list or dict of those; got {value!r:.60}"
    )
