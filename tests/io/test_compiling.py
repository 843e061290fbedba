"""Numba's cache, and each use of Numba's private API."""

import errno
import os
import warnings

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, IndexDataCacheFile

from w2v_input._io.compiling import compiled, helper


def double(number):
    return 2 * number


@pytest.fixture(autouse=True)
def new_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


def run_anew(number=21):
    """Calls `double` as a new process would. Returns whether it was cached, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function = compiled(double)
        assert function(number) == 2 * number
    return bool(function.stats.cache_hits), [str(each.message) for each in caught]


def test_numba_still_has_the_private_names_that_the_cache_uses():
    cache = numba.njit(double, cache=True)._cache
    assert isinstance(cache, FunctionCache)
    assert isinstance(cache._cache_file, IndexDataCacheFile)
    assert cache._cache_file._source_stamp == cache._impl.locator.get_source_stamp()
    assert "double" in cache._impl.filename_base


def test_numbas_private_nrt_option_still_turns_off_reference_counting():
    def allocate(size):
        return np.empty(size).size

    helper(double).compile("(intp,)")
    with pytest.raises(numba.TypingError, match="empty"):  # A new array needs a reference count.
        helper(allocate).compile("(intp,)")


def fill_disk(monkeypatch, method):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(IndexDataCacheFile, method, fail)


def flip_a_bit(data):
    return data[:999] + bytes([data[999] ^ 1]) + data[1000:]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda data: b""),
        ("nbi", lambda data: data[:-9]),
        ("nbc", lambda data: b""),
        ("nbc", flip_a_bit),
    ],
)
def test_a_damaged_file_is_named_and_replaced(tmp_path, suffix, damage):
    assert run_anew() == (False, [])
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    is_cached, [warning] = run_anew()
    assert not is_cached
    assert warning.startswith(f"Numba's cache in {str(tmp_path)!r} has a damaged file")
    assert run_anew() == (True, [])


def test_a_full_disk_is_named_once(tmp_path, monkeypatch):
    fill_disk(monkeypatch, "_open_for_write")
    _, [warning] = run_anew()
    assert warning.startswith(
        f"Numba's cache in {str(tmp_path)!r} cannot be written (No space left"
    )
    assert run_anew() == (False, [])


def test_an_index_that_points_to_other_code_is_not_believed(tmp_path, monkeypatch):
    run_anew(21)
    next(tmp_path.rglob("*.nbi")).unlink()
    fill_disk(monkeypatch, "_save_data")
    run_anew(0.25)
    assert run_anew(0.25) == (False, [])
