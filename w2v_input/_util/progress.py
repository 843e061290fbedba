"""How the library tells of its work: progress bars, and the logger "w2v_input"."""

import logging
import sys
import threading

from tqdm import tqdm

logger = logging.getLogger("w2v_input")


class _Bar(tqdm):
    monitor_interval = 0  # That thread would outlive the bar.


# tqdm's own lock is one of `multiprocessing`, and making it fixes the process's start method.
_Bar.set_lock(threading.RLock())


def progress_bar(label: str, total: int | None, unit: str, show: bool | None) -> tqdm:
    """Returns a bar on standard error, which is erased when done. None decides by the stream."""
    if show is None:
        show = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return _Bar(desc=label, total=total, unit=unit, unit_scale=True, leave=False, disable=not show)
