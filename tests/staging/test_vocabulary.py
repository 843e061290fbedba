from collections import Counter

import pytest

from w2v_input import InputError, Word2Vec, read_vocabulary, stage, write_shards


def test_the_vocabulary_has_the_corpus_counts_and_the_models_ids(sentences, staged):
    vocabulary = read_vocabulary(staged)
    counted = Counter(word for sentence in sentences for word in sentence)
    assert dict(zip(vocabulary.words, vocabulary.counts, strict=True)) == counted
    assert vocabulary.words == Word2Vec.for_shards(staged, 4).vectors.index_to_key
    assert repr(vocabulary) == f"<Vocabulary of 60 words, from {vocabulary.words[0]!r}>"


def test_own_matrices_have_words_and_no_counts(tmp_path):
    write_shards(tmp_path, [[1, 0]], [[0, 0]], words=["tea", "milk"])
    vocabulary = read_vocabulary(tmp_path)
    assert (vocabulary.words, vocabulary.counts.tolist()) == (["tea", "milk"], [0, 0])


def test_what_is_no_staged_folder_is_named(sentences, corpus_file, tmp_path):
    part = stage(sentences, tmp_path / "part", rows=8, part=(0, 2))
    stage(sentences, tmp_path / "cut", rows=8)
    (tmp_path / "cut" / "vocabulary.json").write_text("{}")
    for path, cause in [
        (tmp_path / "missing", "missing.* is not a staged folder"),
        (corpus_file, "corpus.txt"),
        (part, "one part of a staging"),
        (tmp_path / "cut", "vocabulary.json' has 2 bytes"),
        (None, "path"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_vocabulary(path)
