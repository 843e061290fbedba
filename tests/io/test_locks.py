import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from w2v_input import InputError, write_shards
from w2v_input._io import paths as locks
from w2v_input._io.paths import try_lock
from w2v_input._staging.manifest import read_manifest

PAIRS = [[0, 1]], [[1, 0]]


@pytest.fixture(
    params=[pytest.param("the folder", marks=pytest.mark.posix("lock on a folder")), "a file"]
)
def either_lock(request, monkeypatch):
    monkeypatch.setattr(locks, "_CAN_OPEN_FOLDERS", "folder" in request.param)


def test_a_locked_folder_is_refused_and_then_counts_as_empty(either_lock, tmp_path):
    with try_lock(tmp_path) as is_free:
        assert is_free
        with pytest.raises(InputError, match="another run is writing"):
            write_shards(tmp_path, *PAIRS)
    assert read_manifest(write_shards(tmp_path, *PAIRS)).vocab_size == 2


def test_those_who_wait_take_turns(either_lock, tmp_path):
    def take_turn(_):
        with try_lock(tmp_path, wait=True) as is_free:
            (tmp_path / "turn").mkdir()
            write_shards(tmp_path / "turn", *PAIRS)
            shutil.rmtree(tmp_path / "turn")
        return is_free

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(take_turn, range(3)))


@pytest.mark.posix("lock on a folder")
def test_a_lock_writes_nothing_so_the_folder_may_be_read_only(tmp_path):
    os.utime(tmp_path, ns=(0, 0))
    with try_lock(tmp_path):
        assert (os.listdir(tmp_path), tmp_path.stat().st_mtime_ns) == ([], 0)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EBADF])
@pytest.mark.posix("flock")
def test_a_file_system_without_locks_works(tmp_path, monkeypatch, contents, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    expected = contents(write_shards(tmp_path / "plain", *PAIRS))
    monkeypatch.setattr("fcntl.flock", refuse)
    assert contents(write_shards(tmp_path / "unlocked", *PAIRS)) == expected
