"""`SampledLookups`: the source for examples whose vectors are looked up by id."""

from collections.abc import Iterator

from ..._reading.decoding import check_encoding
from ..._util.errors import check_integer
from ..._util.seeds import DEFAULT_SEED
from ..._util.storage.files import PathLike
from ..._util.storage.paths import local_path
from ..batches import Batches
from ..cache import FileInfo
from ..columns import dtype_of_mean
from ..source import BATCHES_AHEAD, Batch, ReadAll, Serving, Source, Spec
from .fetching import Fetcher
from .lists import ListIndex, index_lists
from .table import LookupTable


class SampledLookups(Batches):
    """Serves `(inputs, target)` vectors from a look-up table on disk, resampled each epoch.

        lookups = SampledLookups("candidates.txt", "vectors.npy", "ids.npy", k=5, batch_size=256)
        model.fit(lookups.dataset(), epochs=10)

    Args:
        candidates: A file of lines like `7 | 12, 905, 33`: a target and its candidates.
        table: The look-up table: a `.npy` file with one vector per row, or a `write_table` folder.
        ids: A `.npy` file with each row's id. Without one, the ids are the row numbers.
        k: How many candidates to draw for an example. They repeat only if it has fewer.
        batch_size: The number of examples in one rank's batch.
        mean: Average the k inputs, which gives the shape (batch, D) instead of (batch, k, D).
        shuffle: If false, examples come in the file's order. Their draws are still fresh.
        seed: The random seed. With the data, the epoch and the step, it determines a batch.
        rank: Which of the `world_size` shares to serve. Both default to those of
            `torch.distributed`, if that is set up.
        world_size: The number of processes that train together.
        encoding: The encoding of `candidates`, if it has no byte-order mark.
        cache_dir: Where to keep the lists' index. By default `~/.cache/w2v_input`.
        threads: Reading threads, by default one per core. They do not change the batches.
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
        check_encoding("encoding", encoding)
        candidates = str(local_path(candidates, "candidates"))
        vectors = LookupTable(table, ids)
        lists = index_lists(FileInfo.at(candidates), vectors, encoding, cache_dir)
        super().__init__(_LookupSource(lists, vectors, k, bool(mean), serving), threads)


class _LookupSource(Source):
    def __init__(
        self, lists: ListIndex, table: LookupTable, k: int, mean: bool, serving: Serving
    ) -> None:
        self._share = serving.round_robin_share(lists.examples, "examples")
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
