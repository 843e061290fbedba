"""Keras's ways to a model's weights and files, for tables that may be lent out or on disk."""

import os
from functools import partial
from typing import Any

import keras
from numpy.typing import NDArray

from .._util.storage.files import PathLike
from . import disk_archive
from .archive import safe_path
from .disk_archive import MODEL_SUFFIX, WEIGHTS_SUFFIX, is_one_local_file
from .tables import Tables


class ModelWithTables(keras.Model):
    _tables: Tables

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras, but a local file is replaced in one step, once the new one is complete."""
        if self._streams(filepath, kwargs, MODEL_SUFFIX):
            as_folder = partial(keras.saving.save_model, self, zipped=False)
            return disk_archive.save(self._tables, filepath, overwrite, as_folder)
        with safe_path(filepath, overwrite or not os.path.exists(filepath)) as path:
            return super().save(path, overwrite, **kwargs)

    def save_weights(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        if self._streams(filepath, kwargs, WEIGHTS_SUFFIX):
            return disk_archive.save(self._tables, filepath, overwrite, super().save_weights)
        with safe_path(filepath, overwrite and not kwargs.get("max_shard_size")) as path:
            return super().save_weights(path, overwrite, **kwargs)

    def load_weights(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        if self._streams(filepath, kwargs, MODEL_SUFFIX, WEIGHTS_SUFFIX):
            return disk_archive.load_weights(self._tables, filepath)
        self._tables.check_keras_sees_all()  # With skip_mismatch, Keras would swallow the error.
        return super().load_weights(filepath, *args, **kwargs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        self._tables.check_keras_sees_all()
        return super().export(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        """How `tf.train.Checkpoint` and `tf.saved_model.save` find the variables."""
        self._tables.check_keras_sees_all()
        return super()._trackable_children(*args, **kwargs)

    def _streams(self, path: PathLike, options: dict[str, Any], *suffixes: str) -> bool:
        is_on_disk = self._tables.folder is not None
        return is_on_disk and is_one_local_file(path, *suffixes) and not any(options.values())

    def get_weights(self) -> list[NDArray]:
        return self._tables.copies()

    def set_weights(self, weights: Any) -> None:
        self._tables.write(weights)

    # Keras reaches the variables through these two.

    @property
    def weights(self) -> list[keras.Variable]:
        self._tables.settle()
        return super().weights

    @property
    def variables(self) -> list[keras.Variable]:
        self._tables.settle()
        return super().variables
