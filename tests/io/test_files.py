import errno
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from w2v_input import InputError, Vectors, Word2Vec, stage
from w2v_input._io.files import replacing


@contextmanager
def disk_full_after(size):
    """A real failure of the system's `write`, in any library."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["vectors.bin", "model.keras", "model.weights.h5"])
@pytest.mark.posix("limit on file sizes")
def test_a_full_disk_leaves_the_old_file(tmp_path, contents, name):
    model = Word2Vec(1000)
    save = {
        "vectors.bin": lambda path: model.vectors.save(path, overwrite=True),
        "model.keras": model.save,
        "model.weights.h5": model.save_weights,
    }[name]
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(OSError, match=name), disk_full_after(200_000):
        save(tmp_path / name)
    assert contents(tmp_path) == {name: b"old"}


@pytest.mark.parametrize("size", [10_000, 300_000], ids=["ids", "shards"])
@pytest.mark.posix("limit on file sizes")
def test_a_full_disk_leaves_the_old_shards(sentences, tmp_path, contents, size):
    old = contents(stage(sentences, tmp_path, rows=8))
    with pytest.raises(OSError, match=tmp_path.name), disk_full_after(size):
        stage(sentences, tmp_path, rows=1000, overwrite=True)
    assert contents(tmp_path) == old


def test_a_killed_export_leaves_the_old_file_and_the_next_clears_up(tmp_path, contents):
    path = tmp_path / "vectors.bin"
    Vectors(["old"], [[1]]).save(path)
    old = path.read_bytes()
    script = f"""
import os, w2v_input
class Fatal(str):
    def encode(self):
        os.kill(os.getpid(), 9)
vectors = w2v_input.Vectors(range(10_000), [[1]] * 10_000)
vectors.index_to_key[-1] = Fatal("last")
vectors.save({str(path)!r}, overwrite=True)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode in (9, -9)
    assert (path.read_bytes(), len(os.listdir(tmp_path))) == (old, 2)
    Vectors(["old"], [[1]]).save(path, overwrite=True)
    assert contents(tmp_path) == {"vectors.bin": old}


def test_of_two_writers_the_last_to_finish_wins(tmp_path, contents):
    with replacing(tmp_path / "file") as slow:
        slow.write_text("slow")
        with replacing(tmp_path / "file") as quick:
            quick.write_text("quick")
    assert contents(tmp_path) == {"file": b"slow"}


@pytest.mark.posix("file modes")
def test_a_link_and_the_permissions_stay(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    with replacing(tmp_path / "link") as draft:
        draft.write_text("new")
    assert ((tmp_path / "file").read_text(), (tmp_path / "link").stat().st_mode & 0o777) == (
        "new",
        0o600,
    )


def test_what_cannot_be_written_is_named(tmp_path):
    getattr(os, "mkfifo", os.mkdir)(tmp_path / "pipe")
    vectors = Vectors(["a", "b"], [[1], [2]])
    with pytest.raises(InputError, match="not a regular file"):
        vectors.save(tmp_path / "pipe", overwrite=True)
    with pytest.raises(OSError, match=r"nowhere[/\\]+file") as error:
        vectors.save(tmp_path / "nowhere/file")
    assert error.value.errno == errno.ENOENT
    with pytest.raises(InputError, match="'b' is not finite"):
        Vectors(["a", "b"], [[1], [np.nan]]).save(tmp_path / "file")
