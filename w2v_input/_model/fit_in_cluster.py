"""Prepares a `fit` on several workers: gives each its share of the data, and keeps them in step."""

from typing import Any

import keras

from .._cluster.cluster import Cluster
from .._cluster.shares import WorkerGroup, divide_words
from .._pipeline.dataset import PairDataset
from .._util.errors import InputError
from .._util.version import __version__
from .checkpoint import Checkpoint

_BEGIN_HOOKS = ("on_batch_begin", "on_train_batch_begin")
_STEPS_BETWEEN_MEETINGS = 8  # For an unwatched model. A meeting takes a tenth of a usual step.


def take_own_share(
    cluster: Cluster, data: Any, shared_negatives: bool, settings: dict[str, Any]
) -> tuple[PairDataset, WorkerGroup]:
    """Narrows the data to this worker's columns, and checks that all run the same job."""
    place = cluster.place
    with cluster.together():
        if not isinstance(data, PairDataset) or data.serving.as_pairs:
            raise InputError(
                "workers divide the data by columns, so give fit a dataset just as from_shards "
                "or from_matrices returned it, without as_pairs"
            )
        shares = divide_words(data.targets, place.size)
        own = data.for_columns(shares.columns_of(place.rank), shared_negatives)
    cluster.check_agreement({"w2v_input's version": __version__} | data.settings() | settings)
    return own, WorkerGroup(place, shares)


def meeting_callbacks(
    model: Any, given: list[Any], checkpoint: Checkpoint | None
) -> list[keras.callbacks.Callback]:
    """Returns the checkpoint, amid callbacks at which the workers meet after the `given` ones.

    Only at a meeting can a worker get the others' rows, or stop them. If it stopped alone, they
    would wait for it for ever.
    """
    workers, saving = model._workers, [checkpoint] if checkpoint else []
    if all(model._cluster.gather(model._is_unwatched)):
        workers.steps_between_meetings = _STEPS_BETWEEN_MEETINGS

    def meet(*args: Any, **kwargs: Any) -> None:
        model.stop_training = workers.barrier(bool(model.stop_training))

    def meet_if_due(batch: int, logs: dict | None = None) -> None:
        if (batch + 1) % workers.steps_between_meetings == 0:
            meet()

    on = keras.callbacks.LambdaCallback
    callbacks = [on(on_epoch_end=meet), *saving, on(on_train_batch_end=meet_if_due)]
    if any(model._cluster.gather(any(map(_acts_before_a_step, given + saving)))):
        callbacks.append(on(on_train_batch_begin=meet))
    return callbacks


def _acts_before_a_step(callback: keras.callbacks.Callback) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BEGIN_HOOKS
    )
