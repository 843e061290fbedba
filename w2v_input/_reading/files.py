"""Finds a corpus's files."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from .._util.errors import InputError
from .._util.storage.files import PathLike
from .._util.storage.names import is_output, own_entries

STANDARD_INPUT = Path("-")
_NOT_TEXT = {"__MACOSX", "Thumbs.db", "desktop.ini"}  # Hidden on the systems that write them.


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_TEXT


def find_files(sources: Iterable[PathLike], output: Path | None = None) -> list[Path]:
    """Expands files, folders and globs, in a fixed order.

    Folders are read to any depth. Left out are hidden entries, the folder `output`, and whatever
    else this package has written.
    """
    output = output and output.resolve()

    @cache
    def ours_in(folder: Path) -> set[str]:
        names = os.listdir(folder)
        is_in_output = output and folder.resolve().is_relative_to(output)
        return {*names} if is_in_output else own_entries(names)

    files = []
    for source in sources:
        name = os.path.expanduser(source)
        if name == "-":
            files.append(STANDARD_INPUT)
            continue
        if os.path.isdir(name) and is_output(os.listdir(name)):
            raise InputError(f"{name!r} holds output of w2v_input, whole or not; give the text")
        if os.path.exists(name):
            # "./-" is a file, and Path would drop its dot.
            matches = [Path(name).absolute() if Path(name) == STANDARD_INPUT else Path(name)]
        elif matches := [Path(match) for match in sorted(glob.glob(name, recursive=True))]:
            matches = [match for match in matches if match.name not in ours_in(match.parent)]
        else:
            raise InputError(f"no such file or folder: {name!r}")
        # A recursive glob matches both a folder and the files in it.
        found = dict.fromkeys(file for match in matches for file in _walk(match, ours_in))
        if not found:
            raise InputError(f"there are no files to read in {name!r}")
        files += list(found)
    return files


def _walk(path: Path, ours_in: Callable[[Path], set[str]]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        leads_back_up = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not (is_hidden(child.name) or child.name in ours_in(path) or leads_back_up):
            yield from _walk(child, ours_in)
