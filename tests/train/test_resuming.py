"""What `resume` finds of an earlier run, and which calls count as that run."""

import inspect
import json
import logging
import os
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Vectors, Word2Vec, from_shards, stage, train, write_shards
from w2v_input._cli.training import run_verify
from w2v_input._io import folders, paths
from w2v_input._staging import shards as tiles
from w2v_input._train import fit

QUICK = {"vector_size": 20, "rows": 8}
CORPUS = [["a", "b", "c"], ["c", "d", "a"]] * 9
RING = "".join(f"{node},{(node + 1) % 9}\n" for node in range(9))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def interrupt(*_, **__):
    raise KeyboardInterrupt


def stop_once_staged(corpus, output="out", **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "Training", interrupt)
        train(corpus, output, **options)


def forbid_sampling(monkeypatch):
    monkeypatch.setattr(tiles.Tiling, "write_band", lambda *_: pytest.fail("sampled again"))


def test_ctrl_c_after_staging_keeps_the_shards_for_that_run_alone(monkeypatch, contents):
    plain = train(CORPUS, **QUICK).vectors.vectors
    stop_once_staged(CORPUS, **QUICK)
    forbid_sampling(monkeypatch)
    before = contents("out")
    for corpus, options, cause in [(CORPUS[1:], {}, "the data was"), (CORPUS, {"rows": 9}, "rows")]:
        with pytest.raises(InputError, match=cause):
            train(corpus, "out", resume=True, **QUICK | options)
    assert contents("out") == before
    np.testing.assert_array_equal(train(CORPUS, "out", resume=True, **QUICK).vectors.vectors, plain)


def test_a_table_must_be_read_as_before_to_resume():
    Path("ring").write_text(RING)
    options = QUICK | {"format": "edges", "resume": True}
    stop_once_staged("ring", **options)
    for other in ({"header": True}, {"columns": [2, 1]}, {"bipartite": True}):
        with pytest.raises(InputError, match="the data was"):
            train("ring", "out", **options | other)
    stop_once_staged("ring", **options, header=False, columns=[1, 2], bipartite=False)

    record = Path("out/.unfinished/run.json")  # As version 0.1 wrote it, with no layout.
    saved = json.loads(record.read_text())
    record.write_text(json.dumps(saved | {"data": saved["data"].partition(";")[0]}))
    stop_once_staged("ring", **options)


@pytest.mark.slow
def test_after_a_kill_anywhere_no_shard_is_made_again_or_taken_for_another_texts(
    monkeypatch, contents
):
    """The folder is copied at each change, as a run replaces the shards of an earlier one."""
    other, states, is_sampled = [sentence[::-1] for sentence in CORPUS[1:]], [], False
    plain = [contents(stage(each, f"plain{len(each)}", rows=8)) for each in (CORPUS, other)]
    stop_once_staged(other, **QUICK)

    def copying(change):
        def copy_first(*args):
            nonlocal is_sampled
            is_sampled |= len(list(Path("out").rglob("*tive-0.json"))) == 2
            states.append((shutil.copytree("out", f"state{len(states)}"), is_sampled))
            return change(*args)

        return copy_first

    with monkeypatch.context() as patch:
        changes = (folders, "rename"), (paths, "_remove_file"), (paths, "_remove_tree")
        for module, name in (*changes, (os, "link"), (fit, "Training")):
            patch.setattr(module, name, copying(getattr(module, name)))
        with pytest.raises(KeyboardInterrupt):
            stop = keras.callbacks.LambdaCallback(on_train_begin=interrupt)
            train(CORPUS, "out", callbacks=[stop], overwrite=True, **QUICK)
    assert sum(is_sampled for _, is_sampled in states) > 5
    for state, is_sampled in states:
        with monkeypatch.context() as patch:
            if is_sampled:
                forbid_sampling(patch)
            try:
                stop_once_staged(CORPUS, state, resume=True, **QUICK)
                expected = plain[0]
            except InputError:  # The earlier run is still there.
                assert not is_sampled
                stop_once_staged(other, state, resume=True, **QUICK)
                expected = plain[1]
        shards = contents(f"{state}/.unfinished/staged")
        assert {name: shards[name] for name in expected} == expected


