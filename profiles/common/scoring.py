"""Scores vectors with gensim's evaluation code, which knows nothing of ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from .processes import VECTORS

_PAIRS = [Path(datapath("wordsim353.tsv")), Path(datapath("simlex999.txt"))]
_ANALOGIES = Path(datapath("questions-words.txt"))
_ANALOGY_VOCABULARY = 30_000


@dataclass(frozen=True)
class Scores:
    similarity: float  # The mean over the word-pair sets.
    analogy: float  # In English, on the Google questions.
    by_set: dict[str, float]

    def cells(self) -> list[str]:
        return [f"{self.similarity:.3f}", f"{self.analogy:.3f}"]

    def least_lead(self, other: "Scores") -> float:
        """Returns the smaller of the leads in similarity and in analogy. A deficit is negative."""
        return min(self.similarity - other.similarity, self.analogy - other.analogy)


def load_vectors(folder: Path) -> KeyedVectors:
    return KeyedVectors.load_word2vec_format(str(folder / VECTORS), binary=True)


def score(vectors: KeyedVectors, pairs: Sequence[Path], others: Sequence[Path] = ()) -> Scores:
    """`pairs` join gensim's two sets in the mean similarity. `others` only stand for themselves."""
    return score_on_sets(vectors, [*_PAIRS, *pairs], _ANALOGIES, others)


def score_on_sets(
    vectors: KeyedVectors, pairs: Sequence[Path], analogies: Path, others: Sequence[Path] = ()
) -> Scores:
    by_set = {path.stem: _score_on(vectors, path) for path in (*pairs, *others)}
    return Scores(fmean(by_set[path.stem] for path in pairs), _score_on(vectors, analogies), by_set)


def _score_on(vectors: KeyedVectors, path: Path) -> float:
    """Accuracy on analogies, whose files begin with ": section", or Spearman's correlation."""
    if path.read_bytes().startswith(b": "):
        return vectors.evaluate_word_analogies(str(path), _ANALOGY_VOCABULARY)[0]
    return vectors.evaluate_word_pairs(str(path))[1][0]
