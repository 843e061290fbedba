"""`Timeline`: keeps a log that has been read, and cuts it into a past and the next orders."""

import hashlib
import io
import pickle
import random
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby, islice
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .events import History, Log

_TIMES_SAMPLED = 100_000
_LATE_SHARE = 0.1  # Of the events, which the usual cut leaves out.
_COUNTER_CORRELATION = 0.99  # Of an order's time with its number in its history.


class Timeline:
    """Histories in a temporary file, since a pipe cannot be read again, and sorting is slow.

    A `cut` is a moment of the log's clock. None stands for each user's own last order.
    """

    def __init__(self, seed: int) -> None:
        self._file: IO[bytes] = io.BytesIO()  # A run on text needs no file.
        self._seed = seed
        self.users = self.events = 0

    def close(self) -> None:
        self._file.close()

    def recording(self, log: Log) -> Log:
        """Returns the same log. Reading it fills this timeline."""

        def histories() -> Iterator[History]:
            self._file.seek(0)
            self.users = self.events = 0
            for each in log.histories():
                if each.items:
                    pickle.dump(each, self._file)
                    self.users += 1
                    self.events += len(each.items)
                yield each

        self._log, self._file = log, tempfile.TemporaryFile()  # noqa: SIM115
        return log._replace(histories=histories)

    def __iter__(self) -> Iterator[History]:
        position = 0  # Its own, since passes may overlap.
        for _ in range(self.users):
            self._file.seek(position)
            history, position = pickle.load(self._file), self._file.tell()
            yield history

    @cached_property
    def clock(self) -> NDArray[np.float64]:
        """An even sample of the times, sorted. It is empty if the users have no common clock."""
        if not self._log.may_have_clock:
            return np.empty(0)
        orders = (order for each in self for order in enumerate(groupby(each.times)))
        events = ((number, time) for number, (time, same) in orders for _ in same)
        sample = np.array([*islice(events, 0, None, 1 + self.events // _TIMES_SAMPLED)])
        times, spread = np.sort(sample[:, 1]), np.cov(sample.T, bias=True)
        # Times that only count each user's orders end wherever that user's history does.
        if spread[0, 1] > _COUNTER_CORRELATION * np.sqrt(spread.diagonal().prod()):
            late = _late_moment(times)
            if sum(each.times[-1] >= late for each in self) < self.users / 2:
                return np.empty(0)
        return times

    def describe(self) -> dict[str, str]:
        """Returns a checksum of the clock, if there is one. The tokens show only the order."""
        if not (self.events and len(self.clock)):
            return {}
        return {"times": f"sha256 {hashlib.sha256(self.clock.tobytes()).hexdigest()[:16]}"}

    @property
    def usual_cut(self) -> float | None:
        """The moment after which a tenth of the events lie, if the users have a common clock."""
        return _late_moment(self.clock) if len(self.clock) else None

    def ages(self, times: NDArray) -> NDArray[np.float64]:
        """Returns the share of the events after each time: an age that needs no unit of time."""
        return (len(self.clock) - self.clock.searchsorted(times, "right")) / max(1, len(self.clock))

    def before(self, cut: float | None) -> Log:
        """Returns what was known at the cut, as a log."""
        known = partial(map, lambda history: self._split(history, cut)[0], self)
        return Log(known, True, self._log.summary.carried_over(), may_have_clock=cut is not None)

    def tests(self, cut: float | None, every: int = 1) -> Iterator[tuple[History, History]]:
        """Yields the past and the next order of each user who has both, or of every n-th."""
        splits = (self._split(each, cut) for each in self)
        return islice((each for each in splits if each[0].items and each[1].items), 0, None, every)

    def _split(self, history: History, cut: float | None) -> tuple[History, History]:
        user, items, times, weights = history
        if cut is None and len({*(times or items)}) == 1:
            return history, History(user, ())
        if not times:  # Any item may stand for the last.
            i = random.Random(f"{self._seed} {user}").randrange(len(items))
            others, own = [*items[:i], *items[i + 1 :]], [*weights[:i], *weights[i + 1 :]]
            return History(user, others, weights=own), History(user, [items[i]])
        start = bisect_left(times, times[-1] if cut is None else cut)
        stop = bisect_right(times, times[start]) if start < len(times) else start
        return History(user, items[:start], times[:start]), History(user, items[start:stop])


def _late_moment(times: NDArray) -> float:
    return float(times[int((1 - _LATE_SHARE) * len(times))])
