"""Measures memory and disk, and refuses work that cannot fit before it begins."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from .errors import InputError, check_integer

BYTES_PER_WORD = 200  # A string, its entry in a dict and its count.
# Where a cgroup's limit is, by the controllers in /proc/self/cgroup. Version 2 leaves them empty.
_GROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([MGT])(i?)B?", re.IGNORECASE)
_POWERS = {"M": 2, "G": 3, "T": 4}

_chosen_sizes: list[int] = []  # The user's limits. They apply to the whole process.


@contextmanager
def memory_limited(memory: int | str | None) -> Iterator[None]:
    """Makes all planning and all memory checks assume this much memory, such as "2G"."""
    if memory is None:
        yield
        return
    _chosen_sizes.append(size := parse_size("memory", memory))
    try:
        check_memory("Python and its libraries", memory_held(), "leave it out")
        yield
    finally:
        _chosen_sizes.remove(size)


def parse_size(name: str, size: int | str) -> int:
    if not isinstance(size, str):
        return check_integer(name, size)
    if not (match := _SIZE.fullmatch(size.strip())):
        raise InputError(f"{name} must be a size such as 2G, 1500M or 2GiB, got {size!r:.60}")
    number, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    return int(float(number) * base ** _POWERS[prefix.upper()])


def memory_size() -> int:
    """Returns the memory limit: the least of the machine's, the cgroup's and the user's."""
    return min([_system_size(), *_chosen_sizes])


def memory_held() -> int:
    """Returns this process's memory use. Pages of files count only under a limit from the user."""
    # The system can take those pages back, but a user who watches the process counts them.
    use = psutil.Process().memory_info()
    return use.rss if _chosen_sizes else use.rss - getattr(use, "shared", 0)


@cache
def _system_size() -> int:
    """Returns the machine's memory, or the limit of a cgroup that this process is in."""
    sizes = [psutil.virtual_memory().total]
    with suppress(OSError):
        for limit in _group_limits(Path("/proc/self/cgroup").read_text()):
            with suppress(OSError, ValueError):  # "max" means none.
                sizes.append(int(limit.read_text()))
    return min(sizes)


def _group_limits(memberships: str) -> Iterator[Path]:
    for line in memberships.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in _GROUP_LIMITS:
            mount, name = _GROUP_LIMITS[controllers]
            own = Path(group.lstrip("/"))
            yield from (Path("/sys/fs/cgroup", mount, each, name) for each in (own, *own.parents))


def check_memory(what: str, needed: int, advice: str) -> None:
    if needed > (size := memory_size()):
        easiest = "raise --memory (memory), or " if size < _system_size() else ""
        raise InputError(
            f"{what} need at least {spell_bytes(needed)} of memory, and there is "
            f"{spell_bytes(size)}; {easiest}{advice}"
        )


def check_disk(what: str, needed: int, folder: str, advice: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"in {folder!r}, {what} need {spell_bytes(needed)} of disk, and {spell_bytes(free)} "
            f"is free; {advice}"
        )


def spell_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
