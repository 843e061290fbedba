"""Converts a file of candidate lists into rows of the look-up table, and caches the result."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.id_lines import IdLines, read_id_lines
from ..._reading.npy import NpyWriter
from ..._util.errors import InputError
from ..._util.storage.files import PathLike, replacing
from ..cache import FileInfo, digest, entry_folder, locked, read_notes, write_notes
from .table import UNKNOWN, LookupTable


class ListIndex(NamedTuple):
    """Example i is `rows[starts[i] : starts[i + 1]]`: its target, then its candidates."""

    starts: FileInfo
    rows: FileInfo
    examples: int
    sha256: str


def index_lists(
    candidates: FileInfo, table: LookupTable, encoding: str, cache_dir: PathLike | None
) -> ListIndex:
    sources = [file.path for file in (candidates, table.vectors_file, table.ids_file) if file]
    folder = entry_folder(cache_dir, "lists", sources, encoding)
    # New lists get new names, since an older source may still map the old index.
    inputs = digest([candidates, table.ids_file, table.rows])
    paths = folder / f"{inputs}-starts.npy", folder / f"{inputs}-rows.npy"

    def stamp() -> str:
        return digest([inputs, [FileInfo.at(path) for path in paths if path.exists()]])

    with locked(folder):
        notes = read_notes(folder)
        if notes.get("stamp") != stamp():
            with replacing(paths[0]) as starts, replacing(paths[1]) as rows:
                count, sha256 = _write_index(candidates, table, encoding, starts, rows)
            notes = {"stamp": stamp(), "count": count, "sha256": sha256}
            write_notes(folder, notes)
            for outdated in {*folder.glob("*.npy")} - {*paths}:
                with suppress(PermissionError):  # Windows keeps it while it is mapped.
                    outdated.unlink()
        starts_file, rows_file = map(FileInfo.at, paths)
        return ListIndex(starts_file, rows_file, notes["count"], notes["sha256"])


def _write_index(
    candidates: FileInfo, table: LookupTable, encoding: str, starts_path: Path, rows_path: Path
) -> tuple[int, str]:
    dtype = np.uint32 if table.rows <= 1 << 32 else np.int64
    checksum = hashlib.sha256()
    find_rows = table.row_finder(rows_path.parent)
    with starts_path.open("wb") as starts_file, rows_path.open("wb") as rows_file:
        starts, rows = NpyWriter(starts_file), NpyWriter(rows_file)
        starts.write(np.zeros(1, np.int64))
        for lines in read_id_lines(candidates.path, encoding, of_ids=True):
            ends = np.cumsum(lines.lengths + 1)
            ids = np.insert(lines.items, np.cumsum(lines.lengths) - lines.lengths, lines.ids)
            found = find_rows(ids)
            _check_known(lines, ends, ids, found, table)
            starts.write(rows.rows + ends)
            rows.write(found.astype(dtype))
            found[ends - 1] = ~found[ends - 1]  # So that the checksum shows where lists end.
            checksum.update(found.astype("<i8").data)
        if not rows.rows:
            raise InputError(f"there are no candidate lists in {candidates.path!r}")
        starts.finish()
        rows.finish()
    candidates.check_unchanged()
    return starts.rows - 1, checksum.hexdigest()[:16]


def _check_known(
    lines: IdLines, ends: NDArray, ids: NDArray, rows: NDArray, table: LookupTable
) -> None:
    if (is_unknown := rows == UNKNOWN).any():
        first = is_unknown.argmax()
        by_row = f"the table, whose ids are its rows, 0 to {table.rows - 1}, unless you give ids="
        known = repr(table.ids_file.path) if table.ids_file else by_row
        line = lines.numbers[np.searchsorted(ends, first, side="right")]
        raise InputError(
            f"line {line} of {lines.name!r} has the id {ids[first]}, which is not in {known}"
        )
