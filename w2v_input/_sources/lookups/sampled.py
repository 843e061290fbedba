"""`SampledLookups`."""

import os
from collections.abc import Iterator

from ..._reading.decoding import check_encoding
from ..._util.errors import InputError, check_integer
from ..._util.seeds import DEFAULT_SEED
from ..._util.storage.files import PathLike
from ..batches import Batches
from ..cache import File
from ..gathering import dtype_of_mean
from ..shares import Serving
from ..source import BATCHES_AHEAD, Batch, ReadAll, Source, Spec
from .fetching import Fetcher
from .lists import Lists, indexed
from .table import Table


class SampledLookups(Batches):
    """Batches of `(inputs, target)`: vectors from a table on disk, drawn afresh each epoch.

        lookups = SampledLookups("candidates.txt", "vectors.npy", "ids.npy", k=5, batch_size=256)
        model.fit(lookups.dataset(), epochs=10)

    Args:
        candidates: A file of lines like `7 | 12, 905, 33`: a target and its candidates.
        table: A `.npy` file with a vector a row, or a folder from `write_table`.
        ids: A `.npy` file with each row's id. Without one, a file's ids are its rows.
        k: The candidates to draw for an example. They repeat only if it has fewer.
        batch_size: The examples in one rank's batch.
        mean: Make the inputs (batch, D) by averaging, in place of (batch, k, D).
        shuffle: If false, examples come in the file's order. Their draws are still fresh.
        seed: With the data, the epoch and the step, it decides a batch.
        rank: Which of the `world_size` shares to serve. Both default to those of
            `torch.distributed`, if that is set up.
        world_size: The processes that train together.
        encoding: Of `candidates`, if it has no byte-order mark.
        cache_dir: Where to keep the lists' index. By default `~/.cache/w2v_input`.
        threads: By default, one for each core. They do not change the batches.
    """

    def __init__(
        self,
        candidates: PathLike,
        table: PathLike,
        ids: PathLike | None = None,
        *,
        k: int,
        batch_size: int,
        mean: bool = False,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        encoding: str = "utf-8",
        cache_dir: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        serving = Serving.checked(batch_size, shuffle, seed, rank, world_size)
        k = check_integer("k", k)
        check_encoding(encoding)
        if not isinstance(candidates, str | os.PathLike):
            raise InputError(f"candidates must be a path, got a {type(candidates).__name__}")
        vectors = Table(table, ids)
        lists = indexed(File.at(candidates), vectors, encoding, cache_dir)
        super().__init__(_Examples(lists, vectors, k, bool(mean), serving), threads)


class _Examples(Source):
    def __init__(self, lists: Lists, table: Table, k: int, mean: bool, serving: Serving) -> None:
        self._share = serving.dealt(lists.examples, "examples")
        self.serving, self.steps = serving, self._share.steps
        self.read = Fetcher(lists, table.vectors_file, k, mean, serving)
        target = Spec((None, table.width), table.dtype.name)
        averaged = target._replace(dtype=dtype_of_mean(table.dtype).name)
        self.spec = averaged if mean else Spec((None, k, table.width), target.dtype), target
        data = f"{lists.examples:,} lists over {table.rows:,} vectors, sha256 {lists.sha256}"
        self.options, self.snapshot = {"k": k}, {"data": data}

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        seeds = [self.serving.seed_for(epoch, purpose) for purpose in ("order", "draws")]
        tasks = ((self._share.batch(step), *seeds) for step in range(first_step, self.steps))
        return read_all(tasks, BATCHES_AHEAD)
