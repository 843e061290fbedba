import io
import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from tensorboard.plugins import base_plugin
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

from w2v_input import InputError, Vectors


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


def test_a_plot_keeps_groups_together_and_labels_apart():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4, 1, 30)) + rng.normal(0, 0.6, (4, 10, 30))
    vectors = Vectors([f"{group}-word{i}" for group in "abcd" for i in range(10)], np.vstack(table))
    chosen = ["a-word0", "b-word0", "c-word0"]
    [axes] = vectors.plot(chosen, topn=5).axes
    labels = [each for each in axes.texts if each.get_text()]
    places = {label.get_text(): np.array(label.xy) for label in labels}
    neighbours = {other for word in chosen for other, _ in vectors.most_similar(word, topn=5)}
    assert places.keys() == {*chosen, *neighbours}
    np.testing.assert_array_equal(axes.collections[0].get_offsets(), list(places.values()))
    for word, place in places.items():
        assert min(chosen, key=lambda each: np.linalg.norm(places[each] - place))[0] == word[0]
    boxes = [label.get_window_extent() for label in labels]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("topn", [0, 1, 9])
def test_a_word_is_drawn_as_text_and_not_as_a_formula(topn):
    figure = Vectors([r"$\nonsense{$", "b", "c"], np.eye(3)).plot(r"$\nonsense{$", topn)
    figure.savefig(picture := io.BytesIO(), format="png")
    assert len(figure.axes[0].texts) == min(3, 1 + topn)
    assert picture.getvalue().startswith(b"\x89PNG")


ODD_WORDS = {
    "a\tb": r"a\tb",
    "two\r\nlines": r"two\r\nlines",
    "\0\x1b[0m\x7f\x85": r"\x00\x1b[0m\x7f\x85",
    "\u2028\u202e\ud800\uffff": r"\u2028\u202e\ud800\uffff",
    "a\\b caf\xe9\xa0\u200c": "a\\b caf\xe9\xa0\u200c",
}


@pytest.mark.filterwarnings("error:Glyph")
def test_a_control_character_is_drawn_as_its_escape():
    figure = Vectors(ODD_WORDS, np.eye(5)).plot("a\tb")
    assert {label.get_text() for label in figure.axes[0].texts} - {""} == {*ODD_WORDS.values()}
    pictures = {format: io.BytesIO() for format in ("svg", "pdf", "png")}
    for format, picture in pictures.items():
        figure.savefig(picture, format=format)
    assert ElementTree.fromstring(pictures["svg"].getvalue()).tag.endswith("svg")


def test_a_control_character_stays_in_its_field_of_the_projectors_labels(tmp_path):
    Vectors(ODD_WORDS, np.eye(5)).save(tmp_path, format="projector")
    _, *lines = (tmp_path / "metadata.tsv").read_text("utf-8").splitlines()
    labels = ["a b", "two  lines", *list(ODD_WORDS.values())[2:]]
    assert lines == [f"{label}\t{rank}" for rank, label in enumerate(labels, 1)]
