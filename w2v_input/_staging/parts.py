"""`seal`: joins the parts that separate processes have staged."""

import itertools
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._io.errors import InputError, describe_changes
from .._io.files import PathLike
from .._io.folders import MANIFEST, PART, finish_replacing, writing_into
from .._io.paths import copy, exists, folder_name, is_local, join, reading, try_link
from .manifest import (
    MATRICES,
    Manifest,
    Shard,
    naming_mistakes,
    parse_manifest,
    read_signed,
    write_manifest,
    write_signed,
)
from .options import Part, check_part
from .shards import check_files, is_staged_file

_FORMAT = "w2v_input.part"


class _StoredPart(NamedTuple):
    folder: str
    number: int
    total: int
    shared: dict[str, Any]  # What all parts of one staging have in common.
    manifest: dict[str, Any]  # With this part's shards alone.
    shards: list[Shard]


def write_part(folder: str, part: Part, corpus: str, manifest: Manifest) -> None:
    """Writes what a part has in place of a manifest. `corpus` is a checksum of its ids."""
    listing = manifest.content()
    del listing["format"]
    content = {"format": _FORMAT, "version": listing.pop("version"), "part": part}
    write_signed(folder, PART, content | {"corpus": corpus, "manifest": listing}, indent=1)


def seal(parts: Iterable[PathLike], path: PathLike, *, overwrite: bool = False) -> str:
    """Joins the folders from `stage(part=...)` into a staged folder, and returns that.

        parts = [stage("corpus.txt", f"part-{i}", part=(i, 2)) for i in range(2)]
        staged = seal(parts, "staged")

    It has the bytes that one process would have staged. The parts stay as they are.

    Args:
        parts: All of them, in any order.
        path: The folder to write. It must be new or empty.
        overwrite: Replace a staged folder at `path`, once the new one is complete.
    """
    folder = folder_name(path)
    given = [parts] if isinstance(parts, str | os.PathLike) else parts
    stored = [_read_part(folder_name(each)) for each in given]
    _check_one_of_each(stored)
    manifest = _joined(stored)
    with writing_into(folder, is_ours=is_staged_file, marker=MANIFEST, overwrite=overwrite) as work:
        for each in stored:
            files = [manifest.vocabulary, *each.shards] if each is stored[0] else each.shards
            check_files(each.folder, files, listing=PART)
            for file in files:
                source, target = join(each.folder, file.name), join(work, file.name)
                # A link is safe, since no shard is changed in place.
                if _would_change_access(source, folder) or not try_link(source, target):
                    copy(source, target)
        write_manifest(work, manifest)
    return folder


def _would_change_access(source: str, folder: str) -> bool:
    """A new result gets the mode and group of the old one, which a link would give the part too."""
    earlier = join(folder, MANIFEST)
    if not (is_local(source) and os.path.exists(earlier)):
        return False
    old, new = os.stat(earlier), os.stat(source)
    return (old.st_mode, old.st_gid) != (new.st_mode, new.st_gid)


def _read_part(folder: str) -> _StoredPart:
    path = join(folder, PART)
    with reading(path):
        finish_replacing(folder)
        if not exists(path):
            raise InputError(f"{folder!r} is not a finished part: there is no {path!r}")
    content = read_signed(folder, PART, _FORMAT)
    with naming_mistakes(path):
        number, total = check_part("part", content["part"])
        manifest = content["manifest"]
        # The first sampler did not record its version.
        shared = {"the count of parts": total, "sampler": 1, **manifest["settings"]}
        shared |= {"the corpus": content["corpus"], "the vocabulary": manifest["vocabulary"]}
        matrices = [manifest[name] for name in MATRICES if name in manifest]
        shards = [Shard.parse(shard) for matrix in matrices for shard in matrix["shards"]]
    return _StoredPart(folder, number, total, shared, manifest, shards)


def _check_one_of_each(stored: list[_StoredPart]) -> None:
    if not stored:
        raise InputError("there are no parts to seal")
    first = stored[0]
    folders: dict[int, str] = {}
    for each in stored:
        for name, value in first.shared.items():  # The first difference explains the others.
            if change := describe_changes({name: value}, each.shared):
                raise InputError(
                    f"{first.folder!r} and {each.folder!r} are not parts of one staging: {change}"
                )
        if twin := folders.get(each.number):
            raise InputError(f"{twin!r} and {each.folder!r} are both part {each.number}")
        folders[each.number] = each.folder
    if missing := first.total - len(folders):
        lowest = next(number for number in itertools.count() if number not in folders)
        others = f", and {missing - 1} more" if missing > 1 else ""
        raise InputError(f"part {lowest}/{first.total} is missing{others}")


def _joined(stored: list[_StoredPart]) -> Manifest:
    """Returns the manifest of the whole, once its shards are found to cover the matrices."""
    content = dict(stored[0].manifest)
    with naming_mistakes(join(stored[0].folder, PART)):
        for name in content.keys() & MATRICES:
            shards = [shard for each in stored for shard in each.manifest[name]["shards"]]
            shards.sort(key=lambda shard: (shard["rows"], shard["columns"]))
            content[name] = content[name] | {"shards": shards}
        return parse_manifest(content)
