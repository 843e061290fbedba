"""Refuses work that cannot fit, before it begins."""

import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from ._errors import InputError

BYTES_PER_WORD = 200  # A string, its entry in a dict and its count.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_size() -> int:
    """The machine's, or the container's if that is less."""
    sizes = [psutil.virtual_memory().total]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # "max" means none.
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)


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
