"""Refuses work that cannot fit, before it begins."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from ._errors import InputError

BYTES_PER_WORD = 200  # A string, its entry in a dict and its count.
# By a line's controllers in /proc/self/cgroup, which version 2 leaves empty.
_GROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


@cache
def memory_size() -> int:
    """The machine's, or the container's or the job's if that is less."""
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
        raise InputError(
            f"{what} need {spell_bytes(needed)} of memory, and there is {spell_bytes(size)}; "
            + advice
        )


def check_disk(what: str, needed: int, folder: str, advice: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} need {spell_bytes(needed)} of disk, and {spell_bytes(free)} is free; {advice}"
        )


def spell_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