def test_a_run_that_could_never_be_saved_is_not_kept():
    with pytest.raises(InputError, match="cannot hold the word"):
        train([["a", "\ud800"]] * 9, "out", **QUICK)
    assert os.listdir() == []


def text_case():
    Path("corpus.txt").write_text("a b c\nc d a\n" * 9)
    chosen = {"rows": 272, "sample": 1 / 4, "learning_rate": 0.12, "average_tables": False}
    return "corpus.txt", {}, chosen | {"format": "text", "window": 5, "min_count": 5}


def thorough_case():
    chosen = {"rows": 816, "sample": 0.25, "learning_rate": 0.0313017}
    return CORPUS, {"effort": "thorough", "epochs": 2}, chosen


def edges_case():
    Path("edges.csv").write_text(RING)
    chosen = {"walks": 40, "separator": ",", "min_count": 1, "sample": 0, "smoothing": 0.95}
    return "edges.csv", {"format": "edges", "rows": 8, "rows_per_step": 6}, chosen


def baskets_case():
    return CORPUS, {"format": "baskets", "rows": 8, "rows_per_step": 6}, {"average_tables": True}


def shards_case():
    positive, negative = np.random.default_rng(0).integers(9, size=(2, 500, 9))
    return write_shards("shards", positive, negative), {}, {"learning_rate": 0.172635}


@pytest.mark.slow
@pytest.mark.parametrize("case", [text_case, thorough_case, edges_case, baskets_case, shards_case])
def test_a_default_may_be_spelled_out_or_left_out(case, caplog):
    corpus, options, chosen = case()
    options = {"vector_size": 20, "rows_per_step": 145, "resume": True} | options
    stop_once_staged(corpus, "spelled out first", **options | chosen)
    stop_once_staged(corpus, "spelled out first", **options)

    stop = keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(corpus, "out", callbacks=[stop], checkpoint_every=0, **options)
    with np.load("out/.unfinished/checkpoint.npz") as checkpoint:
        [rate] = json.loads(checkpoint["state"].item())["extra"]
    assert rate == pytest.approx(chosen.get("learning_rate", 0.12), rel=1e-5)
    with caplog.at_level(logging.INFO, "w2v_input"):
        caplog.clear()
        train(corpus, "out", **options | chosen)
        assert caplog.messages[0].startswith("resuming after step")
        train(corpus, "out", **options | chosen)
        assert caplog.messages[-1].startswith("nothing to do")
    plain = train(corpus, **options | {"resume": False})
    np.testing.assert_array_equal(Vectors.load("out").vectors, plain.vectors.vectors)


def test_every_default_of_the_signature_resumes_and_other_values_are_named(monkeypatch):
    _, _, *parameters = inspect.signature(train).parameters.values()
    defaults = {each.name: each.default for each in parameters} | {"resume": True}
    stop_once_staged(CORPUS)
    forbid_sampling(monkeypatch)
    for options, cause in [
        ({"rows": 271}, "--rows was 272 and is now 271"),
        ({"sample": 3e-4}, "--sample was 0.25 and is now 0.0003"),
        ({"learning_rate": 0.1201}, "--learning-rate was 0.12 and is now 0.1201"),
    ]:
        with pytest.raises(InputError, match=re.escape(cause)):
            train(CORPUS, "out", **defaults | options)
    stop_once_staged(CORPUS, **defaults | {"vector_size": 100})


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_record_resumes_with_its_defaults_spelled_out(version, monkeypatch):
    formats = Path(__file__).parents[1] / "formats"
    output = shutil.copytree(formats / f"version-{version}/interrupted", "out")
    settings = json.loads(Path(output, ".unfinished/staged/manifest.json").read_text())["settings"]
    forbid_sampling(monkeypatch)
    options = {"rows": 8, "vector_size": 3, "sample": settings["sample"], "resume": True}
    stop_once_staged(formats / "version-1/corpus.txt", output, **options)
    assert Path(output, ".unfinished/checkpoint.npz").exists()


