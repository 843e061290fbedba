"""Stores and candidate lists as corpora."""

import numpy as np
import pytest

import w2v_input
from w2v_input import InputError, SequenceStore
from w2v_input._cli.main import main


def test_a_selection_stages_as_its_ids_would(tmp_path, contents):
    walks = np.random.default_rng(0).integers(-5, 20, (200, 12))
    store = SequenceStore(tmp_path / "walks.db", dtype="int16")
    store.extend(walks, [{"keep": i % 2} for i in range(200)])
    for name, corpus, same in [("odd", store.select(keep=1), walks[1::2]), ("all", store, walks)]:
        staged = w2v_input.stage(corpus, tmp_path / name)
        words = w2v_input.stage(same.astype(str).tolist(), tmp_path / f"{name}-words")
        assert contents(staged) == contents(words)


def test_sequences_of_floats_are_refused(tmp_path):
    store = SequenceStore(tmp_path / "s.db")
    store.append(np.zeros((4, 2), "f4"))
    with pytest.raises(InputError, match=r"integer id a row, but sentence 1 has float32"):
        w2v_input.stage(store.select(), tmp_path / "staged")


def test_candidate_lists_stage_as_pairs(tmp_path, contents):
    (tmp_path / "lists.txt").write_text("7 | 12,-7,  033\n\n12|7\n")
    pairs = [["7", "12"], ["7", "-7"], ["7", "33"], ["12", "7"]]
    staged = w2v_input.stage(tmp_path / "lists.txt", tmp_path / "lists", min_count=1)
    assert contents(staged) == contents(w2v_input.stage(pairs, tmp_path / "pairs", min_count=1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7 | 12\n7 |\n", "line 2 of .* has an empty list"),
        ("7 | 1, 2 3\n", "line 1 of .* is malformed"),
        ("target | candidates\n7 | 12\n", "line 1 of .* is malformed"),
        ("SQLite format 3\0", "open a store with SequenceStore"),
    ],
)
def test_a_malformed_list_is_named(tmp_path, text, message):
    (tmp_path / "lists.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        w2v_input.stage(tmp_path / "lists.txt", tmp_path / "staged")


def test_training_on_candidate_lists_finds_their_groups(tmp_path):
    rng = np.random.default_rng(0)
    with open(tmp_path / "lists.txt", "w") as file:
        for group in rng.integers(1, 5, 1000):
            target, *candidates = 100 * group + rng.choice(15, 6, replace=False)
            print(target, "|", *candidates, file=file)
    main(["train", str(tmp_path / "lists.txt"), "-o", str(tmp_path / "out"), "--vector-size", "16"])
    vectors = w2v_input.Vectors.load(tmp_path / "out/vectors.bin")
    assert len(vectors) == 60
    assert all(other[0] == id[0] for id in vectors for other, _ in vectors.most_similar(id, topn=5))
