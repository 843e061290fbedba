"""Times `fit` on a staged corpus after the transformations of tf.data, and compares the vectors."""

import time
from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf

from w2v_input import Word2Vec, from_shards, stage

from ..common.options import Corpus, Rounds
from ..common.processes import scratch_folder
from ..common.rates import medians_in_turns
from ..common.report import Report, Table

SLOWDOWN = 1.15
PLAIN, SERVED = "as `from_shards` returns it", "the tf.data service, in this process"
service = tf.data.experimental.service


def run(corpus: Corpus, rounds: Rounds = 3) -> Report:
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
    distribute = service.distribute(service.ShardingPolicy.OFF, dispatcher.target, compression=None)
    changes: dict[str, Callable[[tf.data.Dataset], tf.data.Dataset]] = {
        PLAIN: lambda blocks: blocks,
        "`prefetch(2)`": lambda blocks: blocks.prefetch(2),
        "`cache()`": lambda blocks: blocks.cache(),
        "`repeat().take(n)`": lambda blocks: blocks.repeat().take(len(blocks)),
        "a `map` that changes nothing": lambda blocks: blocks.map(lambda *parts: parts),
        SERVED: lambda blocks: blocks.apply(distribute),
    }
    tables: dict[str, bytes] = {}

    def seconds(name: str, rows_per_step: int | None) -> float:
        dataset = from_shards(staged, rows_per_step=rows_per_step)
        steps = len(dataset) if name == SERVED else None
        dataset = changes[name](dataset) if name in changes else dataset
        model = Word2Vec.for_shards(staged)
        model.compile()
        stamps = [time.perf_counter()]
        clock = keras.callbacks.LambdaCallback(
            on_train_end=lambda _: stamps.append(time.perf_counter())
        )
        model.fit(dataset, steps_per_epoch=steps, verbose=0, callbacks=[clock])
        tables[name] = model.get_weights()[0].tobytes()
        return stamps[1] - stamps[0]

    timers = {name: partial(seconds, name, 6) for name in changes}
    timers["single rows, the default"] = partial(seconds, "single rows, the default", None)
    with scratch_folder() as folder:
        staged = stage(corpus, folder)
        times = medians_in_turns(timers, rounds)
    del worker

    table = Table("Dataset", "Seconds", "Against the first", "The same vectors")
    for name, each in times.items():
        is_same = tables[name] == tables[PLAIN]
        table.add(name, f"{each:.1f}", f"{each / times[PLAIN]:.2f}", "yes" if is_same else "no")
    is_close = max(times[name] for name in changes) <= SLOWDOWN * times[PLAIN]
    targets = {
        "the same vectors, byte for byte": len(set(tables.values())) == 1,
        f"blocks within {SLOWDOWN} times the time": is_close,
    }
    return Report({"times": table}, targets)
