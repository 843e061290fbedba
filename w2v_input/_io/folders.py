"""Output folders: the names of their files, and how a result replaces the one before it.

A result is written into a hidden work folder. Once it is complete and synced, a plan for moving it
into place is put beside it. Before that moment an interruption leaves the old result. After it,
whoever opens the folder next carries the plan out.
"""

import json
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError, check_switch
from .files import closing_files_on_error, copy_access
from .paths import (
    entries,
    exists,
    is_folder,
    is_local,
    join,
    make_folders,
    missing_folders,
    opened,
    remove,
    rename,
    sync,
    sync_tree,
    try_lock,
)

MANIFEST, VOCABULARY = "manifest.json", "vocabulary.json"
PART = "w2v_input-part.json"
SHARD = re.compile(r"(positive|negative|reverse)-[0-9]+-[0-9]+\.tfrecord")
VECTORS, MODEL, STAGED = "vectors.bin", "model.keras", "staged"
SUBWORDS = "subwords.npy"
PROFILE, CHART = "profile.json", "profile.png"
TRACE = re.compile(r"(generators|memory|shards)-(alone|stock|word2vec)")
CHECKPOINT, RUN = "checkpoint.npz", "run.json"
WORK_PREFIX, UNFINISHED, STAGING = ".partial-", ".unfinished", ".staging"
_DRAFT, _PLAN = ".draft", ".plan"
_MARKERS = MANIFEST, PART, MODEL, PROFILE  # One of these shows that a result is whole.


def shard_name(matrix: str, row_group: int, band: int) -> str:
    return f"{matrix}-{row_group:05d}-{band:05d}.tfrecord"


def is_result_name(name: str) -> bool:
    """Whether some result of this package has an entry of this name."""
    named = MANIFEST, VOCABULARY, PART, VECTORS, MODEL, SUBWORDS, STAGED, PROFILE, CHART
    return name in named or bool(SHARD.fullmatch(name) or TRACE.fullmatch(name))


def is_staged(names: Collection[str]) -> bool:
    """Whether these are the entries of a staged folder, even one that has lost some."""
    return {MANIFEST, VOCABULARY} <= {*names} or PART in names or any(map(SHARD.fullmatch, names))


def is_being_written(names: Collection[str]) -> bool:
    return any(name.startswith(WORK_PREFIX) or name in (UNFINISHED, STAGING) for name in names)


def own_entries(names: Collection[str]) -> set[str]:
    """Returns the entries that this package wrote. A name alone is no proof, so all are judged."""
    visible, is_begun = _visible(names), is_being_written(names)
    if {PROFILE, CHART} <= visible:
        return visible  # A profile's traces are folders of any name.
    own = {PART, *filter(SHARD.fullmatch, visible)} & visible
    if own or is_begun or visible == {MANIFEST, VOCABULARY}:
        own |= {MANIFEST, VOCABULARY}
    if is_begun or {VECTORS, MODEL} <= visible:
        own |= {VECTORS, MODEL, SUBWORDS, STAGED}
    return (own | {CHECKPOINT}) & visible


def is_output(names: Collection[str]) -> bool:
    """Whether a folder holds work of this package, whole or in the making, and nothing else."""
    own = own_entries(names)
    return own == _visible(names) and (bool(own) or is_being_written(names))


def _visible(names: Collection[str]) -> set[str]:
    return {name for name in names if not name.startswith(".")}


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
        for leftover in _work_folders(folder):
            _carry_out_plan(folder, leftover)
        _earlier_result(folder, is_ours, overwrite, is_spared)
        for name in discard:
            check_not_a_link(join(folder, name))
        for leftover in _work_folders(folder):
            remove(leftover)
        work = join(folder, WORK_PREFIX + secrets.token_hex(4))
        try:
            make_folders_like_result(work, join(folder, marker))
            _write_draft(work, "")  # Empty, since ram:// appends in TensorFlow 2.18.
            with closing_files_on_error():
                yield work
            sync_tree(work)
            # Where there are no locks, the later of two runs takes the other's work for a leftover.
            if not exists(join(work, _DRAFT)):
                raise InputError(f"another run has taken over {folder!r}")
            # Checked again: the folder may have changed during the work.
            earlier = _earlier_result(folder, is_ours, overwrite, is_spared)
            if is_local(folder) and marker in earlier:
                _keep_access(folder, work, marker)
            obsolete = sorted({*earlier, *discard} - {*entries(work)})
            if not _touches_only_results(folder, [*obsolete, *entries(work)]):
                raise InputError(f"the output folder {folder!r} has changed during the work")
            _write_draft(work, json.dumps({"seal": marker, "obsolete": obsolete}))
            sync(join(work, _DRAFT))
            rename(join(work, _DRAFT), join(work, _PLAN))
            _carry_out_plan(folder, work)
        finally:
            with suppress(OSError):
                _carry_out_plan(folder, work)  # If Ctrl-C came in the middle of it.
                remove(work)


