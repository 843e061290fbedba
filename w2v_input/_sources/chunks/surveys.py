"""Finds the chunks of all files, in one pass whose result is kept."""

from collections.abc import Sequence
from pathlib import Path

from ..._reading.unpacking import naming_errors
from ..._util.errors import InputError
from ..cache import File, holding, read_notes, write_notes
from .reader import Chunk, Reader, Survey


def survey_all(files: Sequence[File], reader: Reader, limit: int, cache: Path) -> list[Survey]:
    """Reads only the files that are new, or have changed. Empty chunks are left out."""

    def survey(file: File) -> list:
        with naming_errors(file.path):
            kind, chunks = reader.survey(file.path, limit)
        file.check_unchanged()
        return [file.size, file.modified, kind, [chunk for chunk in chunks if chunk.samples]]

    with holding(cache):
        notes = read_notes(cache)
        new = [file for file in files if not _is_known(file, notes.get(file.path))]
        try:
            notes.update(zip((file.path for file in new), map(survey, new), strict=True))
        finally:
            if new:  # One bad file does not cost the work on those before it.
                write_notes(cache, notes)
    known = (notes[file.path] for file in files)
    surveys = [Survey(kind, [Chunk(*chunk) for chunk in chunks]) for _, _, kind, chunks in known]
    _check_one_kind(files, surveys)
    return surveys


def _is_known(file: File, note: list | None) -> bool:
    """Every read checks its count. A file with no samples is never read, so it is not trusted."""
    return note is not None and note[:2] == [file.size, file.modified] and bool(note[3])


def _check_one_kind(files: Sequence[File], surveys: list[Survey]) -> None:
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
