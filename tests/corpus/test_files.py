import gc
import gzip
import io

import pytest

from w2v_input import InputError
from w2v_input._corpus.files import find_files, unpack, whole_lines


@pytest.fixture
def tree(tmp_path):
    hidden = [".git/config", "sub/Thumbs.db", "out/notes.txt"]
    ours = ["old/vectors.bin", "old/model.keras", "half/.partial-1/x", "run/checkpoint.npz"]
    staged = ["shards/vocabulary.json", "shards/positive-00000-00000.tfrecord"]
    for name in ("b.txt", "a[1].txt", "sub/c.md", *hidden, *ours, *staged):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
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
    assert [file.name for file in find_files([tree / source], tree / "out")] == names


def test_text_beside_our_files_or_their_namesakes_is_read(tree):
    beside = [
        "old/d.txt",
        "other/e.txt",
        "other/manifest.json",
        "other/vocabulary.json",
        "shards/f",
    ]
    for name in beside:
        (tree / name).parent.mkdir(exist_ok=True)
        (tree / name).touch()
    for sources in ([tree / "old", tree / "other", tree / "shards"], [tree / "[os][lth]*/*"]):
        assert find_files(sources, tree / "out") == [tree / name for name in beside]


def test_a_glob_that_matches_nothing_is_refused(tree):
    with pytest.raises(InputError, match=r"no such file.*\*\.csv"):
        find_files([tree / "b.txt", tree / "*.csv"], tree / "out")


@pytest.mark.parametrize("source", ["half", "shards", "old", "shards/*", "out/*.txt"])
def test_our_own_output_is_never_text(tree, source):
    with pytest.raises(InputError, match=r"holds output|no files to read"):
        find_files([tree / source], tree / "out")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_discarded_text_wrapper_leaves_the_file_open(tmp_path, pack):
    (tmp_path / "a").write_bytes(pack(b"text"))
    with open(tmp_path / "a", "rb") as file:
        assert [io.TextIOWrapper(stream).read() for _, stream in unpack("a", file)] == ["text"]
        gc.collect()
        assert not file.closed


@pytest.mark.parametrize("chunks", [["a\n\nb", "c"], ["a", "\n\nbc\n", ""]])
def test_the_last_line_needs_no_line_end(chunks):
    assert list(whole_lines(chunks)) == ["a\n", "\n", "bc\n"]
