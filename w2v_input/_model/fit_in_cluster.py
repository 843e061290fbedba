"""Prepares a `fit` on several workers: gives each its share of the data, and keeps them in step."""

from typing import Any

import keras

from .._data.dataset import PairDataset
from .._io.defaults import __version__
from .._io.errors import InputError
from .._trainer.cluster import Cluster
from .._trainer.shares import WorkerGroup, divide_words
from .checkpoint import Checkpoint

_BEGIN_HOOKS = ("on_batch_begin", "on_train_batch_begin")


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

    A callback that stops one worker must stop all, or the others would wait for it for ever.
    """

    def stop_together(*args: Any, **kwargs: Any) -> None:
        model.stop_training = model._workers.barrier(bool(model.stop_training))

    on = keras.callbacks.LambdaCallback
    callbacks = [on(on_epoch_end=stop_together), *filter(None, [checkpoint])]
    callbacks.append(on(on_train_batch_end=stop_together))
    if any(model._cluster.gather(any(map(_acts_before_a_step, given)))):
        callbacks.append(on(on_train_batch_begin=stop_together))
    return callbacks


def _acts_before_a_step(callback: keras.callbacks.Callback) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BEGIN_HOOKS
    )
