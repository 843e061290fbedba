import gzip
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tensorboard.plugins import base_plugin
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

from w2v_input import InputError, Vectors

FORMATS = ["binary", "text"]


def assert_same(first, second):
    assert first.index_to_key == second.index_to_key
    np.testing.assert_array_equal(np.asarray(first.vectors), second.vectors)


def by_gensim(path, format="text", **options):
    return KeyedVectors.load_word2vec_format(str(path), binary=format == "binary", **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectors"


@pytest.mark.parametrize("format", FORMATS)
def test_files_go_to_gensim_and_back(vectors, path, format):
    vectors.save(path, format=format)
    assert_same(vectors, peer := by_gensim(path, format))
    peer.save_word2vec_format(str(path), binary=format == "binary")
    assert_same(Vectors.load(path), vectors)
    assert_same(Vectors.load(path, limit=3, mmap=True), by_gensim(path, format, limit=3))


@pytest.mark.parametrize(
    ("name", "theirs", "both"),
    [
        ("crime-and-punishment.vec", {}, {}),
        ("EN.1-10.cbow1_wind5_hs0_neg10_size300_smpl1e-05.txt", {}, {}),
        ("IT.1-10.cbow1_wind5_hs0_neg10_size300_smpl1e-05.txt", {}, {}),
        ("euclidean_vectors.bin", {"format": "binary"}, {}),
        ("high_precision.kv.bin", {"format": "binary"}, {}),
        ("high_precision.kv.txt", {}, {}),
        ("lee_fasttext.vec", {}, {}),
        ("pang_lee_polarity_fasttext.vec", {}, {"encoding": "latin-1"}),
        ("poincare_vectors.bin", {"format": "binary"}, {}),
        ("test_glove.txt", {"no_header": True}, {}),
        ("toy-model.vec", {}, {}),
        ("w2v_keyedvectors_load_test.modeldata", {}, {"unicode_errors": "replace"}),
        ("w2v_keyedvectors_load_test.modeldata", {}, {"unicode_errors": "ignore"}),
        ("word2vec_pre_kv_c", {}, {}),
    ],
)
def test_gensims_samples_load_as_they_do_there(name, theirs, both):
    assert_same(Vectors.load(datapath(name), **both), by_gensim(datapath(name), **theirs, **both))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pretrained.vec", "cut short: its first line promises 3 words, and it has 1"),
        ("w2v_keyedvectors_load_test.modeldata", "line 2 .* --unicode-errors"),
        ("lee_fasttext.bin", "fastText model from before 2017"),
        ("ft_kv_3.6.0.model.gz", "a pickle"),
        ("word2vec_old_sep.syn1neg.npy", "a NumPy array"),
        ("wordsim353.tsv", "not a vector file"),
        ("lee.cor", "not a vector file"),
    ],
)
def test_other_files_are_named_for_what_they_are(name, cause):
    with pytest.raises(InputError, match=cause):
        Vectors.load(datapath(name))


@pytest.mark.filterwarnings("ignore:.*cannot hold spaces")
@pytest.mark.parametrize("format", FORMATS)
@given(data=st.data())
def test_any_words_and_numbers_come_back_in_both_readers(tmp_path_factory, format, data):
    def spelled(word):
        return word.translate(dict.fromkeys(map(ord, " \t\n\r\v\f"), "_"))

    letters = st.sampled_from(" \t\n\r\xa0\x85\u3000#1.") | st.characters(codec="utf-8")
    words = data.draw(st.lists(st.text(letters, min_size=1), min_size=1, unique_by=spelled))
    numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
    table = data.draw(arrays("f4", (len(words), data.draw(st.integers(1, 4))), elements=numbers))
    path = tmp_path_factory.mktemp("any") / "vectors"
    Vectors(words, table).save(path, format=format)
    for loaded in (Vectors.load(path), by_gensim(path, format)):
        assert_same(loaded, Vectors(map(spelled, words), table))


@pytest.mark.parametrize("odd", [" ", "", "new york", "a bcd", " a", "a ", "é ü ö"])
def test_gensims_binary_file_keeps_its_words_with_spaces(path, odd):
    for seed in range(20):
        words, peer = np.roll(["first", odd, "last"], seed).tolist(), KeyedVectors(12)
        peer.add_vectors(words, np.random.default_rng(seed).normal(size=(3, 12)))
        peer.save_word2vec_format(str(path), binary=True)
        assert_same(Vectors.load(path), peer)


