"""The record of a run, which tells whether a later call asks for the same run."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._util.defaults import is_same_setting
from .._util.errors import InputError, check_same_run, check_version
from .._util.options import flags
from .data import NO_PHRASES, Staged, Unstaged
from .defaults import CHOSEN_BY_DATA
from .start import Start

Record = dict[str, Any]
_VERSION = 2
_AFTER_TRAINING = "average_tables", "smoothing", "subwords"  # So a resumed run may change them.


class RunRecord:
    """A run's options, the defaults of those that may be None, and a checksum of its data."""

    def __init__(
        self,
        folder: str,
        data: Unstaged | Staged,
        start: Start,
        settings: Record,
        given: Collection[str],
    ) -> None:
        self._folder, self.data, self._given = folder, data, given
        self._options: Record = data.settings | settings
        self._version = _VERSION
        is_averaged = data.recipe.average_tables if start.model is None else start.average_tables
        self.defaults: Record = {"average_tables": is_averaged, "subwords": start.subwords}
        self.defaults["smoothing"] = data.recipe.smoothing
        self.kept: Record = {}  # Options as the resumed run spelled them.

    def content(self) -> Record:
        return {
            "version": self._version,
            "options": self._options | self.kept,
            "defaults": self.defaults,
            "data": self.data.describe(),
        }

    def check_finished(self, saved: Record) -> None:
        self._check_options(saved, saved.get("defaults", {}) | self.defaults)
        self._check_data(saved)

    def begin_resuming(self, saved: Record) -> None:
        """Checks what can be checked before the corpus is read, and fills in `kept`."""
        before, now = saved["options"], self._options
        respelled = [n for n in CHOSEN_BY_DATA if (before.get(n) is None) != (now.get(n) is None)]
        self._check_options(saved, {}, ignored=[*_AFTER_TRAINING, *respelled])
        self.kept = {name: before[name] for name in ("epochs", *respelled) if name in before}
        self._version = saved["version"]

    def check_resumed(self, saved: Record) -> None:
        """Checks the rest, once the `defaults` are known."""
        self._check_options(saved, self.defaults, ignored=_AFTER_TRAINING)
        self._check_data(saved)

    def _check_options(
        self, saved: Record, defaults: Record, ignored: Collection[str] = ()
    ) -> None:
        """Compares the options that both have. A run on a staged folder has no staging options."""
        check_version(f"the run in {self._folder!r}", saved.get("version"), _VERSION)
        before, now = saved["options"], self._options
        if saved["version"] == 1 and "epochs" not in self._given:
            now = now | {"epochs": 2}  # The default that it began with.
        before = {"step": "auto", "subwords": None, "p": 1.0, "q": 1.0} | before
        before = {"effort": "normal", **NO_PHRASES} | before if "rows" in before else before
        names = [name for name in before if name in now and name not in ignored]
        both = (
            {flags([name]): _filled_in(each[name], defaults.get(name)) for name in names}
            for each in (before, now)
        )
        check_same_run(self._folder, *both)

    def _check_data(self, saved: Record) -> None:
        key, now = "the data", self.data.describe()
        # Version 0.1 did not record a table's layout, and had no options for it.
        if ";" not in saved["data"] and {"header", "columns", "bipartite"}.isdisjoint(self._given):
            now = now.partition(";")[0]
        check_same_run(self._folder, {key: saved["data"]}, {key: now})


def read_record(file: Path) -> Record:
    try:
        saved = json.loads(file.read_bytes())
        return {key: saved[key] for key in ("version", "options", "data")}
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{str(file)!r} is damaged; start again, without --resume") from error


def _filled_in(value: Any, default: Any) -> Any:
    """Returns one spelling for an option's default, whether it was left out or written out."""
    if value is not None and not is_same_setting(value, default):
        return value
    return float(f"{default:.6g}") if isinstance(default, float) else default
