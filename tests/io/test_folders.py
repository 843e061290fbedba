import itertools
import json
import os
import shutil
from contextlib import nullcontext
from functools import partial

import pytest

from w2v_input import InputError, Vectors, Word2Vec, from_shards, stage, write_shards
from w2v_input._cli.main import main
from w2v_input._io import folders, paths
from w2v_input._io.paths import entries
from w2v_input._staging.manifest import read_manifest

OLD, NEW = [[0, 1]], [[1, 0], [1, 1]]


@pytest.fixture
def before_each_change(monkeypatch):
    """Calls a function before each rename or removal."""

    def install(action):
        def change(original, *args, **kwargs):
            action()
            original(*args, **kwargs)

        for module, name in ((folders, "rename"), (paths, "_remove_file"), (paths, "_remove_tree")):
            monkeypatch.setattr(module, name, partial(change, getattr(module, name)))

    return install


@pytest.fixture
def states(tmp_path, before_each_change, monkeypatch):
    """Each state that a kill could leave of a folder while `work` runs."""

    def states(folder, work):
        copies = []
        before_each_change(
            lambda: copies.append(shutil.copytree(folder, tmp_path / f"state{len(copies)}"))
        )
        work()
        monkeypatch.undo()
        return copies

    return states


def visible(files):
    return {name: data for name, data in files.items() if not name.startswith(".")}


def test_a_kill_anywhere_leaves_the_old_shards_or_the_new(tmp_path, states, contents):
    folder = tmp_path / "staged"
    old = contents(write_shards(folder, OLD, OLD))
    copies = states(folder, lambda: write_shards(folder, NEW, NEW, overwrite=True))
    new, outcomes = contents(folder), []
    for copy in copies:
        assert visible(contents(copy)) in (old, new) or not (copy / "manifest.json").exists()
        from_shards(copy)
        outcomes.append([old, new].index(visible(contents(copy))))
        assert contents(write_shards(copy, OLD, OLD, overwrite=True)) == old
    assert outcomes == sorted(outcomes)
    assert {*outcomes} == {0, 1}


def test_a_kill_anywhere_leaves_the_old_vectors_or_the_new(tmp_path, staged, states, contents):
    folder = tmp_path / "out"
    line = ["train", staged, "--epochs", "1", "--overwrite", "--vector-size"]
    main([*line, "20", "-o", str(folder)])
    old = contents(folder)
    copies = states(folder, lambda: main([*line, "21", "-o", str(folder)]))
    new = contents(folder)
    assert len(copies) > 3
    for copy in copies:
        files = visible(contents(copy))
        assert files["vectors.bin"] in (old["vectors.bin"], new["vectors.bin"])
        assert files in (old, new) or "model.keras" not in files
        Word2Vec.load(copy / "model.keras")
        assert visible(contents(copy)) in (old, new)


@pytest.mark.parametrize("change", range(5))
def test_ctrl_c_anywhere_leaves_a_whole_folder(tmp_path, before_each_change, contents, change):
    new = contents(write_shards(tmp_path / "new", NEW, NEW))
    old, count = contents(write_shards(tmp_path / "a", OLD, OLD)), itertools.count()

    def interrupt():
        if next(count) == change:
            raise KeyboardInterrupt

    before_each_change(interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_shards(tmp_path / "a", NEW, NEW, overwrite=True)
    assert contents(tmp_path / "a") == (new if change else old)


def test_a_string_does_not_count_as_permission_to_overwrite(tmp_path, contents):
    old = contents(write_shards(tmp_path, OLD, OLD))
    for write in (
        partial(write_shards, tmp_path, NEW, NEW),
        partial(stage, [["a", "b"]] * 5, tmp_path),
        partial(Vectors("ab", [[1], [2]]).save, tmp_path / "manifest.json", format="text"),
    ):
        with pytest.raises(InputError, match="overwrite must be True or False, got 'no'"):
            write(overwrite="no")
    assert contents(tmp_path) == old


def test_a_remote_result_is_replaced_whole():
    folder = write_shards("ram://replaced/a", OLD, OLD)
    write_shards(folder, NEW, NEW, overwrite=True)
    assert len(list(from_shards(folder))) == 4
    assert entries(folder, hidden=True) == entries(folder)


@pytest.mark.parametrize(
    "folder",
    ["ram://rivals/a", pytest.param("local", marks=pytest.mark.posix("way to remove open files"))],
)
def test_without_locks_the_later_of_two_runs_wins(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(folders, "try_lock", lambda _: nullcontext(True))

    def corpus():
        yield ["a", "b", "c"]
        write_shards(folder, NEW, NEW)

    with pytest.raises((InputError, OSError), match=folder):
        stage(corpus(), folder, min_count=1, overwrite=True)
    assert read_manifest(folder).vocab_size == 2
    assert len(list(from_shards(folder))) == 4


def test_a_plan_cannot_reach_outside_its_folder(tmp_path):
    folder = write_shards(tmp_path / "a", OLD, OLD)
    (tmp_path / "thesis").touch()
    (tmp_path / "a/.partial-1").mkdir()
    plan = {"seal": "../thesis", "obsolete": ["../thesis"]}
    (tmp_path / "a/.partial-1/.plan").write_text(json.dumps(plan))
    from_shards(folder)
    assert (tmp_path / "thesis").exists()


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_a_result_waits_for_an_open_file_to_be_closed(tmp_path):
    folder = write_shards(tmp_path, OLD, OLD)
    refusal = pytest.raises(PermissionError, match=r"vocabulary\.json', which is open")
    with open(tmp_path / "vocabulary.json"), refusal:
        write_shards(folder, NEW, NEW, overwrite=True)
    assert len(list(from_shards(folder))) == 4
