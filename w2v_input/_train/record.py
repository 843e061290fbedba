"""The record of a run, which tells whether a later call asks for the same run."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._io.archives import naming_damage
from .._io.defaults import is_same_setting
from .._io.errors import describe_changes
from .._io.options import flags
from .._vectors.model_file import RUN_VERSION, checked_run
from .data import NO_PHRASES, Staged, Unstaged
from .defaults import CHOSEN_BY_DATA
from .start import Start

Record = dict[str, Any]
_AFTER_TRAINING = "average_tables", "smoothing", "subwords"  # So a resumed run may change them.


class RunRecord:
    """A run's options, the defaults of those that may be None, and a checksum of its data."""

    def __init__(
        self, data: Unstaged | Staged, start: Start, settings: Record, given: Collection[str]
    ) -> None:
        self.data, self._given, self._in_place = data, given, start.in_place
        self._options: Record = data.settings | settings
        self._version = RUN_VERSION
        is_averaged = data.recipe.average_tables if start.model is None else start.average_tables
        self.defaults: Record = {"average_tables": is_averaged, "subwords": start.subwords}
        self.defaults["smoothing"] = data.recipe.smoothing

    def content(self) -> Record:
        return {
            "version": self._version,
            "options": self._options,
            "defaults": self.defaults,
            "data": self.data.describe(),
            "in_place": self._in_place,
        }

    def option_changes(self, saved: Record, is_finished: bool) -> str:
        """Compares the options that both have. A run on a staged folder has no staging options."""
        before, now = saved["options"], self._options
        if saved["version"] == 1 and "epochs" not in self._given:
            now = now | {"epochs": 2}  # The default that it began with.
        before = {"step": "auto", "subwords": None, "p": 1.0, "q": 1.0} | before
        before = {"effort": "normal", **NO_PHRASES} | before if "rows" in before else before
        ignored: Collection[str] = () if is_finished else _AFTER_TRAINING
        if is_finished and self._in_place and self._in_place == saved.get("in_place"):
            ignored = ["start_from"]  # The run's result has replaced the model that it began from.
        names = [name for name in before if name in now and name not in ignored]
        defaults = saved.get("defaults", {}) | self.defaults
        both = (
            {flags([name]): _filled_in(each[name], defaults.get(name)) for name in names}
            for each in (before, now)
        )
        return describe_changes(*both)

    def data_changes(self, saved: Record) -> str:
        """Reads the corpus, unless it has been read."""
        now = self.data.describe()
        # Version 0.1 did not record a table's layout, and had no options for it.
        if ";" not in saved["data"] and {"header", "columns", "bipartite"}.isdisjoint(self._given):
            now = now.partition(";")[0]
        return describe_changes({"the data": saved["data"]}, {"the data": now})

    def go_on_from(self, saved: Record) -> None:
        self._options, self._version = (
            self._options | self.spelled_otherwise(saved),
            saved["version"],
        )

    def spelled_otherwise(self, saved: Record) -> Record:
        """Returns the saved values where one call has a default, and the other writes it out."""
        before, names = saved["options"], ("epochs", *CHOSEN_BY_DATA)
        return {x: before[x] for x in names if x in before and before[x] != self._options.get(x)}


def read_record(file: Path) -> Record:
    with naming_damage(str(file)):
        return checked_run(str(file), json.loads(file.read_bytes()))


def _filled_in(value: Any, default: Any) -> Any:
    """Returns one spelling for an option's default, whether it was left out or written out."""
    if value is not None and not is_same_setting(value, default):
        return value
    return float(f"{default:.6g}") if isinstance(default, float) else default
