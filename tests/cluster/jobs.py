"""The same trainings for one process, for several devices and for each worker of a cluster.

As a script, it takes a strategy's name and a staged folder, and saves what came out.
"""

import pickle
import sys

import keras
import numpy as np
import tensorflow as tf

from w2v_input import Checkpoint, InputError, Word2Vec, from_matrices, from_shards

POSITIVE, NEGATIVE = np.random.default_rng(0).zipf(1.5, (2, 10, 50)) % 31
LOOKS = {"out1": [("end", 2), ("begin", 3), ("begin", 6)], "out2": [("end", 2), ("end", 7)]}
LOOKS["all"] = [*LOOKS["out1"], *LOOKS["out2"]]


def outcome(model, history):
    return [*model.get_weights(), np.array(history.history["loss"])]


def text(scope, staged, table_dir=None, cache=False, rows_per_step=7, **options):
    with scope():
        model = Word2Vec.for_shards(staged, 20, table_dir=table_dir)
        model.compile(**options)
    dataset = from_shards(staged, rows_per_step=rows_per_step, cache=cache)
    model.fit(dataset, verbose=0)
    return outcome(model, model.fit(dataset, epochs=2, verbose=0))


def from_other_weights(scope, staged, folder):
    """Worker 1 starts elsewhere, and must take the chief's weights."""
    with scope():
        model = Word2Vec.for_shards(staged, 20)
    if folder.endswith("out1"):
        model.set_weights([-table for table in model.get_weights()[:2]])
    model.compile()
    return outcome(model, model.fit(from_shards(staged, rows_per_step=24), verbose=0))


def any_pairs(scope, rows_per_step=6, **options):
    """All within the scope, as many write it."""
    with scope():
        model = Word2Vec(50, 9, context_size=31)
        model.compile(**options)
        data = from_matrices(POSITIVE, NEGATIVE, rows_per_step=rows_per_step, context_size=31)
        held_out = from_matrices(NEGATIVE, POSITIVE, rows_per_step=20, context_size=31)
        history = model.fit(data, epochs=2, verbose=0, validation_data=held_out)
        logits = model.predict((np.arange(5), np.arange(5)), verbose=0)
        return [*outcome(model, history), np.array(history.history["val_loss"]), logits]


def stopped_and_resumed(scope, staged, folder, **options):
    """In a cluster, only the worker with "out1" is told to stop."""
    for last in (None if "out0" in folder or "out2" in folder else 4, None):
        with scope():
            model = Word2Vec.for_shards(staged, 20)
        model.compile(**options)
        stop = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs, m=model, last=last: setattr(
                m, "stop_training", batch == last
            )
        )
        dataset, saver = from_shards(staged, rows_per_step=6), Checkpoint(folder, every=0)
        history = model.fit(dataset, epochs=2, verbose=0, callbacks=[stop, saver])
    return outcome(model, history)


def watched(scope, staged, folder):
    """In a cluster, each worker looks at the weights at other times, and some at none."""
    with scope():
        model = Word2Vec.for_shards(staged, 20)
    model.compile()
    seen = {}

    def look(when):
        def hook(batch, logs):
            if (when, batch) in LOOKS.get(folder[-4:], LOOKS["all"]):
                seen[when, batch] = model.get_weights()[:2]

        return hook

    hooks = {"on_train_batch_begin": look("begin"), "on_train_batch_end": look("end")}
    callbacks = [] if folder.endswith("out0") else [keras.callbacks.LambdaCallback(**hooks)]
    model.fit(from_shards(staged, rows_per_step=6), verbose=0, callbacks=callbacks)
    return seen


def run_all(scope, staged, folder):
    return {
        "kernel": text(scope, staged),
        "kernel, cached, on disk": text(scope, staged, table_dir=folder, cache=True),
        "kernel, rows of text": text(scope, staged, rows_per_step=None),
        "kernel, from other weights": from_other_weights(scope, staged, str(folder)),
        "kernel, any pairs": any_pairs(scope),
        "kernel, single rows": any_pairs(scope, rows_per_step=None),
        "kernel, resumed": stopped_and_resumed(scope, staged, f"{folder}/kernel"),
        "ops": text(scope, staged, step="tensorflow", jit_compile=True),
        "ops, any pairs": any_pairs(scope, step="tensorflow"),
        "ops, resumed": stopped_and_resumed(scope, staged, f"{folder}/ops", step="tensorflow"),
    }


def refusals(scope, staged, rank):
    with scope():
        model = Word2Vec.for_shards(staged, 20)
    model.compile()
    for data in (from_shards(staged, seed=rank), from_shards(staged).take(99 if rank else 9)):
        try:
            model.fit(data, verbose=0)
        except InputError as error:
            yield str(error)


if __name__ == "__main__":
    kind, staged, folder = sys.argv[1:]
    if kind == "devices":
        [cpu] = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 3
        )
        scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"]).scope
    else:
        scope = tf.distribute.MultiWorkerMirroredStrategy().scope
    results = run_all(scope, staged, folder)
    if kind == "workers":
        results["seen"] = watched(scope, staged, folder)
        results["refusals"] = list(refusals(scope, staged, int(folder[-1])))
    with open(f"{folder}/results", "wb") as file:
        pickle.dump(results, file)
