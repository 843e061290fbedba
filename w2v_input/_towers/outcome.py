"""Tells whether a `fit` of towers has learnt anything, whatever its layers and its optimizer."""

import math

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.errors import DivergedError, warn

_MEMORIES = [[0.8], [1.0]]  # What a step counts for one step later: lately, and in the whole run.
_LEAST_SPREAD = 0.25  # Trained towers have had 0.5 to 1.5, and those that gave noise under 0.16.
_ROWS_JUDGED = 20_000


class Outcome:
    """Follows the loss of the latest steps, and judges that and the vectors at the end."""

    def __init__(self) -> None:
        self._sums = tf.Variable(tf.zeros((2, 3)), trainable=False)

    def reset(self) -> None:
        self._sums.assign(tf.zeros((2, 3)))

    def add(self, mean_loss: tf.Tensor, weight_of_positives: tf.Tensor, weight: tf.Tensor) -> None:
        latest = tf.stack([mean_loss * weight, weight_of_positives, weight])
        self._sums.assign(self._sums * _MEMORIES + latest)

    def check(self, words: NDArray, contexts: NDArray, steps: int) -> None:
        (loss, positives, weight), (_, all_positives, all_weight) = self._sums.numpy().tolist()
        if not (np.isfinite(words).all() and np.isfinite(contexts).all()):
            raise DivergedError(
                "the towers give vectors that are not finite; look for NaN among their features, "
                "or start again with a lower learning rate"
            )
        if not 0 < all_positives < all_weight:
            return
        chance = all_positives / all_weight
        constant = -positives * math.log(chance) - (weight - positives) * math.log(1 - chance)
        if loss > constant:
            symptom = f"one logit for all pairs would beat their loss of {loss / weight:.3g}"
        elif words.shape[1] > 1 and _spread(words, contexts) < _LEAST_SPREAD:
            symptom = "they rank the contexts nearly alike for all words"
        else:
            return
        warn(
            f"the towers are hardly trained after {steps:,} steps: {symptom}. The default "
            "optimizer needs about 100 steps, and those of Keras thousands, so raise epochs or "
            "lower rows_per_step; or a regularizer, a norm or small features keep the vectors short"
        )


def _spread(words: NDArray, contexts: NDArray) -> float:
    """Returns the logits' deviation, less what popularity explains: means, and one direction."""
    covariances = (np.cov(each[:_ROWS_JUDGED].T, bias=True) for each in (words, contexts))
    variances = np.sort(np.abs(np.linalg.eigvals(np.matmul(*covariances))))
    return math.sqrt(variances[:-1].sum())
