"""Replaces the result in a folder, without harming anything else.

A result is written into a hidden work folder. Once it is complete and synced, a plan for moving it
into place is put beside it. Before that moment an interruption leaves the old result. After it,
whoever opens the folder next carries the plan out.
"""

import json
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from ..errors import InputError
from .locks import try_lock
from .names import WORK_PREFIX
from .paths import (
    entries,
    exists,
    is_folder,
    join,
    make_folders,
    missing_folders,
    opened,
    remove,
    rename,
    sync,
    sync_tree,
)

_DRAFT, _PLAN = ".draft", ".plan"


@contextmanager
def writing_into(
    folder: str,
    *,
    is_ours: Callable[[str], bool],
    marker: str,
    overwrite: bool,
    is_spared: Callable[[str], bool] = lambda name: False,
    discard: Collection[str] = (),
) -> Iterator[str]:
    """Yields a work folder, whose visible entries replace the earlier result on success.

    Args:
        is_ours: Tells by its path whether an entry is part of such a result. A folder with any
            other entry is refused.
        marker: The entry removed first and added last, so that half a result never looks whole.
        is_spared: Tells by its name whether an entry is neither refused nor removed.
        discard: Hidden entries to remove with the earlier result.
    """
    with _locked_folder(folder):
        finish_replacing(folder, is_locked=True)
        _earlier_result(folder, is_ours, overwrite, is_spared)
        for leftover in _work_folders(folder):
            remove(leftover)
        work = join(folder, WORK_PREFIX + secrets.token_hex(4))
        try:
            make_folders(work)
            _write_draft(work, "")  # Empty, since ram:// appends in TensorFlow 2.18.
            yield work
            sync_tree(work)
            # Where there are no locks, the later of two runs takes the other's work for a leftover.
            if not exists(join(work, _DRAFT)):
                raise InputError(f"another run has taken over {folder!r}")
            # Checked again: the folder may have changed during the work.
            earlier = _earlier_result(folder, is_ours, overwrite, is_spared)
            obsolete = sorted({*earlier, *discard} - {*entries(work)})
            _write_draft(work, json.dumps({"seal": marker, "obsolete": obsolete}))
            sync(join(work, _DRAFT))
            rename(join(work, _DRAFT), join(work, _PLAN))
            _carry_out_plan(folder, work)
        finally:
            with suppress(OSError):
                _carry_out_plan(folder, work)  # If Ctrl-C came in the middle of it.
                remove(work)


def finish_replacing(folder: str, *, is_locked: bool = False) -> None:
    """Puts a complete result in place, if its run was killed while doing so."""
    for work in _work_folders(folder):
        if exists(join(work, _PLAN)):
            with try_lock(folder) as is_abandoned:
                if is_abandoned or is_locked:
                    _carry_out_plan(folder, work)


@contextmanager
def _locked_folder(folder: str) -> Iterator[None]:
    """Creates and locks the folder. A new folder that stays empty is removed again."""
    new, is_free = missing_folders(folder), False
    try:
        if exists(folder) and not is_folder(folder):
            raise InputError(f"the output folder {folder!r} is a file")
        make_folders(folder)
        with try_lock(folder) as is_free:
            if not is_free:
                raise InputError(f"another run is writing into {folder!r}")
            yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, error.strerror, folder) from error
    finally:
        with suppress(OSError):  # After the lock, which on Windows is a file in the folder.
            for each in new if is_free else ():
                each.rmdir()


def _earlier_result(
    folder: str, is_ours: Callable[[str], bool], overwrite: bool, is_spared: Callable[[str], bool]
) -> list[str]:
    names = [name for name in entries(folder) if not is_spared(name)]
    for name in names:
        if not is_ours(join(folder, name)):
            raise InputError(
                f"the output folder {folder!r} holds something else ({name!r}); "
                "move that away, or choose a new or empty folder"
            )
    if names and not overwrite:
        raise InputError(
            f"the output folder {folder!r} already holds a result; "
            "replace it with --overwrite (overwrite=True), or choose another folder"
        )
    return names


def _work_folders(folder: str) -> list[str]:
    names = entries(folder, hidden=True)
    return [join(folder, name) for name in names if name.startswith(WORK_PREFIX)]


def _write_draft(work: str, text: str) -> None:
    with opened(join(work, _DRAFT), "w") as file:
        file.write(text)


def _carry_out_plan(folder: str, work: str) -> None:
    """Moves a complete result into place. It can be interrupted anywhere and repeated."""
    if not exists(join(work, _PLAN)):
        return
    with opened(join(work, _PLAN), "r") as file:
        plan = json.load(file)
    sync(work)  # The plan must survive a power cut before any of the old result goes.
    arrivals = sorted(entries(work), key=lambda name: name == plan["seal"])
    if arrivals:
        remove(join(folder, arrivals[-1]))
    for name in set(plan["obsolete"]) & set(entries(folder, hidden=True)):
        remove(join(folder, name))
    for name in arrivals:
        if is_folder(target := join(folder, name)):
            remove(target)
        if name == plan["seal"]:
            sync(folder)
        rename(join(work, name), target)
    sync(folder)
    remove(work)
