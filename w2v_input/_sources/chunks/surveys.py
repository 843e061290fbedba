"""Surveys the files: finds their chunks and sample counts in one scan, which is cached."""

from collections.abc import Sequence
from pathlib import Path

from ..._reading.unpacking import naming_errors
from ..._util.errors import InputError
from ..cache import FileInfo, locked, read_notes, write_notes
from .reader import Chunk, Reader, Survey


def survey_all(files: Sequence[FileInfo], reader: Reader, limit: int, cache: Path) -> list[Survey]:
    """Returns each file's survey, without empty chunks. Reads only new and changed files."""

    def survey(file: FileInfo) -> list:
        with naming_errors(file.path):
            kind, chunks = reader.survey(file.path, limit)
        file.check_unchanged()
        return [file.size, file.modified, kind, [chunk for chunk in chunks if chunk.samples]]

    with locked(cache):
        notes = read_notes(cache)
        new = [file for file in files if not _is_known(file, notes.get(file.path))]
        try:
            notes.update(zip((file.path for file in new), map(survey, new), strict=True))
        finally:
            if new:  # Keep the surveys made so far, even if a file is bad.
                write_notes(cache, notes)
    known = (notes[file.path] for file in files)
    surveys = [Survey(kind, [Chunk(*chunk) for chunk in chunks]) for _, _, kind, chunks in known]
    _check_one_kind(files, surveys)
    return surveys


def _is_known(file: FileInfo, note: list | None) -> bool:
    """Whether a cached survey is valid. Reads check the counts, but an empty file is never read."""
    return note is not None and note[:2] == [file.size, file.modified] and bool(note[3])


def _check_one_kind(files: Sequence[FileInfo], surveys: list[Survey]) -> None:
    examples: dict[str, str] = {}
    for file, survey in zip(files, surveys, strict=True):
        if survey.chunks:
            examples.setdefault(survey.kind, file.path)
    if not examples:
        others = f" and {len(files) - 1} more" * (len(files) > 1)
        raise InputError(f"there are no samples in {files[0].path!r}{others}")
    if len(examples) > 1:
        found = [f"{path!r} has {kind}" for kind, path in examples.items()]
        raise InputError(f"the files' samples must be alike, but {' and '.join(found[:2])}")