def test_a_changed_spelling_is_told_and_stays_distinct(path):
    with pytest.warns(UserWarning, match="in 2 of its words"):
        Vectors(["a b", "a_b", "a\tb"], np.eye(3)).save(path)
    assert by_gensim(path, "binary").index_to_key == ["a_b__", "a_b", "a_b_"]


@pytest.mark.parametrize("name", ["v.txt", "v.vec.xz", "v.txt.bz2", "v.bin.gz"])
def test_a_file_is_what_its_name_promises(vectors, tmp_path, name):
    vectors.save(tmp_path / name)
    assert_same(vectors, by_gensim(tmp_path / name, "binary" if "bin" in name else "text"))
    assert_same(Vectors.load(tmp_path / name), vectors)


@pytest.mark.parametrize(
    "change",
    [
        gzip.compress,
        lambda text: text.replace(b"\n", b" \r\n"),
        lambda text: text.replace(b" ", b"\t"),
        lambda text: text.replace(b" ", b"  ") + b"\n\n",
        lambda text: text.decode().encode("utf-8-sig"),
        lambda text: text.decode().encode("utf-16"),
    ],
)
@pytest.mark.parametrize("has_header", [True, False])
def test_text_as_it_is_really_saved(vectors, path, change, has_header):
    vectors.save(path, format="text")
    text = path.read_bytes()
    path.write_bytes(change(text if has_header else text.partition(b"\n")[2]))
    assert_same(Vectors.load(path), vectors)


def test_a_packed_binary_file_loads_unless_it_has_company(vectors, path):
    vectors.save(path)
    packed = path.with_suffix(".zip")
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("one", gzip.compress(path.read_bytes()))
    assert_same(Vectors.load(packed, mmap=True), vectors)
    with zipfile.ZipFile(packed, "a") as archive:
        archive.write(path, "two")
    with pytest.raises(InputError, match="must hold one file"):
        Vectors.load(packed)


def test_a_keras_file_is_named_for_what_it_is(path):
    with zipfile.ZipFile(model := path.with_suffix(".keras"), "w") as archive:
        for member in ("config.json", "model.weights.h5"):
            archive.writestr(member, "{}")
    with pytest.raises(InputError, match="is a Keras model"):
        Vectors.load(model)


def test_lines_longer_than_the_head_are_still_text(path):
    for seed in range(20):
        wide = Vectors(["a", "b"], np.random.default_rng(seed).normal(0, 1e-5, (2, 1000)))
        wide.save(path, format="text", overwrite=True)
        assert_same(Vectors.load(path), wide)


