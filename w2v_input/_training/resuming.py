"""Tells whether a `train` command goes on with the run in its folder.

The shards and the checkpoint lie in a hidden folder that outlives an interruption, with a record
of the run's options and data. The finished model takes that record over.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._cli.arguments import flags
from .._cli.output import report
from .._util.errors import DivergedError, InputError, check_same_run, check_version
from .._util.storage.files import replacing
from .._util.storage.folders import finish_replacing
from .._util.storage.keras_archive import add_member, read_member
from .._util.storage.names import CHECKPOINT, MODEL, STAGED, STAGING, UNFINISHED, VECTORS
from .._util.storage.paths import entries, remove
from .._vectors.vectors import Vectors
from .data import Shards, Text

_RECORD, _VERSION = "run.json", 1
_AFTER_TRAINING = ("average_tables",)  # Options that an unfinished run has not used yet.

Record = dict[str, Any]


class Run:
    def __init__(self, folder: str, data: Text | Shards, training: dict[str, Any]) -> None:
        self._folder, self._data, self._options = folder, data, data.options | training
        self.unfinished = Path(folder, UNFINISHED)
        self._record_file = self.unfinished / _RECORD
        self._resumed: Record | None = None

    def is_finished(self, overwrite: bool) -> bool:
        """Refuses the result of another run, and a damaged one, unless it may be overwritten."""
        finish_replacing(self._folder)
        saved = read_member(str(Path(self._folder, MODEL)), _RECORD)
        vectors = Path(self._folder, VECTORS)
        if not saved or not vectors.exists() or self._record_file.exists():
            return False
        if overwrite and not self._data.can_be_read_again:
            return False  # Comparing a pipe's text would leave nothing to train on.
        try:
            self._check_options(saved)
            self._check_data(saved)
            Vectors.load(vectors, mmap=True)
        except InputError:
            if overwrite:
                return False
            raise
        return True

    @contextmanager
    def begun(self, resume: bool) -> Iterator[bool]:
        """Yields whether there is a run to go on with. Keeps only what can be resumed."""
        if self._record_file.exists() and resume:
            self._resumed = self._read_record()
            self._check_options(self._resumed, free=_AFTER_TRAINING)
        elif self._record_file.exists():
            report("starting afresh; to keep the unfinished run, stop now and add --resume")
        self.unfinished.mkdir(exist_ok=True)
        try:
            yield self._resumed is not None
        except BaseException as error:
            if isinstance(error, DivergedError):
                self._record_file.unlink()
            if not (self._record_file.exists() or (self.unfinished / STAGED / STAGING).exists()):
                remove(str(self.unfinished))
            raise

    def take_over(self) -> None:
        """Comes once the data is read, so that a mistyped command costs an earlier run nothing."""
        if self._resumed is not None:
            self._check_data(self._resumed)
            return
        shards = self.unfinished / STAGED
        # The record goes first: without it, the rest is never used.
        for path in (self._record_file, self.unfinished / CHECKPOINT):
            remove(str(path))
        for name in entries(str(shards)):
            remove(str(shards / name))

    def make_resumable(self) -> None:
        with replacing(self._record_file) as draft:
            draft.write_text(json.dumps(self._record()))

    def sign(self, model_file: str) -> None:
        add_member(model_file, _RECORD, self._record())

    def _record(self) -> Record:
        return {"version": _VERSION, "options": self._options, "data": self._data.describe()}

    def _read_record(self) -> Record:
        try:
            saved = json.loads(self._record_file.read_bytes())
            return {key: saved[key] for key in ("version", "options", "data")}
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{str(self._record_file)!r} is damaged; start again, without --resume"
            ) from error

    def _check_options(self, saved: Record, free: Collection[str] = ()) -> None:
        check_version(f"the run in {self._folder!r}", saved.get("version"), _VERSION)
        shared = self._options.keys() - free  # Text has more options than shards.
        names = [name for name in saved["options"] if name in shared]
        before, now = (
            {flags([name]): options[name] for name in names}
            for options in (saved["options"], self._options)
        )
        check_same_run(self._folder, before, now)

    def _check_data(self, saved: Record) -> None:
        check_same_run(
            self._folder, {"the data": saved["data"]}, {"the data": self._data.describe()}
        )
