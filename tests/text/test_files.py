import bz2
import gzip
import lzma

import pytest

from w2v_input import InputError
from w2v_input._text.files import find_files, read_text

TEXT = "naïve café\n\nsecond line\n"


def read(path, encoding="utf-8"):
    return "".join(read_text(path, encoding, lambda _: None))


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        gzip.compress(TEXT.encode("utf-16"), mtime=0),
        bz2.compress(TEXT.encode()),
        lzma.compress(TEXT.encode()),
    ],
    ids=["plain", "mark", "utf-16", "utf-32", "crlf", "cr", "gz", "bz2", "xz"],
)
def test_text_is_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    assert read(tmp_path / "file") == TEXT


def test_undecodable_bytes_give_their_line_and_the_remedy(tmp_path):
    path = tmp_path / "old.txt"
    path.write_bytes(b"plain line\n" * 20_000 + TEXT.encode("cp1252"))
    with pytest.raises(InputError, match=r"line 20001 of .*old\.txt.*--encoding"):
        read(path)
    assert read(path, "cp1252").endswith(TEXT)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(b"ab\0cd", "not text"), (gzip.compress(b"words " * 99, mtime=0)[:-9], "cannot read")],
    ids=["binary", "cut"],
)
def test_unreadable_files_are_named(tmp_path, saved, cause):
    (tmp_path / "bad").write_bytes(saved)
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path / "bad")
    assert str(tmp_path / "bad") in str(refusal.value)


@pytest.fixture
def tree(tmp_path):
    for name in ("b.txt", "a[1].txt", "sub/c.md", ".git/config", "out/vectors.bin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (".", ["a[1].txt", "b.txt", "c.md"]),
        ("*.txt", ["a[1].txt", "b.txt"]),
        ("a[1].txt", ["a[1].txt"]),
    ],
)
def test_folders_and_globs_expand_in_order(tree, source, names):
    assert [file.name for file in find_files([tree / source], skip=tree / "out")] == names


def test_a_glob_that_matches_nothing_is_refused(tree):
    with pytest.raises(InputError, match=r"no such file.*\*\.csv"):
        find_files([tree / "b.txt", tree / "*.csv"])
