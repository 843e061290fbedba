import gzip
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from w2v_input import InputError, Word2Vec, from_shards, stage
from w2v_input._staging import shards as tiles


def load(folder, name):
    return json.loads(Path(folder, name).read_text())


def test_every_kind_of_corpus_gives_the_same_bytes(
    sentences, corpus_file, staged, tmp_path, contents
):
    lines = corpus_file.read_bytes().splitlines(keepends=True)
    parts = tmp_path / "parts"
    parts.mkdir()
    (parts / "1.txt").write_bytes(b"".join(lines[:700]).rstrip())
    (parts / "2.txt.gz").write_bytes(gzip.compress(b"".join(lines[700:])))
    corpora = [str(corpus_file), parts, parts / "*", sorted(parts.iterdir()), iter(sentences)]
    for i, corpus in enumerate(corpora):
        assert contents(stage(corpus, tmp_path / str(i), rows=32)) == contents(staged)


def test_bytes_follow_the_seed_and_not_the_threads(sentences, tmp_path, contents, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_BYTES", 2000)
    one, three, other = (
        contents(
            stage(sentences, tmp_path / f"{seed}{threads}", rows=8, seed=seed, threads=threads)
        )
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert one == three
    assert {name for name in one if one[name] == other[name]} == {"vocabulary.json"}


def test_the_manifest_describes_each_file(staged):
    manifest = load(staged, "manifest.json")
    files = [
        manifest["vocabulary"],
        *manifest["positive"]["shards"],
        *manifest["negative"]["shards"],
    ]
    assert {p.name for p in Path(staged).iterdir()} == {
        "manifest.json",
        *(f["name"] for f in files),
    }
    for file in files:
        data = Path(staged, file["name"]).read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (file["size"], file["sha256"])
    assert (manifest["version"], manifest["settings"]["window"]) == (1, 5)


def test_tiles_are_cut_between_words(sentences, tmp_path, monkeypatch, read_matrix):
    monkeypatch.setattr(tiles, "TILE_BYTES", 1000)
    stage(sentences, tmp_path, rows=150)
    vocabulary = load(tmp_path, "vocabulary.json")
    shards = load(tmp_path, "manifest.json")["positive"]["shards"]
    cuts = {shard["columns"][1] for shard in shards}
    assert len(cuts) > 2
    assert cuts <= set(np.cumsum(vocabulary["columns"]))
    topics = np.array([word.rstrip("0123456789") for word in vocabulary["words"]])
    contexts = topics[read_matrix(tmp_path, "positive")]
    assert np.all(contexts == np.repeat(topics, vocabulary["columns"]))


def test_shared_negatives_are_stored_once(tmp_path):
    stage([list(map(str, range(2048)))], tmp_path, min_count=1)
    manifest = load(tmp_path, "manifest.json")
    assert manifest["positive"]["shape"] == [272, 2048]
    assert manifest["negative"]["shape"] == [544, 2048 // 8]


def test_one_column_per_word_is_the_plain_matrix(sentences, tmp_path):
    stage(sentences, tmp_path, one_column_per_word=True, max_final_vocab=20, rows=7)
    assert load(tmp_path, "manifest.json")["positive"]["shape"] == [7, 20]


def test_a_folder_need_not_be_local(sentences, staged):
    remote = stage(sentences, "ram://staging/corpus", rows=32)
    assert Word2Vec.for_shards(remote).vocab_size == 60
    for (ours, _), (theirs, _) in zip(from_shards(remote), from_shards(staged), strict=True):
        np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize(
    ("corpus", "options", "cause"),
    [
        ([], {}, "empty"),
        ([[], []], {}, "empty"),
        (7, {}, "corpus must be"),
        ([["a", "b"], "a b"], {}, "sentence 2 must be a list"),
        ([["a", 3]], {}, "must be strings.*3"),
        ([["a", "b"]], {}, "min_count=5"),
        ([["a"] * 9], {}, "two words"),
        ([["a"], ["b"]] * 9, {}, "no pairs"),
        ([["a", "b"]], {"window": 0}, "window.*0"),
        ([["a", "b"]], {"window": 2.5}, r"window.*2\.5"),
        ([["a", "b"]], {"sample": -1}, "sample.*-1"),
        ([["a", "b"]], {"ns_exponent": float("nan")}, "ns_exponent.*nan"),
        ([["a", "b"]], {"tokenizer": "bpe"}, "tokenizer.*bpe"),
        ([["a", "b"]], {"encoding": "klingon"}, "encoding.*klingon"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, corpus, options, cause):
    with pytest.raises(InputError, match=cause):
        stage(corpus, tmp_path / "new" / "staged", **options)
    assert not any(tmp_path.iterdir())


def test_a_result_is_replaced_only_when_asked_and_only_by_a_whole_one(
    sentences, staged, tmp_path, contents
):
    before = contents(stage(sentences, tmp_path, rows=8))
    with pytest.raises(InputError, match="overwrite"):
        stage(sentences, tmp_path)
    with pytest.raises(InputError, match="empty"):
        stage([], tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    assert contents(stage(sentences, tmp_path, rows=32, overwrite=True)) == contents(staged)


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json", "vocabulary.json"])
def test_other_files_are_never_replaced(sentences, tmp_path, contents, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"something else.*{name}"):
        stage(sentences, tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_thorough_effort_sets_two_defaults(wide_sentences, tmp_path, contents):
    sentences = [[word + 2500 * (i % 12) for word in each] for i, each in enumerate(wide_sentences)]
    given = [({}, {"rows": 816, "sample": 1e-4}), ({"rows": 8, "sample": 0.1},) * 2]
    for i, (options, spelled_out) in enumerate(given):
        thorough = stage(sentences, tmp_path / f"a{i}", effort="thorough", min_count=1, **options)
        plain = stage(sentences, tmp_path / f"b{i}", min_count=1, **spelled_out)
        assert contents(thorough) == contents(plain)
    with pytest.raises(InputError, match="effort must be one of 'normal', 'thorough'"):
        stage(sentences, tmp_path / "c", effort="high")
