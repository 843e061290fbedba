import gzip
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from gensim.models.fasttext import load_facebook_model, load_facebook_vectors
from gensim.models.fasttext_inner import ft_hash_bytes
from gensim.test.utils import datapath

from w2v_input import InputError, Vectors
from w2v_input._vectors.contents import unit
from w2v_input._vectors.subwords import Ridge

UNKNOWN = ["kings", "cafés", "東京都", "x", "🙂", "a b"]
STEMS = ["walk", "jump", "paint", "cook", "climb", "laugh", "shout", "dream"]
ENDINGS = ["", "ed", "ing", "er", "able", "ful"]


@pytest.fixture(scope="module")
def forms():
    """Each vector is its stem's plus its ending's."""
    rng = np.random.default_rng(0)
    parts = {part: rng.normal(size=40) for part in STEMS + ENDINGS}
    pairs = list(itertools.product(STEMS, ENDINGS))
    return Vectors(map("".join, pairs), [parts[stem] + parts[ending] for stem, ending in pairs])


def test_an_unknown_word_is_made_of_its_parts(forms):
    words = [word for word in forms if word != "painting"]
    fitted = Vectors(words, forms[words]).with_subwords()
    assert "painting" not in fitted
    assert len(fitted) == len(words)
    assert forms.most_similar(fitted["painting"])[0][0] == "painting"
    assert fitted.most_similar("climbedd")[0][0] == "climbed"
    assert fitted.neighbours(["climbedd"])[0][0][0] == "climbed"
    with pytest.raises(KeyError, match="'-1' is not"):
        fitted.most_similar(("cook", -1))
    np.testing.assert_array_equal(fitted[["cook", "xcook"]], [fitted["cook"], fitted["xcook"]])


def test_the_models_own_spelling_comes_before_subwords(forms):
    fitted = forms.with_subwords()
    np.testing.assert_array_equal(
        fitted[["Walk", "COOKED!", "Walkk"]], fitted[["walk", "cooked", "walkk"]]
    )
    np.testing.assert_array_equal(fitted.embed([["Walk", "Cook"]]), fitted.embed(["walk cook"]))
    assert fitted.most_similar("Walk") == fitted.most_similar("walk")
    assert fitted.neighbours(["Walk"]) == fitted.neighbours(["walk"])
    fitted.tokenizer = "whitespace"
    assert not np.allclose(fitted["Walk"], fitted["walk"], atol=0.1)


def test_known_words_keep_their_lengths_or_all(forms):
    before = forms.vectors.copy()
    turned, kept = forms.with_subwords(), forms.with_subwords(keep_known=True)
    np.testing.assert_array_equal(forms.vectors, before)
    np.testing.assert_array_equal(kept.vectors, before)
    assert not np.allclose(turned.vectors, before, atol=0.01)
    np.testing.assert_allclose(*(np.linalg.norm(x, axis=1) for x in (turned.vectors, before)), 1e-5)


def test_a_rare_word_turns_further(forms):
    def cosine(count):
        counts = [count, *[100] * (len(forms) - 1)]
        fitted = Vectors(forms, forms.vectors, counts=counts).with_subwords()
        return unit(fitted.vectors[0]) @ unit(forms.vectors[0])

    assert cosine(5) < cosine(5000)


def test_an_unknown_word_lacks_the_direction_that_rare_words_share(forms):
    is_rare = np.array([word not in STEMS for word in forms])
    leaning = np.column_stack([unit(forms.vectors), is_rare])
    fitted = Vectors(forms, leaning, counts=np.where(is_rare, 20, 10**6)).with_subwords()
    assert unit(fitted["walking"])[-1] > 0.6
    assert unit(fitted["walkinng"])[-1] < 0.4
    assert fitted.most_similar("walkinng")[0][0] in ("walk", "walking")


@pytest.mark.parametrize("scale", [1e-22, 1e-9, 1, 1e9, 1e20])
def test_neither_the_scale_nor_the_threads_matter(forms, scale):
    expected = forms.with_subwords(threads=1)["walkers"]
    found = Vectors(forms, forms.vectors * scale).with_subwords(threads=3)["walkers"]
    np.testing.assert_allclose(found / scale, expected, atol=2e-3)


def test_the_solver_agrees_with_a_direct_one():
    rng = np.random.default_rng(0)
    columns, weights = rng.integers(30, size=(50, 3)), rng.uniform(0.1, 0.3, 50)
    matrix, targets = np.eye(30)[columns].sum(axis=1), rng.normal(size=(50, 5))
    weighted = matrix.T * weights
    expected = np.linalg.solve(weighted @ matrix + 0.4 * np.eye(30), weighted @ targets)
    ones = columns.ravel().astype(np.uint32), np.arange(0, 151, 3)
    solution, sums = Ridge(*ones, weights.astype(np.float32), 30).solve(targets, 0.4)
    np.testing.assert_allclose(solution, expected, atol=0.02)
    np.testing.assert_allclose(sums, matrix @ solution, atol=1e-5)


