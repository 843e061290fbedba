"""A callback that scores the vectors during `fit`."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import keras
import tensorflow as tf

from .._corpus.options import ReadingOptions
from .._io.errors import InputError, check_integer
from .._io.files import PathLike
from .._io.paths import folder_name
from .._vectors.scoring import USUAL_RESTRICTION, Scorer, read_questions


class Evaluator(keras.callbacks.Callback):
    """A callback that scores the vectors on word-pair and analogy files after each epoch.

        model.fit(dataset, epochs=3, callbacks=[Evaluator(["pairs.tsv"], "logs/run1")])

    The scores also join the epoch's logs, under names such as "pairs_spearman" and
    "questions_accuracy". So the history has them, and so do the callbacks after this one.

    Args:
        files: One path or several. They are read at once, so a mistake costs no training.
        log_dir: Where to write the scores for TensorBoard. Without it, nothing is written.
        restrict_vocab, case_insensitive, encoding, errors, separator, header, columns: As for
            `Vectors.evaluate`.
    """

    def __init__(
        self,
        files: PathLike | Iterable[PathLike],
        log_dir: PathLike | None = None,
        *,
        restrict_vocab: int | None = USUAL_RESTRICTION,
        case_insensitive: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        separator: str | None = None,
        header: bool | None = None,
        columns: Sequence[str | int] | None = None,
    ) -> None:
        super().__init__()
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        if not paths:
            raise InputError("Evaluator needs at least one file")
        layout = ReadingOptions(
            encoding=encoding, errors=errors, separator=separator, header=header, columns=columns
        )
        questions = [read_questions(path, layout) for path in paths]
        names = [Path(os.fspath(path).removesuffix(".gz")).stem for path in paths]
        if (most := Counter(names).most_common(1)[0])[1] > 1:
            raise InputError(f"scores go by their files' names, and several are {most[0]!r}")
        if restrict_vocab is not None:
            check_integer("restrict_vocab", restrict_vocab)
        self._questions = dict(zip(names, questions, strict=True))
        self._rules = restrict_vocab, case_insensitive
        self._log_dir = None if log_dir is None else folder_name(log_dir)

    def on_train_begin(self, logs: dict | None = None) -> None:
        if not hasattr(type(self.model), "vectors"):
            raise InputError(f"Evaluator needs a Word2Vec, got a {type(self.model).__name__}")
        if self._log_dir is not None:
            try:
                self._writer = tf.summary.create_file_writer(self._log_dir)
            except tf.errors.OpError as error:
                raise InputError(f"cannot write to {self._log_dir!r}: {error.message}") from error

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        vectors, summary = self.model.vectors, tf.compat.v1.Summary()
        scorer = Scorer(vectors.index_to_key, vectors.vectors, *self._rules)
        for name, questions in self._questions.items():
            score = scorer.score(questions)
            if logs is not None:
                logs[f"{name}_{score.metric}"] = score.value
            summary.value.add(tag=f"{score.metric}/{name}", simple_value=score.value)
            summary.value.add(tag=f"coverage/{name}", simple_value=score.coverage)
        if self._log_dir is not None:
            # `tf.summary.scalar` would need TensorBoard on the training machine.
            with self._writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step=epoch)
            self._writer.flush()

    def on_train_end(self, logs: dict | None = None) -> None:
        if self._log_dir is not None:
            self._writer.close()
