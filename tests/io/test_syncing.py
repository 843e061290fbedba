"""What is declared complete is on the disk. Files are told apart by their inodes."""

import errno
import os
import stat
from pathlib import Path

import keras
import pytest

from w2v_input import Vectors, seal, stage, train, write_shards
from w2v_input._io import folders, paths
from w2v_input._staging import stage as staging

PAIRS, VECTORS = ([[0, 1]], [[1, 0]]), Vectors("ab", [[1], [2]])
CORPUS = [["a", "b", "c"]] * 5
WRITERS = {
    "stage": lambda out: stage(CORPUS, out),
    "seal": lambda out: seal(stage(CORPUS, "part", part=(0, 1)), out),
    "write_shards": lambda out: write_shards(out, *PAIRS),
    "projector": lambda out: VECTORS.save(out, format="projector"),
    "train": lambda out: train(CORPUS, out, vector_size=20, rows=8, keep_shards=True),
}


class Disk:
    """What a power cut would leave: each file and each folder as it was when last synced."""

    def __init__(self):
        self.synced = {}

    def fsync(self, descriptor):
        self.synced[os.fstat(descriptor).st_ino] = self._state(descriptor)

    def holds(self, path):
        inode = path.stat().st_ino
        is_listed = (path.name, inode) in self.synced.get(path.parent.stat().st_ino, ())
        is_listed |= os.name == "nt"  # No folder can be synced there.
        return is_listed and (path.is_dir() or self.holds_content(path))

    def holds_content(self, path):
        return self.synced.get(path.stat().st_ino) == self._state(path)

    def _state(self, file):
        if stat.S_ISDIR((status := os.stat(file)).st_mode):
            return {(entry.name, entry.inode()) for entry in os.scandir(file)}
        return status.st_size, status.st_mtime_ns


@pytest.fixture(autouse=True)
def disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", (disk := Disk()).fsync)
    return disk


@pytest.mark.parametrize(
    "name", [*list(WRITERS)[:-1], pytest.param("train", marks=pytest.mark.slow)]
)
def test_a_result_is_synced_before_it_is_put_in_place(disk, monkeypatch, name):
    moved, replace = {}, os.replace

    def watched(source, target):
        if Path(target).parent.name == "out" and os.path.isfile(source):
            moved[Path(target).name] = disk.holds_content(Path(source))
        replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    monkeypatch.setattr(folders, "rename", watched)
    WRITERS[name]("new/out")
    assert {*moved.values()} == {True}
    assert [path for path in (Path("new"), *Path("new").rglob("*")) if not disk.holds(path)] == []


def test_a_bands_receipt_follows_its_shards(disk, monkeypatch):
    found, write = [], staging.write_signed

    def watched(folder, name, content, indent):
        found.extend(disk.holds_content(Path(folder, each["name"])) for each in content["shards"])
        write(folder, name, content, indent)

    monkeypatch.setattr(staging, "write_signed", watched)
    stage(CORPUS, "out")
    assert found == [True, True]


@pytest.mark.slow
def test_all_that_a_run_resumes_from_is_synced(disk):
    def look(*_):
        kept = [Path("out"), Path("out/.unfinished"), *Path("out/.unfinished").rglob("*")]
        found.update({path.name: disk.holds(path) for path in kept})

    found, callback = {}, keras.callbacks.LambdaCallback(on_train_end=look)
    train(CORPUS, "out", vector_size=20, rows=8, callbacks=[callback])
    assert {"checkpoint.npz", "run.json", "manifest.json"} < found.keys()
    assert all(found.values()), found


def test_syncing_keeps_a_last_byte_that_windows_takes_for_the_end_of_a_text():
    Path("shard").write_bytes(b"\0\x1a")
    paths.sync("shard")
    assert Path("shard").read_bytes() == b"\0\x1a"


def test_scratch_shards_are_not_synced(disk):
    train(CORPUS, vector_size=20, rows=8)
    assert disk.synced == {}


def fail_to_sync(monkeypatch, number, is_kind):
    def fsync(descriptor):
        if is_kind(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF])
def test_a_file_system_may_refuse_to_sync_a_folder(monkeypatch, contents, number):
    expected = contents(stage(CORPUS, "plain"))
    fail_to_sync(monkeypatch, number, stat.S_ISDIR)
    assert contents(stage(CORPUS, "out")) == expected


@pytest.mark.parametrize("name", ["stage", "write_shards", "projector"])
def test_a_write_that_fails_only_when_synced_leaves_no_result(monkeypatch, name):
    fail_to_sync(monkeypatch, errno.ENOSPC, stat.S_ISREG)
    with pytest.raises(OSError, match=r"No space.*out"):
        WRITERS[name]("out")
    assert list(Path().glob("out/*")) == []
