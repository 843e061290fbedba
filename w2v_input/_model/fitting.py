"""The checks and preparations of `Word2Vec.fit`, before it calls Keras's."""

from typing import Any

import keras
import tensorflow as tf

from .._cluster.cluster import Cluster
from .._cluster.shares import divide_words
from .._cluster.worker_group import WorkerGroup
from .._pipeline.dataset import PairDataset
from .._util.errors import InputError
from .._util.version import __version__
from .checkpoint import Checkpoint

_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_RIVAL_CALLBACKS = (Checkpoint, keras.callbacks.BackupAndRestore)


def split_callbacks(callbacks: Any) -> tuple[list[keras.callbacks.Callback], Checkpoint | None]:
    given = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
    for callback in given:
        if isinstance(callback, _RATE_CALLBACKS):
            raise InputError(
                f"{type(callback).__name__} needs an optimizer, and Word2Vec has none: "
                "fit lowers the rate by itself, from compile(learning_rate=...)"
            )
    checkpoint = next((each for each in given if isinstance(each, Checkpoint)), None)
    others = [each for each in given if each is not checkpoint]
    if checkpoint is not None and any(isinstance(each, _RIVAL_CALLBACKS) for each in others):
        raise InputError(
            "a Checkpoint cannot share a fit with another one, or with BackupAndRestore"
        )
    return others, checkpoint


def check_resumable(data: object, steps_per_execution: int, options: dict[str, Any]) -> None:
    if not isinstance(data, PairDataset):
        raise InputError(
            "Checkpoint must find its place in the data again, so give fit a dataset just as "
            "from_shards, from_matrices or build_pos_neg_dataset returned it"
        )
    for name in ("steps_per_epoch", "initial_epoch"):
        if options.get(name):
            raise InputError(
                f"Checkpoint keeps track of the steps, so leave out {name}={options[name]}"
            )
    if steps_per_execution != 1:
        raise InputError(f"Checkpoint needs steps_per_execution=1, got {steps_per_execution}")


def own_share(
    data: object, cluster: Cluster, settings: dict[str, Any]
) -> tuple[tf.data.Dataset, WorkerGroup]:
    """Returns this worker's columns of the data, after checking that all run the same job."""
    with cluster.together():
        if not isinstance(data, PairDataset) or data.serving.as_pairs:
            raise InputError(
                "workers divide the data by columns, so give fit a dataset just as from_shards "
                "or from_matrices returned it, without as_pairs"
            )
        shares = divide_words(data.targets, cluster.place.size)
        own = data.share(shares.columns_of(cluster.place.rank))
    cluster.check_agreement({"w2v_input's version": __version__} | data.settings() | settings)
    return own, WorkerGroup(cluster.place, shares)


class StopTogether(keras.callbacks.Callback):
    """A callback that stops one worker stops all, or the others would wait for it for ever."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.model.stop_training = self._cluster.any(bool(self.model.stop_training))

    on_epoch_end = on_train_batch_end
