"""Numba's cache of machine code, made to survive damaged files and a full disk."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from .errors import warn


class CheckedCache(FunctionCache):
    """Warns where Numba's own cache would raise. The function is then compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name, stamp = f"{self._impl.filename_base}.checked", self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()  # An empty index, which the new code can be added to.
            _warn_once(self._folder(), "has a damaged file, so some code is compiled again")
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:  # It also reads the index, if `flush` could not replace that.
            cause = getattr(error, "strerror", None) or "its index is damaged"
            advice = "so each run compiles again; NUMBA_CACHE_DIR can name another folder"
            _warn_once(self._folder(), f"cannot be written ({cause}), {advice}")

    def _folder(self) -> str:
        chosen = numba.config.CACHE_DIR
        return chosen if chosen and self.cache_path.startswith(chosen) else self.cache_path


class _CheckedFiles(IndexDataCacheFile):
    """Adds a checksum to each data file, since damaged machine code would crash the process."""

    def save(self, key: Any, data: Any) -> None:
        content = self._dump((key, self._source_stamp, data))
        super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        if (saved := super().load(key)) is None:
            return None
        checksum, content = saved
        if zlib.crc32(content) != checksum:
            raise ValueError("the checksum does not match")
        # The index is written first, so after a failed write it can point to older code.
        *owner, data = pickle.loads(content)
        return data if owner == [key, self._source_stamp] else None


@cache
def _warn_once(folder: str, problem: str) -> None:
    warn(f"Numba's cache in {folder!r} {problem}")
