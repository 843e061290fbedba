"""Serves batches from a PyTorch `DataLoader`.

There are two loaders. The user's runs in the training process, so it knows the epoch, the snapshot
and the position. It hands its reads to the workers of a second one, which need to know none of it.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import optree
from numpy.typing import NDArray

from .._errors import InputError, check_choice, check_integer
from .source import Batch, ReadAll

try:
    import torch
    from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('loader() needs PyTorch: pip install ".[torch]"') from error

if TYPE_CHECKING:
    from .batches import Batches

_WORKER_OPTIONS = (
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "timeout",
    "generator",
)


def as_loader(
    batches: "Batches",
    num_workers: int,
    collate_fn: Callable[[Any], Any] | None,
    pin_memory: bool,
    worker_options: dict[str, Any],
) -> DataLoader:
    for name in worker_options:
        check_choice("an option for the workers", name, _WORKER_OPTIONS)
    source = batches._source
    in_workers: Callable[[Any], Any] = _unchanged
    at_the_end: Callable[[Any], Any] = _Finish(collate_fn)
    read_all: ReadAll = batches._read_in_threads
    if check_integer("num_workers", num_workers, minimum=0):
        if source.reads_whole_batches:
            in_workers, at_the_end = at_the_end, in_workers
        else:
            worker_options.setdefault("prefetch_factor", 1)  # Chunks are large.
        read_all = _Workers(source.read, in_workers, num_workers, worker_options)
    return DataLoader(
        _Passes(batches, read_all), batch_size=None, collate_fn=at_the_end, pin_memory=pin_memory
    )


class _Passes(IterableDataset):
    def __init__(self, batches: "Batches", read_all: ReadAll) -> None:
        self._batches, self._read_all = batches, read_all

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise InputError("each worker would serve every batch; give num_workers to loader()")
        return self._batches._serve(self._read_all)


class _Workers:
    def __init__(self, read: Callable, finish: Callable, count: int, options: dict) -> None:
        self._tasks = _Tasks()
        self._loader = DataLoader(
            _Reads(read, finish),
            batch_size=None,
            sampler=self._tasks,
            num_workers=count,
            collate_fn=_unchanged,
            **options,
        )

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        self._tasks.current = tasks
        return iter(self._loader)


class _Tasks:
    """A sampler whose items change from pass to pass, also under persistent workers."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _Reads(Dataset):
    def __init__(self, read: Callable, finish: Callable) -> None:
        self._read, self._finish = read, finish

    def __getitem__(self, task: Any) -> Any:
        return self._finish(self._read(task))


class _Finish:
    def __init__(self, collate_fn: Callable[[Any], Any] | None) -> None:
        self._collate = collate_fn or _unchanged

    def __call__(self, batch: Batch) -> Any:
        return self._collate(optree.tree_map(_as_tensor, batch))


def _as_tensor(array: NDArray) -> Any:
    return array.tolist() if array.dtype == np.object_ else torch.from_numpy(array)


def _unchanged(item: Any) -> Any:
    return item