def test_gloves_words_with_spaces_and_repeats(path):
    path.write_text("a 1 2\n. . . 3 4\na 5 6\n")
    with pytest.warns(UserWarning, match="repeats 1 words, such as 'a'"):
        assert_same(Vectors.load(path), Vectors(["a", ". . ."], [[1, 2], [3, 4]]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a 1 2\nb 3\n", "line 2 has 1 values after its word, instead of 2"),
        ("a 1 2\nb 3 4 5\n", "line 2 has 3 values"),
        ("a 1 2\nb 3 4 c 5 6\n", "line 2 has 5 values"),
        ("0.5\t1.5\n2.5\t3.5\n", "not a vector file"),
        ("a 1 2\nb 3 x\n", "line 2 has 'x' for a number"),
        ("a 1 2\nb nan 4\n", "line 2 has 'nan'"),
        ("1 2\na 1 2\nb 3 4\n", "promises 1 words, and it has 2"),
    ],
)
def test_damaged_text_names_its_line(path, text, cause):
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        Vectors.load(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", FORMATS)
def test_no_cut_goes_unnoticed(vectors, path, format):
    Vectors(vectors.index_to_key[3:6], vectors.vectors[:3, :2]).save(path, format=format)
    whole = path.read_bytes()
    for length in range(len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises((InputError, UserWarning), match=r"cut short|empty|not a vector file"):
            Vectors.load(path)


def test_a_pickle_is_never_opened(path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (path.with_name("sprung"),)

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="pickle"):
        Vectors.load(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_file_is_replaced_only_when_asked(vectors, path):
    path.write_text("precious")
    with pytest.raises(InputError, match="overwrite"):
        vectors.save(path)
    with pytest.raises(InputError, match="'b' is not finite"):
        Vectors("ab", [[1], [np.nan]]).save(path, overwrite=True)
    assert path.read_text() == "precious"
    vectors.save(path, overwrite=True)
    assert_same(Vectors.load(path), vectors)


@pytest.mark.parametrize(
    "name", ["v.npy", "v.parquet", "v.SafeTensors", "v.csv.gz", "v.zip", "v.txt.GZ"]
)
def test_the_name_of_another_format_is_refused(vectors, tmp_path, name):
    with pytest.raises(InputError, match="not saved as"):
        vectors.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_zstandard_is_written_and_read(vectors, tmp_path):
    vectors.save(path := tmp_path / "v.txt.zst")
    assert path.read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    np.testing.assert_array_equal(Vectors.load(path).vectors, vectors.vectors)


def test_a_word_may_have_a_space_and_a_whole_number(tmp_path):
    for header in ("2 2\n", ""):
        (path := tmp_path / "v.txt").write_text(f"{header}area 51 0.5 0.5\nb 1.0 2e-05\n")
        assert Vectors.load(path)["area 51"].tolist() == [0.5, 0.5]
    path.write_text("2 2\nwindows 3.1 0.5 0.5\nb 1.0 2.0\n")
    with pytest.raises(InputError, match="a word with a space and a number: line 2"):
        Vectors.load(path)


def test_mapped_vectors_pickle_at_their_own_size(vectors, tmp_path):
    vectors.save(path := tmp_path / "v.bin")
    pickled = pickle.dumps(Vectors.load(path, mmap=True))
    assert len(pickled) < 1.1 * len(pickle.dumps(Vectors.load(path)))
    np.testing.assert_array_equal(pickle.loads(pickled).vectors, vectors.vectors)


def test_tensorboard_serves_each_label_with_its_point(tmp_path):
    words = ["a\tb", "", " ", "two\nlines", '"café', "007", "7", "<b>x</b>", "=2+2"]
    vectors = Vectors(words, np.random.default_rng(0).normal(size=(len(words), 3)))
    vectors.save(tmp_path, format="projector")
    plugin = ProjectorPlugin(base_plugin.TBContext(logdir=str(tmp_path), data_provider=None))

    def get(route):
        return Client(plugin.get_plugin_apps()[route]).get("/?run=.&name=vectors").data

    assert get("/tensor") == vectors.vectors.tobytes()
    _, *rows = (line.split("\t") for line in get("/metadata").decode().split("\n") if line.strip())
    assert [int(rank) for _, rank in rows] == list(range(1, len(words) + 1))
    assert [label.strip("\u2060") for label, _ in rows] == [
        "a b",
        "",
        " ",
        "two lines",
        *words[4:],
    ]
    assert (rows[5][0], rows[6][0]) == ("007\u2060", "7")
    assert (rows[4][0], rows[8][0]) == ('\u2060"café', "\u2060=2+2")  # For a spreadsheet.


def test_a_failed_export_leaves_the_earlier_one(vectors, tmp_path, contents):
    (tmp_path / "events").write_text("a run's")
    vectors.save(tmp_path, format="projector")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="overwrite"):
        vectors.save(tmp_path, format="projector")
    with pytest.raises(InputError, match="not finite"):
        Vectors("a", [[np.inf]]).save(tmp_path, format="projector", overwrite=True)
    assert contents(tmp_path) == before


def test_a_control_character_stays_in_its_field_of_the_projectors_labels(tmp_path, odd_words):
    Vectors(odd_words, np.eye(5)).save(tmp_path, format="projector")
    _, *lines = (tmp_path / "metadata.tsv").read_text("utf-8").splitlines()
    labels = ["a b", "two  lines", *list(odd_words.values())[2:]]
    assert lines == [f"{label}\t{rank}" for rank, label in enumerate(labels, 1)]