def check_not_a_link(work: str) -> None:
    """Refuses a work folder that leads elsewhere, since clearing it would delete files there."""
    if os.path.islink(work):
        raise InputError(f"{work!r} is a link, which w2v_input does not follow; remove it")


def make_folders_like_result(work: str, marker_file: str) -> None:
    """Makes a work folder that is as private as the earlier result."""
    make_folders(work)
    if is_local(work) and os.path.exists(marker_file):
        copy_access(marker_file, work)


def check_finished(folder: str) -> None:
    """Refuses a folder that has no result yet, since its run was interrupted or still goes on."""
    if exists(join(folder, UNFINISHED)) and not exists(join(folder, MODEL)):
        raise InputError(f"{folder!r} holds an unfinished run; give its train command again")


def finish_replacing(folder: str) -> None:
    """Puts a complete result in place, if its run was killed while doing so."""
    for work in _work_folders(folder):
        if exists(join(work, _PLAN)):
            with try_lock(folder) as is_abandoned:
                if is_abandoned:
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
                if not os.listdir(each):
                    each.rmdir()


def _earlier_result(
    folder: str, is_ours: Callable[[str], bool], overwrite: bool, is_spared: Callable[[str], bool]
) -> list[str]:
    """Returns the entries to be replaced. Refuses a folder where that is not allowed."""
    names = [name for name in entries(folder) if not is_spared(name)]
    for name in names:
        if not is_ours(join(folder, name)):
            raise InputError(
                f"the output folder {folder!r} holds something else ({name!r}); "
                "move that away, or choose a new or empty folder"
            )
    if names and not check_switch("overwrite", overwrite):
        raise InputError(
            f"the output folder {folder!r} already holds a result; "
            "replace it with --overwrite (overwrite=True), or choose another folder"
        )
    return names


def _keep_access(folder: str, work: str, marker: str) -> None:
    """Gives each new entry the mode of the one that it replaces, or else that of the marker."""
    for name in entries(work):
        for new in (Path(work, name), *Path(work, name).rglob("*")):
            old = Path(folder, new.relative_to(work))
            copy_access(old if old.exists() else Path(folder, marker), new)


def _work_folders(folder: str) -> list[str]:
    names = entries(folder, hidden=True)
    return [join(folder, name) for name in names if name.startswith(WORK_PREFIX)]


def _write_draft(work: str, text: str) -> None:
    with opened(join(work, _DRAFT), "w") as file:
        file.write(text)


@contextmanager
def _naming_open_files() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        if os.name != "nt":
            raise
        raise PermissionError(
            f"cannot replace {error.filename2 or error.filename!r}, which is open or read-only; "
            "close it, and the new result, which is complete, takes its place at the next use"
        ) from error


@_naming_open_files()
def _carry_out_plan(folder: str, work: str) -> None:
    """Moves a complete result into place. It can be interrupted anywhere and repeated."""
    if not (plan := _read_safe_plan(folder, work)):
        return
    marker, obsolete = plan
    sync(work)  # The plan must survive a power cut before any of the old result goes.
    arrivals = sorted(entries(work), key=lambda name: name == marker)
    for name in [marker, *obsolete] if arrivals else ():
        remove(join(folder, name))
    for name in arrivals:
        if is_folder(target := join(folder, name)):
            remove(target)
        if name == marker:
            sync(folder)
        rename(join(work, name), target)
    sync(folder)
    remove(work)


def _read_safe_plan(folder: str, work: str) -> tuple[str, list[str]] | None:
    """Returns a plan's marker and obsolete names, unless it touches anything but a result.

    Any folder from elsewhere may hold a plan, and merely opening the folder carries it out.
    """
    if os.path.islink(work) or not exists(join(work, _PLAN)):
        return None
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        with opened(join(work, _PLAN), "rb") as file:
            plan = json.load(file)
        marker, obsolete, arrivals = plan["seal"], list(plan["obsolete"]), entries(work)
        is_whole = marker in _MARKERS and (marker in arrivals or not arrivals)
        if is_whole and _touches_only_results(folder, [*obsolete, *arrivals]):
            return marker, obsolete
    return None


def _touches_only_results(folder: str, names: list[str]) -> bool:
    inside = entries(join(folder, STAGED)) if STAGED in names else []
    return all(map(is_result_name, {*names, *inside} - {UNFINISHED, STAGING}))
