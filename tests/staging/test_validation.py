"""A second corpus, staged with the vocabulary of a first."""

from collections import Counter
from functools import partial
from itertools import permutations

import keras
import numpy as np
import pytest

from w2v_input import (
    InputError,
    Word2Vec,
    from_shards,
    read_vocabulary,
    seal,
    stage,
    train,
    write_shards,
)
from w2v_input._cli.main import main
from w2v_input._cli.profile import stock_model
from w2v_input._staging import sampling
from w2v_input._staging import shards as tiles
from w2v_input._staging import stage as staging


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def positives(folder):
    words, found = read_vocabulary(folder).words, set()
    for (targets, contexts), labels in from_shards(folder).as_numpy_iterator():
        if labels[0]:
            found |= {(words[a], words[b]) for a, b in zip(targets, contexts, strict=True)}
    return found


def test_it_has_the_first_words_with_its_own_counts_and_no_other_pairs(staged, caplog):
    second = [["metal3", "never", "fruit9"], ["colour14"], ["seen", "animal14"]] * 3
    with caplog.at_level("INFO", "w2v_input"):
        vocabulary = read_vocabulary(stage(second, "second", vocabulary=staged))
    assert "left out 2 unknown words" in caplog.text
    assert vocabulary.words == read_vocabulary(staged).words
    counts = Counter(dict(zip(vocabulary.words, vocabulary.counts, strict=True)))
    assert +counts == dict.fromkeys(["metal3", "fruit9", "colour14", "animal14"], 3)
    assert positives("second") == {("metal3", "fruit9"), ("fruit9", "metal3")}


@pytest.mark.parametrize("format", ["auto", "baskets", "histories"])
def test_no_pair_is_made_up_when_the_draws_find_no_context(wide_sentences, format, monkeypatch):
    """Subsampling, or the direction of a history, leaves many of these words with none."""
    monkeypatch.setattr(sampling, "_MIN_STRETCH", 1)
    stage(wide_sentences, "first", rows=8, min_count=1, sample=1e-4, format=format)
    second = [each[:2] for each in wide_sentences]
    served = positives(stage(second, "second", vocabulary="first", format=format))
    assert len(served) > 500
    assert served <= {pair for each in second for pair in permutations(map(str, each))}


def test_the_noise_is_the_first_corpus_and_its_draws_are_new(sentences, staged, read_matrix):
    fruit = [each for each in sentences if each[0].startswith("fruit")]
    first = read_matrix(staged, "negative")
    second = read_matrix(stage(fruit, "fruit", vocabulary=staged, rows=32), "negative")
    shares = [np.bincount(each.ravel(), minlength=60) / each.size for each in (first, second)]
    np.testing.assert_allclose(*shares, atol=0.005)
    same = read_matrix(stage(sentences, "same", vocabulary=staged), "negative")
    assert np.mean(same == first) < 0.05


@pytest.mark.parametrize("how", [{"phrases": True}, {"add_phrases": ["New York"]}])
def test_the_tokenizer_and_the_phrases_are_inherited(sentences, how):
    texts = [
        f"{a} {b} New York {c}" if i % 5 == 0 else f"{a} {b} {c}"
        for i, (a, b, c, *_) in enumerate(sentences)
    ]
    options = {"format": "documents", "rows": 8}
    first = read_vocabulary(stage(texts, "first", tokenizer="whitespace", **how, **options))
    again = read_vocabulary(stage(texts, "again", vocabulary="first", **options))
    assert again.phrases == first.phrases
    assert again.counts[again.words.index("New_York")] >= 200
    np.testing.assert_array_equal(again.counts, first.counts)


def test_a_function_must_be_given_again():
    options = {"format": "documents", "rows": 8}
    stage(["abc"] * 5, "first", tokenizer=list, **options)
    with pytest.raises(InputError, match="'first' was staged with a function"):
        stage(["ab"], "second", vocabulary="first", **options)
    stage(["ab"], "second", vocabulary="first", tokenizer=list, **options)
    stage([["a", "b"]], "lists", vocabulary="first")
    assert positives("second") == positives("lists") == {("a", "b"), ("b", "a")}


@pytest.mark.parametrize(
    "options",
    [
        {"tokenizer": "whitespace"},
        {"min_count": 1},
        {"max_final_vocab": 9},
        {"window": 2},
        {"sample": 0},
        {"ns_exponent": 0},
        {"effort": "thorough"},
        {"one_column_per_word": True},
        {"phrases": True},
        {"add_phrases": ["fruit0 fruit1"]},
        {"format": "baskets"},
    ],
)
def test_options_that_conflict_are_named(corpus_file, staged, options):
    with pytest.raises(InputError, match=rf"\({next(iter(options))}\)"):
        stage(corpus_file, "second", vocabulary=staged, **options)


def test_the_first_options_may_be_repeated_or_left_out(sentences, contents):
    options = {"window": 2, "min_count": 150, "sample": 0.01, "ns_exponent": 0.5}
    stage(sentences, "first", rows=40, **options)
    repeated = stage(sentences[:500], "repeated", vocabulary="first", **options)
    assert contents(repeated) == contents(stage(sentences[:500], "bare", vocabulary="first"))
    assert len(from_shards(repeated)) == 3 * 14  # A third of the rows.


