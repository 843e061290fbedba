"""The towers' loss in `keras.ops`. It runs on any device, and the CPU kernel is tested against it.

Both functions return a sum over pairs. Axes: c is a column, r a row, k a panel, w one of its words,
n one of its negatives, and d a dimension.
"""

from typing import Any

from keras import ops

from .._kernel.dealing import ABSENT

Tensor = Any


def loss_of_pairs(
    words: Tensor,  # (V, D)
    contexts: Tensor,  # (context_size, D)
    targets: Tensor,  # (C,)
    cells: Tensor,  # (R, C)
    labels: Tensor,  # Broadcasts against the cells.
    negative_weight: float,
) -> Tensor:
    """The weighted cross-entropy of any pairs."""
    logits = ops.einsum("cd,rcd->rc", _rows(words, targets), _rows(contexts, cells))
    weights = labels + (1 - labels) * negative_weight
    return ops.sum(weights * (ops.softplus(logits) - labels * logits))


def loss_of_panels(
    words: Tensor,  # (V, D)
    contexts: Tensor,  # (V, D)
    ratio: Tensor,  # (V,) The noise ratio.
    targets: Tensor,  # These and the next two are those of a `SharedBlock` and its `Panels`.
    members: Tensor,
    positives: Tensor,
    reverse: Tensor,
    negatives: Tensor,
    negative_weight: Tensor,  # Of one pair, for each column that its panel serves.
) -> Tensor:
    """The same for shared negatives, where each table learns as the targets' against the other.

    A context is drawn as a negative only now and then, but then for many words at once. So the
    contexts take their gradient from the same rows with the tables swapped, which is far steadier.
    """
    members_words = _rows(targets, ops.maximum(members[..., 0], 0))
    is_served = ops.cast(ops.not_equal(members, ABSENT), "float32")
    weights = negative_weight * ops.sum(is_served, -1, keepdims=True)

    def half(moving: Tensor, frozen: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
        frozen = ops.stop_gradient(frozen)
        near = ops.einsum("cd,rcd->rc", _rows(moving, targets), _rows(frozen, positives))
        noise = ops.einsum("kwd,nkd->kwn", _rows(moving, members_words), _rows(frozen, negatives))
        return ops.sum(ops.softplus(-near)) + ops.sum(weights * ops.softplus(noise))

    noise_ratio = ops.transpose(_rows(ratio, negatives))[:, None]
    swapped_weights = weights * _rows(ratio, members_words)[..., None] / noise_ratio
    swapped = half(contexts, words, reverse, swapped_weights)
    # The second term is 0, and adds only its gradient.
    return half(words, contexts, positives, weights) + (swapped - ops.stop_gradient(swapped))


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    return ops.take(table, ids, axis=0)
