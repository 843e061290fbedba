"""Subwords, phrases and outside vectors, from `train` to the saved folder."""

import shutil

import keras
import numpy as np
import pytest

from w2v_input import InputError, Vectors, Word2Vec, from_shards, train
from w2v_input._model import word2vec
from w2v_input._model.word2vec import parts_of

QUICK = {"vector_size": 20, "rows": 32}
STEPS = {"subwords": True, "add_phrases": ["animal0 animal1"]}
TEXT = "Animal0, animal1 and fruitt3"


@pytest.fixture(scope="module")
def trained(corpus_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    return folder, train(corpus_file, folder, **QUICK, **STEPS)


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "out")


def test_the_folder_and_the_model_file_give_the_models_vectors(trained):
    expected = (model := trained[1]).vectors
    assert expected.tokenize(TEXT) == ["animal0_animal1", "and", "fruitt3"]
    assert expected.most_similar("fruitt3")[0][0].startswith("fruit")
    opened = Vectors.load(trained[0]), Vectors.load(trained[0], mmap=True)
    for vectors in (*opened, Word2Vec.load(trained[0]).vectors):
        assert vectors.counts.tolist() == sorted(parts_of(model)[1].saved.counts, reverse=True)
        np.testing.assert_array_equal(vectors.vectors, expected.vectors)
        np.testing.assert_array_equal(vectors.embed([TEXT]), expected.embed([TEXT]))


@pytest.mark.parametrize("load", [Word2Vec.load, keras.models.load_model])
def test_a_model_stores_the_subwords_that_it_serves(trained, tmp_path, monkeypatch, load):
    expected = Vectors.load(trained[0])
    words, alone = [*expected, "fruitt3"], shutil.copy(trained[0] / "model.keras", tmp_path)
    monkeypatch.setattr(word2vec, "add_subwords", lambda *_: pytest.fail("fitted again"))
    load(alone).save(tmp_path / "again.keras")
    np.testing.assert_array_equal(load(tmp_path / "again.keras").vectors[words], expected[words])


def test_a_model_that_can_have_no_subwords_is_still_saved(folder):
    model = Word2Vec.load(folder)
    model.set_weights([each * np.nan for each in model.get_weights()[:2]])
    model.save(folder / "diverged.keras")
    assert np.isnan(Word2Vec.load(folder / "diverged.keras").get_weights()[0]).all()


def test_subwords_are_fitted_again_once_the_weights_change(folder):
    model = Word2Vec.load(folder)
    model.vectors.vectors[:] = 0  # A copy.
    before = model.vectors[["fruit3", "fruitt3"]]
    model.set_weights([-each for each in model.get_weights()[:2]])
    np.testing.assert_allclose(model.vectors[["fruit3", "fruitt3"]], -before, atol=1e-3)
    assert before.all()


def test_both_steps_are_part_of_the_run(corpus_file, folder, caplog):
    assert train(corpus_file, folder, **QUICK, **STEPS).subwords
    assert "nothing to do" in caplog.text
    for change in ({"subwords": False}, {"add_phrases": None}, {"phrases": True}):
        with pytest.raises(InputError, match=f"--{next(iter(change)).replace('_', '-')} was"):
            train(corpus_file, folder, **QUICK, **STEPS | change)
    train(corpus_file, folder, **QUICK, overwrite=True)
    assert {path.name for path in folder.iterdir()} == {"model.keras", "vectors.bin"}


def test_damage_is_named(folder):
    table = folder / "subwords.npy"
    table.write_bytes(table.read_bytes()[:-1] + b"\1")
    with pytest.raises(InputError, match=r"subwords.npy' is damaged or was replaced"):
        Vectors.load(folder)
    table.unlink()
    with pytest.raises(InputError, match=r"subwords.npy' is missing.*Word2Vec.load"):
        Vectors.load(folder)
    assert Word2Vec.load(folder).vectors["fruitt3"].any()
    (folder / "model.keras").write_text("damaged")
    with pytest.raises(InputError, match=r"model.keras' is damaged.*give .*vectors.bin"):
        Vectors.load(folder)
    (folder / "model.keras").unlink()
    np.save(table, np.zeros((5, 3)))
    with pytest.raises(InputError, match="does not hold these vectors' subwords"):
        Vectors.load(folder)


def test_continuing_keeps_the_phrases_and_the_subwords(folder):
    old = Vectors.load(folder).get_vecattr("animal0_animal1", "count")
    vectors = train([["animal0", "animal1", "new"]] * 40, start_from=folder, rows=4).vectors
    assert vectors.get_vecattr("animal0_animal1", "count") == old + 30
    assert vectors.tokenize(TEXT)[0] == "animal0_animal1"
    assert vectors["fruitt3"].any()