def test_gensim_gives_our_vectors_from_the_fasttext_file(vectors, tmp_path):
    ours = Vectors(vectors, vectors.vectors, counts=range(1, len(vectors) + 1)).with_subwords()
    ours.save(path := tmp_path / "model.bin", format="fasttext")
    ours.save(packed := tmp_path / "model.bin.gz", format="fasttext")
    words = [*ours, *UNKNOWN]
    for other in (load_facebook_vectors(path), load_facebook_model(path).wv, Vectors.load(packed)):
        assert other.index_to_key == ours.index_to_key
        assert other.get_vecattr("man", "count") == 3
        np.testing.assert_allclose([other[word] for word in words], ours[words], atol=1e-5)


def test_plain_vectors_go_through_the_fasttext_file(vectors, tmp_path):
    vectors.phrases = [("a", "b")]
    with pytest.warns(UserWarning, match="no subwords"), pytest.warns(UserWarning, match="phrases"):
        vectors.save(path := tmp_path / "model.bin", format="fasttext")
    np.testing.assert_array_equal(load_facebook_vectors(path)["café"], vectors["café"])
    np.testing.assert_array_equal((back := Vectors.load(path)).vectors, vectors.vectors)
    with pytest.raises(KeyError):
        back["kings"]


@pytest.mark.parametrize("options", [{}, {"mmap": True, "limit": 20}])
@pytest.mark.parametrize("name", ["crime-and-punishment.bin", "lee_fasttext_new.bin"])
def test_fasttexts_own_files_load_as_in_gensim(name, options):
    ours, theirs = Vectors.load(datapath(name), **options), load_facebook_vectors(datapath(name))
    assert ours.index_to_key == theirs.index_to_key[: options.get("limit")]
    words = [word for word in [*ours, "хозяйкаа", *UNKNOWN] if word != "</s>"]
    np.testing.assert_allclose(ours[words], [theirs[word] for word in words], atol=1e-6)


def test_a_fasttext_file_is_hashed_in_its_own_encoding(tmp_path):
    whole = Path(datapath("lee_fasttext_new.bin")).read_bytes()
    (path := tmp_path / "model.bin").write_bytes(whole.replace(b"\0\0said\0", b"\0\0caf\xe9\0", 1))
    ours, theirs = Vectors.load(path, encoding="latin-1"), load_facebook_vectors(path, "latin-1")

    def ngrams(word):  # gensim would hash the word's UTF-8.
        buckets = ft_hash_bytes_of(word.encode("latin-1"), theirs.min_n, theirs.max_n)
        return theirs.vectors_ngrams[np.array(buckets) % theirs.bucket]

    own = theirs.vectors_vocab[theirs.key_to_index["café"]]
    expected = [np.vstack([own, ngrams("café")]).mean(0), ngrams("cafés").mean(0)]
    ours.save(tmp_path / "again.bin", format="fasttext")
    for vectors in (ours, Vectors.load(tmp_path / "again.bin", encoding="latin-1")):
        np.testing.assert_allclose(vectors[["café", "cafés"]], expected, atol=1e-6)
    with pytest.raises(InputError, match="name the encoding"):
        Vectors.load(path)


def ft_hash_bytes_of(word, shortest, longest):
    """fastText takes any bytes for UTF-8, so a character is a byte with those that continue it."""
    letters = re.findall(rb"(?s).[\x80-\xbf]*", b"<%s>" % word)
    sizes = range(shortest, longest + 1)
    return [
        ft_hash_bytes(b"".join(letters[i : i + n]))
        for n in sizes
        for i in range(len(letters) - n + 1)
    ]


@pytest.mark.parametrize("spelling", [b"caf\xc3", b"x\xe2\x80"])
def test_a_word_that_is_cut_in_mid_character_loads(forms, tmp_path, spelling):
    placeholder = "q" * len(spelling)
    Vectors([*forms.index_to_key[1:], placeholder], forms.vectors).with_subwords().save(
        path := tmp_path / "model.bin", format="fasttext"
    )
    path.write_bytes(path.read_bytes().replace(placeholder.encode() + b"\0", spelling + b"\0", 1))
    assert Vectors.load(path).index_to_key[-1] == spelling.decode(errors="backslashreplace")


def test_a_damaged_fasttext_file_is_named(tmp_path):
    whole, path = Path(datapath("crime-and-punishment.bin")).read_bytes(), tmp_path / "model.bin"
    cut = [whole[:size] for size in (4, 50, 200, len(whole) // 2, len(whole) - 1)]
    for content in [*cut, whole + b"\0", whole[:8] + b"\7" + whole[9:], gzip.compress(cut[-1])]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"model.bin.*fastText model that is cut short"):
            Vectors.load(path)
    path.write_bytes(whole[:4] + b"\15" + whole[5:])
    with pytest.raises(InputError, match="format 13"):
        Vectors.load(path)


def test_what_cannot_be_fitted_or_written(tmp_path):
    with pytest.raises(InputError, match="'b' is not finite"):
        Vectors("ab", [[1], [np.nan]]).with_subwords()
    with pytest.raises(InputError, match="'b' is too long"):
        Vectors("ab", [[1], [1e38]]).with_subwords()
    with pytest.raises(InputError, match="at least one word"):
        Vectors([], np.zeros((0, 3))).with_subwords()
    with pytest.raises(InputError, match="zero byte"):
        Vectors(["a\0"], [[1]]).save(tmp_path / "model.bin", format="fasttext")
    assert not list(tmp_path.iterdir())