def test_what_cannot_give_or_take_a_vocabulary_is_refused(sentences):
    stage(sentences, "first", rows=8)
    stage(sentences, "second", vocabulary="first")
    write_shards("own", [[1, 0]], [[0, 0]])
    for corpus, path, vocabulary, cause in [
        (sentences, "new", "missing", "not a staged folder"),
        (sentences, "new", "own", "a folder from stage"),
        (sentences, "new", "second", "is a validation set"),
        (sentences, "./first", "first", "into another folder"),
        ([["Tea", "Milk"]], "new", "first", "such as 'Tea'"),
        ([["fruit0", "tea"]], "new", "first", "no pairs"),
    ]:
        with pytest.raises(InputError, match=cause):
            stage(corpus, path, vocabulary=vocabulary, overwrite=True)
    for make in (train, Word2Vec.for_shards):
        with pytest.raises(InputError, match="'second' is a validation set"):
            make("second")


@pytest.mark.slow
def test_parts_the_command_and_a_second_try_give_the_same_bytes(
    sentences, corpus_file, contents, monkeypatch
):
    monkeypatch.setattr(tiles, "TILE_BYTES", 2000)
    for name, some in {"first": sentences[:700], "other": sentences[700:]}.items():
        stage([*some, ["only", "here"] * 5], name, rows=8)
    expected = contents(stage(corpus_file, "whole", vocabulary="first"))
    for i in range(2):
        command = f"stage {corpus_file} -o part{i} --vocabulary first --part {i}/2"
        assert main(command.split()) == 0
    assert contents(seal(["part0", "part1"], "sealed")) == expected

    for before in ("first", "other", None):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(staging.Job, "_gather", lambda _: 1 / 0)
            stage(corpus_file, f"after {before}", vocabulary=before)
        with monkeypatch.context() as patch:
            if before == "first":  # Nothing is left to read or to sample.
                patch.setattr(staging, "encode_with", None)
                patch.setattr(tiles.Tiling, "write_band", None)
            assert contents(stage(corpus_file, f"after {before}", vocabulary="first")) == expected


@pytest.mark.slow
def test_a_model_of_the_first_folder_may_go_on_with_it(staged, dataset):
    """The second corpus mixes two topics, and lacks the others."""
    words = [f"{topic}{rank}" for topic in ("fruit", "metal") for rank in range(15)]
    mixed = np.random.default_rng(0).choice(words, (1500, 10)).tolist()
    second = from_shards(stage(mixed, "second", vocabulary=staged), rows_per_step=6)
    model = Word2Vec.for_shards(staged, 8)
    model.compile()
    model.fit(dataset, epochs=3, verbose=0)
    before = model.vectors.similarity("fruit0", "metal0")
    model.fit(second, epochs=10, verbose=0)
    assert before < 0 and model.vectors.similarity("fruit0", "metal0") > 0.5
    assert model.vectors.most_similar("animal0")[0][0].startswith("animal")


def test_the_loss_is_like_that_of_training_if_there_is_text_enough(sentences):
    first = from_shards(stage(sentences[:1200], "first", rows=32), rows_per_step=6)
    second = from_shards(stage(sentences[1200:], "second", vocabulary="first"), rows_per_step=6)
    model = Word2Vec.for_shards("first", 8)
    model.compile()
    history = model.fit(first, validation_data=second, epochs=3, verbose=0).history
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(first, verbose=0), rel=0.03)
    assert history["val_loss"][-1] < 0.25


@pytest.mark.slow
def test_a_stock_model_is_seen_to_overfit(wide_sentences):
    """The words of these sentences are independent, so all but their frequencies is memorized."""
    stage(wide_sentences[:300], "first", min_count=1)
    stage(wide_sentences[300:600], "second", vocabulary="first")
    first, second = (from_shards(each, batch_size=4096) for each in ("first", "second"))
    keras.utils.set_random_seed(0)
    model = stock_model(len(read_vocabulary("first")), 32)
    history = model.fit(first, validation_data=second, epochs=4, shuffle=False, verbose=0).history
    assert history["loss"] == sorted(history["loss"], reverse=True)
    assert history["val_loss"][-1] > min(history["val_loss"])
    assert history["val_loss"][-1] > 2 * history["loss"][-1]


@pytest.mark.parametrize("kind", ["events", "edges"])
@pytest.mark.slow
def test_other_data_inherits_its_own_options(log, kind, contents):
    reading, first = {"user": "user", "item": "item", "time": "time"}, {"gap": 5}
    if kind == "edges":
        reading, first = (
            {"columns": ["user", "item"], "bipartite": True},
            {"walk_length": 3, "q": 2},
        )
    stage(log[log.user < 150], "first", format=kind, rows=8, **reading, **first)
    second = partial(stage, log[log.user >= 150], format=kind, vocabulary="first", **reading)
    assert contents(second("bare")) == contents(second("repeated", **first))
    model = Word2Vec.for_shards("first", 4)
    model.compile()
    loss = model.evaluate(from_shards("bare", rows_per_step=6), verbose=0)
    assert loss == pytest.approx(np.log(2), abs=0.01)