def test_continuing_on_shards_that_are_cut_otherwise_is_refused(folder, staged):
    with pytest.raises(InputError, match="staged without any"):
        train(staged, start_from=folder)
    (given := Vectors(["Metal0", "fruit0"], np.eye(2))).tokenizer = "whitespace"
    for begin in (train, Word2Vec.for_shards):
        with pytest.raises(InputError, match="had the tokenizer 'whitespace'"):
            begin(staged, start_from=given)


@pytest.mark.parametrize("tokenizer", ["whitespace", str.split])
@pytest.mark.slow
def test_the_tokenizer_is_inherited(tokenizer, tmp_path):
    options = {"format": "documents", "rows": 2}
    old = train(["New York, a"] * 9, tmp_path, tokenizer=tokenizer, vector_size=4, **options)
    more = ["New York, a New Delhi"] * 9
    for start in (old, old.vectors, *[tmp_path] * isinstance(tokenizer, str)):
        new = train(more, start_from=start, add_phrases=["New Delhi"], **options)
        assert new.word_match.matched == 3
        assert new.vectors.tokenize("York, New Delhi") == ["York,", "New_Delhi"]
    assert "delhi" in train(more, start_from=tmp_path, tokenizer="words", **options).vectors
    assert train([["New", "Delhi"]] * 9, start_from=tmp_path, rows=2).word_match.matched == 1
    if callable(tokenizer):
        with pytest.raises(InputError, match="a function as its tokenizer"):
            train(more, start_from=tmp_path, **options)


def test_a_model_with_no_word_of_the_corpus_is_refused(folder):
    with pytest.raises(InputError, match="none of the corpus's words"):
        train([["x", "y"]] * 9, start_from=folder)


def test_vectors_without_counts_keep_their_order(outside):
    found = train([["metal0", "new"]] * 5, start_from=outside, rows=2).vectors
    assert found.counts is None
    assert found.index_to_key[:3] == outside.index_to_key[:3]


def test_a_function_cuts_new_text_until_it_is_saved(tmp_path):
    model = train(
        ["A|b"] * 9, tmp_path, format="documents", tokenizer=lambda x: x.split("|"), rows=2
    )
    assert model.vectors.tokenize("b|A") == ["b", "A"]
    with pytest.raises(InputError, match="was a function"):
        (loaded := Vectors.load(tmp_path)).embed(["b|A"])
    assert loaded.embed([["A"]]).any()
    loaded.tokenizer = "whitespace"
    assert loaded.tokenize("b A") == ["b", "A"]


@pytest.fixture(scope="module")
def outside(staged):
    """Vectors of another scale, far from the origin, that lack some of each topic's words."""
    whole = train(staged, vector_size=20).vectors
    words = [word for word in whole if not word.endswith(("3", "7"))]
    return Vectors([*words, "unseen"], np.vstack([whole[words], np.ones(20)]) * 40 + 3)


@pytest.mark.parametrize("options", [{}, {"step": "tensorflow"}, {"tables_on_disk": True}])
@pytest.mark.slow
def test_new_words_join_frozen_ones(outside, staged, topic_purity, options):
    model = train(staged, start_from=outside, **options)
    assert model.word_match == (48, 12, 1)
    np.testing.assert_allclose((found := model.vectors)[outside], outside.vectors, atol=1e-3)
    words = [word for word in found if word != "unseen"]
    assert topic_purity(Vectors(words, found[words])) > 0.95


def test_expanded_pairs_leave_them_frozen_too(outside, staged):
    for step in ("numba", "tensorflow"):
        model = Word2Vec.for_shards(staged, start_from=outside)
        model.compile(step=step)
        contexts = model.get_weights()[1]
        model.fit(from_shards(staged, rows_per_step=6).take(2), verbose=0)
        np.testing.assert_allclose(model.vectors[outside], outside.vectors, atol=1e-3)
        assert not np.allclose(model.get_weights()[1], contexts)


def test_a_run_from_a_file_resumes_and_then_adapts_in_its_space(outside, staged, tmp_path):
    def interrupt(batch, logs):
        if batch == 5:
            raise KeyboardInterrupt

    outside.save(file := tmp_path / "given.txt")
    options = {"start_from": file, "resume": True, "checkpoint_every": 0}
    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(staged, out := tmp_path / "out", callbacks=[stopper], **options)
    resumed = train(staged, out, **options).vectors
    np.testing.assert_array_equal(resumed.vectors, train(staged, start_from=file).vectors.vectors)
    adapted = train(staged, start_from=out).vectors
    np.testing.assert_allclose(adapted["unseen"], outside["unseen"], atol=1e-3)
    assert not np.allclose(adapted["fruit0"], outside["fruit0"], atol=0.1)


def test_vectors_with_no_word_of_the_corpus_are_refused(staged):
    with pytest.raises(InputError, match="none of the corpus's words"):
        train(staged, start_from=Vectors(["Fruit0"], [[1, 2]]))
