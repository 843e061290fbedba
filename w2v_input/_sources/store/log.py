"""Checkpoints SQLite's write-ahead log: copies what was committed into the store's file.

Left to itself, SQLite does that inside an append, which then waits for the disk. And it never
restarts the log while someone reads, so during a training run the log would grow without end.
"""

from contextlib import suppress
from threading import Thread

from .connections import Connection

_COPY_BYTES, _RESTART_BYTES = 8 << 20, 128 << 20
_COMMIT_BYTES = 6 << 12  # The pages that any commit writes.


class LogKeeper:
    def __init__(self, path: str) -> None:
        self._path, self._connection = path, Connection(path, "rw")
        self._logged = self._copied = 0
        self._copying: Thread | None = None

    def __reduce__(self) -> tuple:
        return LogKeeper, (self._path,)

    def after_commit(self, size: int) -> None:
        self._logged += size + _COMMIT_BYTES
        is_copying = self._copying is not None and self._copying.is_alive()
        if self._logged >= _RESTART_BYTES:
            self._logged = self._copied = 0
            self.checkpoint("RESTART")
        elif self._logged - self._copied >= _COPY_BYTES and not is_copying:
            self._copied, copying = self._logged, Thread(target=self.checkpoint, args=["PASSIVE"])
            with suppress(RuntimeError):  # No thread starts while Python exits.
                copying.start()
                self._copying = copying

    def checkpoint(self, mode: str) -> None:
        # The log keeps what cannot be copied now, so the write that came before has not failed.
        with suppress(OSError):
            self._connection.run(lambda db: db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall())

    def close(self) -> None:
        if self._copying:
            self._copying.join()
        self._connection.close()
