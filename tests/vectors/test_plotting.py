import io
import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

from w2v_input import Vectors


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


@pytest.mark.filterwarnings("error:Glyph")
def test_a_control_character_is_drawn_as_its_escape(odd_words):
    figure = Vectors(odd_words, np.eye(5)).plot("a\tb")
    assert {label.get_text() for label in figure.axes[0].texts} - {""} == {*odd_words.values()}
    pictures = {format: io.BytesIO() for format in ("svg", "pdf", "png")}
    for format, picture in pictures.items():
        figure.savefig(picture, format=format)
    assert ElementTree.fromstring(pictures["svg"].getvalue()).tag.endswith("svg")