@pytest.mark.parametrize("load", [Word2Vec.load, Vectors.load])
def test_a_retry_may_load_its_start_itself(load, contents):
    def retry():
        train(CORPUS[1:], "out", start_from=load("out"), resume=True, overwrite=True, rows=8)
        return contents("out")

    train(CORPUS, "out", **QUICK)
    assert contents("out") != retry() == retry()


def test_a_pipe_resumes_with_its_defaults_spelled_out(caplog):
    stop = keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(iter(CORPUS), "out", callbacks=[stop], checkpoint_every=0, learning_rate=0.12)
    with caplog.at_level(logging.INFO, "w2v_input"):
        train(iter(CORPUS), "out", rows=272, overwrite=True)
    assert "resuming after step" in caplog.text


def test_a_pipe_is_staged_again_with_the_saved_digits_of_a_default(contents):
    corpus = [list("abc")] * 9
    stop_once_staged(iter(corpus), **QUICK)
    shards = contents("out/.unfinished/staged")
    stop_once_staged(iter(corpus), sample=0.333333, overwrite=True, **QUICK)
    assert contents("out/.unfinished/staged") == shards


def test_a_run_that_began_to_replace_a_result_goes_on_by_default(monkeypatch):
    train(CORPUS, "out", **QUICK)
    stop_once_staged(CORPUS[1:], overwrite=True, **QUICK)
    forbid_sampling(monkeypatch)
    assert train(CORPUS, "out", **QUICK).vectors.get_vecattr("a", "count") == 18
    with pytest.raises(InputError, match="the data was"):
        train(CORPUS[2:], "out", **QUICK)
    assert train(CORPUS[1:], "out", **QUICK).vectors.get_vecattr("a", "count") == 17


def test_a_model_that_is_cut_short_is_named_and_can_be_replaced():
    train(CORPUS, "out", **QUICK)
    os.truncate("out/model.keras", 5000)
    with pytest.raises(InputError, match=r"model.keras' is damaged.*--overwrite"):
        train(CORPUS, "out", **QUICK)
    assert len(train(CORPUS, "out", overwrite=True, resume=True, **QUICK).vectors) == 4


def test_kept_shards_are_part_of_the_result():
    train(CORPUS, "out", keep_shards=True, **QUICK)
    stage(CORPUS[1:], "out/staged", rows=8, overwrite=True)
    with pytest.raises(InputError, match="other shards"):
        train(CORPUS, "out", keep_shards=True, **QUICK)
    next(Path("out/staged").glob("positive*")).write_bytes(b"")
    with pytest.raises(InputError, match="positive-"):
        run_verify("out")


def test_a_start_with_no_word_in_common_is_refused_before_sampling(monkeypatch):
    forbid_sampling(monkeypatch)
    with pytest.raises(InputError, match="none of the corpus's words"):
        train(CORPUS, "out", start_from=Vectors(["A"], [[1, 2]]))
    assert os.listdir() == []


@pytest.mark.parametrize("corpus", [lambda: CORPUS[1:], lambda: iter(CORPUS[1:])])
@pytest.mark.slow
def test_a_retry_does_not_train_on_its_own_result_again(corpus, contents):
    first = train(CORPUS, "first", **QUICK)
    train(CORPUS[1:], "out", start_from=first, rows=8)
    again = {"start_from": "out", "resume": True, "overwrite": True, "rows": 8}
    count = train(corpus(), "out", **again).vectors.get_vecattr("a", "count")
    assert count == 18 + 17 + 17
    before = contents("out")
    assert train(corpus(), "out", **again).vectors.get_vecattr("a", "count") == count
    assert contents("out") == before
    assert train(iter(CORPUS), "out", **again).vectors.get_vecattr("a", "count") == count + 18


def test_the_global_seed_of_keras_changes_nothing(staged):
    def epochs():
        datasets = (from_shards(staged, rows_per_step=6, mix=mix) for mix in ("exact", "random"))
        return [block.numpy() for each in datasets for (_, block), _ in each.repeat(2)]

    plain = train(CORPUS, **QUICK).vectors.vectors, epochs()
    keras.utils.set_random_seed(5)
    try:
        np.testing.assert_equal((train(CORPUS, **QUICK).vectors.vectors, epochs()), plain)
    finally:
        tf.random.set_seed(None)
