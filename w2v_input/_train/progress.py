"""Shows and logs the progress of `fit`."""

import logging
from contextlib import ExitStack

import keras

from .._io.progress import logger, progress_bar
from .._model.checkpoint import Checkpoint


class EpochProgress(keras.callbacks.Callback):
    """Shows a bar during each epoch and logs its loss. `close` ends the bar after an error."""

    def __init__(self, checkpoint: Checkpoint | None, show: bool | None) -> None:
        super().__init__()
        self._checkpoint, self._show, self._open_bar = checkpoint, show, ExitStack()

    def on_train_begin(self, logs: dict | None = None) -> None:
        if self._checkpoint and (done := self._checkpoint.steps_done):
            total = self.params["steps"] * self.params["epochs"]
            logger.info("resuming after step %s of %s", f"{done:,}", f"{total:,}")

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._label = f"epoch {epoch + 1}/{self.params['epochs']}"
        bar = progress_bar(self._label, self.params["steps"], " steps", self._show)
        self._bar = self._open_bar.enter_context(bar)

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        # Where nobody sees the log, the bar stays to show the loss.
        self._bar.leave = not logger.isEnabledFor(logging.INFO)
        self._bar.set_postfix_str(f"loss {logs['loss']:.4f}", refresh=False)
        self.close()
        logger.info("%s: loss %.4f", self._label, logs["loss"])

    def close(self) -> None:
        self._open_bar.close()
