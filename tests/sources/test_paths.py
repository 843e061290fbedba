"""The sources need local files, and refuse any other path before they write anything."""

import os
from pathlib import Path

import numpy as np
import pytest

from w2v_input import ChunkedFiles, InputError, SampledLookups, SequenceStore, write_table


def lookups(candidates="lists.txt", table="rows.npy", **options):
    return SampledLookups(candidates, table, k=1, batch_size=1, **options)


USES = [
    ("path", SequenceStore),
    ("path", lambda path: SequenceStore(path, read_only=True)),
    ("path", lambda path: write_table({0: [1]}, path)),
    ("vectors", lambda path: write_table(path, "table")),
    ("candidates", lookups),
    ("table", lambda path: lookups(table=path)),
    ("ids", lambda path: lookups(ids=path)),
    ("cache_dir", lambda path: lookups(cache_dir=path)),
    ("files", lambda path: ChunkedFiles(["rows.npy", path], "npy", batch_size=1)),
    ("cache_dir", lambda path: ChunkedFiles("rows.npy", "npy", batch_size=1, cache_dir=path)),
]


@pytest.fixture(autouse=True)
def among_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", np.ones((2, 2)))
    Path("lists.txt").write_text("0 | 1\n")


@pytest.mark.parametrize(("name", "use"), USES)
def test_a_url_or_what_is_no_path_is_refused(name, use):
    for url in ("ram://bucket/x", Path("ram://bucket/x")):
        with pytest.raises(InputError, match=f"{name} needs a local path, and 'ram:"):
            use(url)
    for other in ("a\0b", 3):
        with pytest.raises(InputError, match=f"{name} must"):
            use(other)
    assert sorted(os.listdir()) == ["lists.txt", "rows.npy"]


def test_a_url_as_the_users_cache_is_refused(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "ram://cache")
    with pytest.raises(InputError, match="XDG_CACHE_HOME needs a local path"):
        lookups()


@pytest.mark.posix("colons in names")
def test_a_colon_or_a_tilde_in_a_local_path_works(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert write_table({0: [1], 1: [2]}, "~/12:30") == str(tmp_path / "12:30")
    assert len(lookups("~/lists.txt", "~/12:30", cache_dir="run:1")) == 1
