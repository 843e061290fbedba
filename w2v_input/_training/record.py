"""The record of a run's options and data, which tells whether a later call is the same run."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._util.errors import InputError, check_same_run, check_version
from .._util.options import flags

RECORD, _VERSION = "run.json", 1

Record = dict[str, Any]


def make_record(settings: dict[str, Any], data: str) -> Record:
    return {"version": _VERSION, "options": settings, "data": data}


def read_record(file: Path) -> Record:
    try:
        saved = json.loads(file.read_bytes())
        return {key: saved[key] for key in ("version", "options", "data")}
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{str(file)!r} is damaged; start again, without --resume") from error


def check_settings(
    folder: str, saved: Record, settings: dict[str, Any], ignored: Collection[str] = ()
) -> None:
    """Compares the options that both have. A run on a staged folder has no staging options."""
    check_version(f"the run in {folder!r}", saved.get("version"), _VERSION)
    names = [name for name in saved["options"] if name in settings and name not in ignored]
    before, now = ({flags([n]): each[n] for n in names} for each in (saved["options"], settings))
    check_same_run(folder, before, now)


def check_data(folder: str, saved: Record, data: str) -> None:
    check_same_run(folder, {"the data": saved["data"]}, {"the data": data})
